//! Puts secrets into a request's headers.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::header::{ACCEPT_ENCODING, AUTHORIZATION, HOST};
use http::request::Parts;
use http::{HeaderName, HeaderValue};
use stint_core::network::Name;
use stint_wire::network::{RequestRule, Secret};

use super::scrub::Scrubber;
use crate::refusal::Refused;

/// Hosts store and show other headers, so a secret in one could be read back.
const CREDENTIAL_HEADERS: [&str; 10] = [
    "authorization",
    "api-key",
    "api_key",
    "apikey",
    "token",
    "-secret",
    "-access-key",
    "-application-key",
    "-auth-key",
    "-subscription-key",
];
const OVERRIDES: [&str; 5] =
    ["x-http-method-override", "x-http-method", "x-method-override", "x-original-url", "x-rewrite-url"];
/// Servers differ on where a path with one of these leads.
const AMBIGUOUS: [&str; 7] = ["/..", "\\", ";", "%2e", "%2f", "%5c", "%25"];

/// Readies a request on a connection to `name`, and teaches `scrubber` what must not come back.
pub fn swap<'a>(
    request: &mut Parts,
    name: &Name,
    secrets: impl Iterator<Item = &'a Secret>,
    scrubber: &mut Scrubber,
) -> Result<(), Refused> {
    if ["TRACE", "TRACK", "CONNECT"].iter().any(|method| request.method.as_str().eq_ignore_ascii_case(method))
    {
        return Err(Refused::Secret("TRACE and CONNECT could give it away"));
    }
    let is_own = |host: &str| Name::parse(host.strip_suffix(":443").unwrap_or(host)).as_ref() == Some(name);
    let hosts: Vec<_> = request.headers.get_all(HOST).iter().collect();
    if !matches!(hosts[..], [host] if host.to_str().is_ok_and(is_own))
        || request.uri.authority().is_some_and(|authority| !is_own(authority.as_str()))
    {
        return Err(Refused::Secret("the request's Host must be the name that was connected to"));
    }
    for secret in secrets {
        scrubber.learn(secret.value.as_bytes());
        if secret.requests.is_empty() || secret.requests.iter().any(|rule| matches(rule, request)) {
            insert(request, secret, scrubber)
                .ok_or(Refused::Secret("it does not fit in this request's headers"))?;
        }
    }
    // A compressed answer cannot be searched.
    request.headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    Ok(())
}

fn matches(rule: &RequestRule, request: &Parts) -> bool {
    let (method, path) = (request.method.as_str(), request.uri.path());
    let lower = path.to_ascii_lowercase();
    !AMBIGUOUS.iter().any(|text| lower.contains(text))
        && !OVERRIDES.iter().any(|header| request.headers.contains_key(*header))
        && (rule.methods.is_empty() || rule.methods.iter().any(|listed| listed.eq_ignore_ascii_case(method)))
        && rule
            .paths
            .iter()
            .any(|listed| listed.strip_suffix('*').map_or(listed == path, |start| path.starts_with(start)))
}

fn insert(request: &mut Parts, secret: &Secret, scrubber: &mut Scrubber) -> Option<()> {
    // Once in each header, so that a request cannot be made to swell.
    let swapped = |text: &str| {
        (!secret.placeholder.is_empty() && text.contains(&secret.placeholder))
            .then(|| text.replacen(&secret.placeholder, &secret.value, 1))
    };
    for (name, value) in &mut request.headers {
        let is_credential = CREDENTIAL_HEADERS.iter().any(|ending| name.as_str().ends_with(ending));
        let Some(text) = value.to_str().ok().filter(|_| is_credential) else { continue };
        if let Some(text) = swapped(text) {
            *value = sensitive(text)?;
        } else if let Some(login) =
            basic_login(text).filter(|_| name == AUTHORIZATION).and_then(|it| swapped(&it))
        {
            let encoded = BASE64_STANDARD.encode(login);
            scrubber.learn(encoded.as_bytes());
            *value = sensitive(format!("Basic {encoded}"))?;
        }
    }
    if let Some(header) = &secret.header {
        let value = secret.format.as_deref().unwrap_or("{value}").replace("{value}", &secret.value);
        request.headers.try_insert(HeaderName::try_from(header).ok()?, sensitive(value)?).ok()?;
    }
    (!scrubber.is_full()).then_some(())
}

/// Git and package managers send a token as the password.
fn basic_login(header: &str) -> Option<String> {
    let (_, encoded) = header.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
    String::from_utf8(BASE64_STANDARD.decode(encoded.trim()).ok()?).ok()
}

fn sensitive(text: String) -> Option<HeaderValue> {
    let mut value = HeaderValue::try_from(text).ok()?;
    value.set_sensitive(true);
    Some(value)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fuzz::secret;

    /// The headers that hold the value afterwards.
    fn given(
        secret: &Secret,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
    ) -> Result<Vec<String>, Refused> {
        let request = http::Request::builder().method(method).uri(path).header(HOST, "A.test:443");
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let mut request = request.body(()).unwrap().into_parts().0;
        swap(&mut request, &Name::parse("a.test").unwrap(), [secret].into_iter(), &mut Scrubber::default())?;
        let holding =
            request.headers.iter().filter(|(_, value)| value.to_str().unwrap().contains(&secret.value));
        Ok(holding.map(|(name, _)| name.to_string()).collect())
    }

    #[test]
    fn only_credential_headers_get_the_value() {
        let secret = secret();
        let names = ["x-api-key", "private-token", "user-agent", "idempotency-key", "cookie"];
        let headers = names.map(|name| (name, secret.placeholder.as_str()));
        assert_eq!(given(&secret, "GET", "/", &headers).unwrap(), names[..2]);
        assert!(given(&secret, "TRACE", "/", &headers).is_err());
        assert!(given(&secret, "GET", "https://b.test/", &headers).is_err());
        assert!(given(&secret, "GET", "/", &[("host", "b.test")]).is_err());
    }

    #[test]
    fn request_rules_hold_against_ambiguous_paths() {
        let rule =
            RequestRule { methods: vec!["GET".into()], paths: vec!["/repos/*".into(), "/user".into()] };
        let secret = Secret { header: Some("x-own".into()), requests: vec![rule], ..secret() };
        let is_given = |method, path, headers| !given(&secret, method, path, headers).unwrap().is_empty();
        assert!(is_given("GET", "/repos/a?x=..", &[]) && is_given("GET", "/user", &[]));
        assert!(
            !is_given("POST", "/user", &[])
                && !is_given("GET", "/user", &[("x-http-method-override", "PUT")])
        );
        for path in ["/users", "/repos/../admin", "/repos/%2E%2e/admin", "/repos/..;/admin", "/repos/%252e"] {
            assert!(!is_given("GET", path, &[]), "{path}");
        }
    }
}
