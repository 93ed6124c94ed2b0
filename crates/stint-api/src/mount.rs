//! Endpoints that are built on the API, and reach it without leaving the process.

use axum::Router;
use axum::extract::{Request, State};
use axum::response::Response;
use axum::routing::MethodRouter;
use tower_service::Service;

use crate::App;
use crate::http::router::routable;

impl App {
    /// Serves `path` with what `endpoint` makes of the API. Its calls are authenticated, limited and logged
    /// like any others, with the address in their `ConnectInfo`.
    #[must_use]
    pub fn mount(mut self, path: &str, endpoint: impl FnOnce(Router) -> MethodRouter) -> Self {
        let api = Router::new().fallback(call).with_state(self.api.clone());
        self.api = self.api.route(path, endpoint(api));
        self
    }
}

async fn call(State(mut api): State<Router>, mut request: Request) -> Response {
    if let Some(uri) = routable(request.uri()) {
        *request.uri_mut() = uri;
    }
    let Ok(response) = api.call(request).await;
    response
}
