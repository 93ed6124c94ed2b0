//! What a route of the API is about, as far as that decides its host. Paths are in their routed form.

use axum::http::request::Parts;
use stint_core::{SandboxId, StoredId};

/// What follows a sandbox's id in a call that its host serves without the database.
const CALLS: [&str; 6] = [":exec", "files", "interpreter", "processes", "terminal", "uploads"];
/// Those among them that the audit log records.
const AUDITED: [&str; 2] = ["files/:link", "files/:revoke-links"];
/// Besides those calls, what runs a sandbox that has halted.
const WAKING: [&str; 6] = [":fork", ":resize", ":restart", ":wake", "desktop", "tunnel"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Target {
    /// Its record, which any host can show if its own does not answer.
    Record(SandboxId),
    Sandbox {
        id: SandboxId,
        wakes: bool,
    },
    Stored(StoredId),
    /// A build, or the files for one, which all of a key's requests must leave on one host.
    Build,
    Anywhere,
}

fn about_sandbox(path: &str) -> Option<(SandboxId, &str)> {
    let rest = path.strip_prefix("/v1/sandboxes/")?;
    let (id, rest) = rest.split_once('/').unwrap_or((rest, ""));
    Some((id.parse().ok()?, rest))
}

fn begins_with(rest: &str, names: &[&str]) -> bool {
    rest.split('/').next().is_some_and(|first| names.contains(&first))
}

/// The sandbox that a request is a call into.
pub fn call_into(path: &str) -> Option<SandboxId> {
    about_sandbox(path)
        .filter(|(_, rest)| begins_with(rest, &CALLS) && !AUDITED.contains(rest))
        .map(|(id, _)| id)
}

impl Target {
    pub fn of(parts: &Parts) -> Self {
        let (path, only_reads) = (parts.uri.path(), parts.method.is_safe());
        match about_sandbox(path) {
            Some((id, "")) if only_reads => return Self::Record(id),
            Some((id, rest)) => {
                return Self::Sandbox { id, wakes: call_into(path).is_some() || begins_with(rest, &WAKING) };
            }
            None => {}
        }
        match path.split('/').skip(2).take(2).collect::<Vec<_>>()[..] {
            ["images"] | ["images", "context"] if !only_reads => Self::Build,
            ["images" | "snapshots" | "volumes", id] => id.parse().map_or(Self::Anywhere, Self::Stored),
            _ => Self::Anywhere,
        }
    }

    pub fn sandbox(self) -> Option<SandboxId> {
        if let Self::Record(id) | Self::Sandbox { id, .. } = self { Some(id) } else { None }
    }
}

#[cfg(test)]
mod tests {
    use axum::http::Request;

    use super::*;

    #[test]
    fn a_route_names_what_decides_its_host() {
        let id = uuid::Uuid::from_u128(7);
        let target = |method, path: &str| {
            let request = Request::builder().method(method).uri(path.replace("ID", &id.to_string()));
            Target::of(&request.body(()).unwrap().into_parts().0)
        };
        let sandbox = |wakes| Target::Sandbox { id: id.into(), wakes };
        assert_eq!(target("GET", "/v1/sandboxes/ID"), Target::Record(id.into()));
        assert_eq!(target("DELETE", "/v1/sandboxes/ID"), sandbox(false));
        assert_eq!(target("POST", "/v1/sandboxes/ID/:exec"), sandbox(true));
        assert_eq!(target("POST", "/v1/sandboxes/ID/files/:link"), sandbox(false));
        assert_eq!(target("POST", "/v1/volumes/ID/:delete"), Target::Stored(id.into()));
        assert_eq!(target("PUT", "/v1/images/context/abc"), Target::Build);
        for (method, path) in
            [("GET", "/v1/images"), ("POST", "/v1/sandboxes"), ("GET", "/v1/sandboxes/x/files")]
        {
            assert_eq!(target(method, path), Target::Anywhere, "{path}");
        }
    }
}
