//! The one way to add a route, which both serves and documents it.

use axum::Router;
use axum::handler::Handler;
use axum::http::Uri;
use axum::routing::{MethodFilter, on};
use utoipa::PartialSchema;
use utoipa::openapi::path::{HttpMethod, Operation, Parameter, ParameterBuilder, ParameterIn};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{Info, OpenApi, Paths, Required};

use super::error::ErrorEnvelope;
use super::idempotency::key_schema;
use super::openapi::{Draft, Endpoint, JSON};
use crate::Api;

const SECURITY_SCHEME: &str = "apiKey";
pub const PROMETHEUS_PATH: &str = "/metrics";

/// Whether a path needs an API key.
pub fn is_protected(path: &str) -> bool {
    path.starts_with("/v1/") || path == PROMETHEUS_PATH
}

pub struct Routes {
    router: Router<Api>,
    document: OpenApi,
}

macro_rules! methods {
    ($($name:ident = $filter:ident $method:ident,)*) => {$(
        pub fn $name<H, T: 'static, A>(&mut self, path: &str, handler: H, summary: &str)
        where
            H: Handler<T, Api> + Endpoint<A>,
        {
            self.document::<H, A>((stringify!($name), HttpMethod::$method), path, summary);
            let path = split_verb(path).unwrap_or_else(|| path.to_owned());
            self.router = std::mem::take(&mut self.router).route(&path, on(MethodFilter::$filter, handler));
        }
    )*};
}

impl Routes {
    pub fn new() -> Self {
        let mut document = OpenApi::new(Info::new("Stint", env!("CARGO_PKG_VERSION")), Paths::new());
        let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
        document.components.get_or_insert_default().add_security_scheme(SECURITY_SCHEME, bearer);
        // Those checks reject a segment that starts with a colon, which is how verbs are routed.
        Self { router: Router::new().without_v07_checks(), document }
    }

    methods! {
        get = GET Get,
        post = POST Post,
        put = PUT Put,
        delete = DELETE Delete,
    }

    pub fn finish(self) -> (Router<Api>, OpenApi) {
        (self.router, self.document)
    }

    fn document<H: Endpoint<A>, A>(&mut self, (name, method): (&str, HttpMethod), path: &str, summary: &str) {
        let module = std::any::type_name::<H>().rsplit("::").nth(1).unwrap_or_default();
        let words =
            path.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !matches!(*word, "" | "v1"));
        let mut operation = Operation::new();
        operation.operation_id = Some(words.fold(name.to_owned(), |id, word| format!("{id}_{word}")));
        operation.tags = Some(vec![module.to_owned()]);
        operation.summary = Some(summary.to_owned());

        let in_path = path.split('{').filter_map(|rest| rest.split_once('}'));
        let parameters = operation.parameters.get_or_insert_default();
        parameters.extend(in_path.map(|(name, _)| path_parameter(name)));
        if is_protected(path) {
            if method != HttpMethod::Get {
                parameters.push(idempotency_parameter());
            }
            operation.security = Some(vec![SecurityRequirement::new(SECURITY_SCHEME, [""; 0])]);
        }

        let mut draft = Draft { operation, components: self.document.components.get_or_insert_default() };
        H::describe(&mut draft);
        let error = draft.schema::<ErrorEnvelope>();
        draft.replies("default", "A refusal", Some((JSON, error)));
        self.document.paths.add_path_operation(path, vec![method], draft.operation);
    }
}

fn path_parameter(name: &str) -> Parameter {
    let named = ParameterBuilder::new().name(name).parameter_in(ParameterIn::Path);
    named.required(Required::True).schema(Some(String::schema())).build()
}

fn idempotency_parameter() -> Parameter {
    let named = ParameterBuilder::new().name("Idempotency-Key").parameter_in(ParameterIn::Header);
    named.required(Required::False).schema(Some(key_schema())).build()
}

/// Turns a final `name:verb` into `name/:verb`, because the router matches whole segments.
fn split_verb(path: &str) -> Option<String> {
    let (name, verb) = path.rsplit_once(':').filter(|(_, verb)| !verb.contains('/'))?;
    Some(format!("{name}/:{verb}"))
}

/// The form in which the router knows a request's address, if that differs.
pub fn routable(uri: &Uri) -> Option<Uri> {
    let path = split_verb(uri.path())?;
    uri.query().map(|query| format!("{path}?{query}")).unwrap_or(path).parse().ok()
}

/// Undoes [`routable`].
pub fn unrouted(uri: &Uri) -> Uri {
    let verb = uri.path().rsplit_once("/:").filter(|(_, verb)| !verb.contains(['/', ':']));
    let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    verb.and_then(|(name, verb)| format!("{name}:{verb}{query}").parse().ok()).unwrap_or_else(|| uri.clone())
}

/// A routed path as the caller and the document write it.
pub fn public_form(path: &str) -> String {
    path.replace("/:", ":")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_verb_on_the_last_segment_is_split_off() {
        let route = |uri: &str| routable(&uri.parse().unwrap()).map(|uri| uri.to_string());
        assert_eq!(route("/v1/a/b:pause?x=c:d").as_deref(), Some("/v1/a/b/:pause?x=c:d"));
        assert_eq!(route("/v1/a:b/c?x=c:d"), None);
        assert_eq!(route("/v1/a%3Ab"), None);
        for uri in ["/v1/a/b:pause?x=c:d", "/v1/a/:b", "/v1/a:b/c", "/v1/:a:b"].map(Uri::from_static) {
            assert_eq!(unrouted(&routable(&uri).unwrap_or(uri.clone())), uri);
        }
        assert_eq!(public_form("/v1/a/{id}/:pause"), "/v1/a/{id}:pause");
    }
}
