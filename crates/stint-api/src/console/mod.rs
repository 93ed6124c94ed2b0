//! The console's files, and the routes for people. No API key gets past [`gate`], and no cookie counts elsewhere.

mod accounts;
mod bridge;
mod desk;
mod files;
mod gate;
mod halt;
mod keys;
mod overview;
mod sandboxes;
mod server;
mod session;
mod storage;
mod usage;

use std::sync::Arc;

use axum::extract::Request;
use axum::handler::Handler;
use axum::http::header::InvalidHeaderValue;
use axum::http::{HeaderValue, header};
use axum::response::Response;
use axum::routing::{MethodRouter, any, delete, get, post, put};
use axum::{Json, Router, middleware};
use serde::Serialize;
use stint_control::{Control, People};
use stint_core::preview::Site;
use stint_core::{Code, Refusal};
use tower_service::Service;

use crate::http::error::Refused;

const ROOT: &str = "/console/";
const API: &str = "/console/api";

/// What every request of a person can reach.
#[derive(Clone)]
struct Shared {
    control: Control,
    people: People,
    /// The routes for keys.
    api: Router,
    routes: Arc<[Route]>,
}

#[derive(Clone, Serialize)]
struct Route {
    method: &'static str,
    path: String,
    /// It needs no session.
    open: bool,
}

/// The one way to add a route for people, which both serves and lists it.
#[derive(Default)]
struct Routes {
    router: Router<Shared>,
    listed: Vec<Route>,
}

macro_rules! methods {
    ($($name:ident = $method:literal $route:ident $open:literal,)*) => {$(
        fn $name<T: 'static>(&mut self, path: &str, handler: impl Handler<T, Shared>) {
            self.add(Route { method: $method, path: format!("{API}{path}"), open: $open }, $route(handler));
        }
    )*};
}

impl Routes {
    methods! {
        get = "GET" get false,
        post = "POST" post false,
        put = "PUT" put false,
        delete = "DELETE" delete false,
        any = "*" any false,
        post_without_session = "POST" post true,
    }

    fn add(&mut self, route: Route, handler: MethodRouter<Shared>) {
        self.router = std::mem::take(&mut self.router).route(&route.path, handler);
        self.listed.push(route);
    }
}

/// A list that has no further pages.
#[derive(Serialize)]
struct List<T> {
    data: Vec<T>,
}

fn list<T>(items: impl IntoIterator<Item = T>) -> Json<List<T>> {
    Json(List { data: items.into_iter().collect() })
}

#[derive(Clone)]
pub struct Console {
    router: Router,
    policy: HeaderValue,
}

impl Console {
    pub fn new(control: Control, api: Router, previews: &Site) -> Result<Self, InvalidHeaderValue> {
        let mut routes = Routes::default();
        accounts::add(&mut routes);
        bridge::add(&mut routes);
        keys::add(&mut routes);
        overview::add(&mut routes);
        sandboxes::add(&mut routes);
        server::add(&mut routes);
        session::add(&mut routes);
        storage::add(&mut routes);
        usage::add(&mut routes);
        let shared =
            Shared { people: People::new(control.clone()), control, api, routes: routes.listed.into() };
        let router = routes
            .router
            .fallback(async || Refused(Refusal::new(Code::RouteNotFound, "There is no such route.")))
            .method_not_allowed_fallback(crate::routes::unoffered::wrong_method)
            .layer(middleware::from_fn_with_state(shared.clone(), gate::receive))
            .with_state(shared);
        Ok(Self { router, policy: files::policy(previews).try_into()? })
    }

    pub fn claims(path: &str) -> bool {
        path.starts_with(ROOT) || matches!(path, "/" | "/console")
    }

    pub async fn answer(mut self, request: Request) -> Response {
        let mut response = if request.uri().path().strip_prefix(API).is_some_and(|rest| rest.starts_with('/'))
        {
            let Ok(response) = self.router.call(request).await;
            response
        } else {
            let mut response = files::serve(&request);
            response.headers_mut().insert(header::CONTENT_SECURITY_POLICY, self.policy);
            response
        };
        for (name, value) in [
            ("cross-origin-opener-policy", "same-origin"),
            ("cross-origin-resource-policy", "same-origin"),
            // Rules out `document.domain`, by which a preview on the same site could claim to be this origin.
            ("origin-agent-cluster", "?1"),
            ("referrer-policy", "same-origin"),
            ("x-content-type-options", "nosniff"),
            ("x-frame-options", "DENY"),
        ] {
            response.headers_mut().insert(name, HeaderValue::from_static(value));
        }
        response
    }
}
