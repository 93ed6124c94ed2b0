//! Answers for what Stint does not serve. None of them is retried by a client.

use axum::Json;
use axum::http::Uri;
use serde::Serialize;
use stint_core::{Code, Refusal};
use utoipa::ToSchema;

use crate::http::context::Context;
use crate::http::error::{Answer, Refused};
use crate::http::router::{Routes, public_form};

/// The protocol's other products, and the paths under `/v1/` that they begin with. `*` is a sandbox, or
/// after `volumes/` a volume.
const UNOFFERED: &[(&str, &[&str])] = &[
    ("account management", &["account", "notices", "referrals", "sso", "switching"]),
    ("apps, functions or containers", &["apps", "containers", "functions"]),
    ("browsers", &["*/browser"]),
    ("bucket mounts", &["*/mounts"]),
    ("CI", &["builds", "ci", "repositories"]),
    ("cost comparisons", &["usage/compare"]),
    ("desktop recordings", &["*/desktop/recordings"]),
    ("domains or fixed addresses", &["domains", "ips", "ports"]),
    ("feedback or support", &["feedback", "support"]),
    ("hosted agents", &["agents", "traces"]),
    ("hosted MCP servers", &["mcp", "*/mcp"]),
    ("identity tokens", &["environment", "identity"]),
    ("jobs", &["job-imports", "job-runs", "jobs", "secrets"]),
    ("OpenTelemetry export", &["otel-exports"]),
    ("payments", &["billing", "plans", "reservations"]),
    ("private networks", &["networks", "*/tailscale"]),
    ("request counts", &["usage/requests"]),
    ("scoped tokens", &["*/sessions"]),
    ("switching images", &["*:switch-image"]),
    ("shared volumes", &["volumes/*:attach", "volumes/*/attachments"]),
    ("volume backups", &["volume-backups", "volumes/*:backup", "volumes/*:backup-policy"]),
    ("volume resizing", &["volumes/*:resize"]),
];

pub fn add(routes: &mut Routes) {
    routes.get("/v1/secrets", job_secrets, "List job secrets, of which Stint has none");
}

#[derive(Serialize, ToSchema)]
struct JobSecrets(Vec<String>);

/// The SDK reads this list on its way to other things.
async fn job_secrets(_: Context) -> Answer<Json<JobSecrets>> {
    Ok(Json(JobSecrets(Vec::new())))
}

pub fn not_offered(product: &str) -> Refusal {
    Refusal::new(Code::Unsupported, format!("This server does not offer {product}."))
        .hint("GET /openapi.json lists what it does offer.")
}

pub async fn no_route(uri: Uri) -> Refused {
    let unknown =
        || Refusal::new(Code::RouteNotFound, "There is no such route.").hint("GET /openapi.json lists them.");
    product_at(&public_form(uri.path())).map_or_else(unknown, not_offered).into()
}

pub async fn wrong_method(uri: Uri) -> Refused {
    let wrong = || {
        Refusal::new(Code::MethodNotAllowed, "This route does not take that method.")
            .hint("The Allow header lists those that it takes.")
    };
    product_at(&public_form(uri.path())).map_or_else(wrong, not_offered).into()
}

fn product_at(path: &str) -> Option<&'static str> {
    // Where the SDK's `agents.anthropic()` points another SDK.
    if path.starts_with("/anthropic/") {
        return Some("hosted agents");
    }
    let path = path.strip_prefix("/v1/")?;
    let path = match path.split_once('/') {
        Some(("sandboxes", sandbox)) => format!("*{}", &sandbox[sandbox.find(['/', ':'])?..]),
        Some(("volumes", volume)) => format!("volumes/*{}", &volume[volume.find(['/', ':'])?..]),
        _ => path.to_owned(),
    };
    let begins = |prefix: &&str| {
        path.strip_prefix(prefix).is_some_and(|rest| rest.is_empty() || rest.starts_with(['/', ':']))
    };
    UNOFFERED.iter().find(|(_, prefixes)| prefixes.iter().any(begins)).map(|(product, _)| *product)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_product_is_found_by_whole_segments() {
        assert_eq!(product_at("/v1/ci"), Some("CI"));
        assert_eq!(product_at("/v1/builds/7:cancel"), Some("CI"));
        assert_eq!(product_at("/v1/sandboxes/7/browser:start"), Some("browsers"));
        assert_eq!(product_at("/v1/sandboxes/7:switch-image"), Some("switching images"));
        for path in ["/v1/circle", "/ci", "/v1/sandboxes/ci", "/v1/sandboxes/7/browsers"] {
            assert_eq!(product_at(path), None, "{path}");
        }
    }

    #[test]
    fn no_route_that_is_served_is_listed_as_unoffered() {
        let (_, document) = crate::routes::all().finish();
        let listed: Vec<_> = document.paths.paths.keys().filter(|path| product_at(path).is_some()).collect();
        assert_eq!(listed, ["/v1/secrets"]);
    }
}
