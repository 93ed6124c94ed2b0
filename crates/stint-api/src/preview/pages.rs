//! What Stint itself says to a visitor. Every word is fixed, so none can be the owner's or the guest's.

use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use stint_control::previews::Turned;

use super::headers::set;

const TEMPLATE: &str = include_str!("page.html");
const RETRY_SECONDS: &str = "1";

#[derive(Clone, Copy)]
pub struct Page {
    status: StatusCode,
    title: &'static str,
    advice: &'static str,
    /// A visit keeps a sandbox running, so only a state that will pass is asked for again.
    passes: bool,
}

const fn page(status: StatusCode, title: &'static str, advice: &'static str) -> Page {
    Page { status, title, advice, passes: false }
}

pub const WAKING: Page = Page {
    passes: true,
    ..page(
        StatusCode::SERVICE_UNAVAILABLE,
        "Waking up",
        "This preview was asleep. It will be back in a moment.",
    )
};
pub const BAD_ANSWER: Page = page(
    StatusCode::BAD_GATEWAY,
    "The app did not answer",
    "It closed the connection, or does not speak plain HTTP on this port. Check its output.",
);
pub const NO_SUCH_METHOD: Page =
    page(StatusCode::NOT_IMPLEMENTED, "Not a proxy", "A preview takes no CONNECT requests.");

impl From<Turned> for Page {
    fn from(turned: Turned) -> Self {
        match turned {
            Turned::NotShared => {
                page(StatusCode::NOT_FOUND, "No preview here", "Check the address, or ask for a new link.")
            }
            Turned::NeedsToken => page(
                StatusCode::UNAUTHORIZED,
                "This preview is private",
                "Its token is missing, or no longer holds. Ask for a new link.",
            ),
            Turned::Stopped => {
                page(StatusCode::NOT_FOUND, "This preview is stopped", "Its owner can restart the sandbox.")
            }
            Turned::Gone => page(StatusCode::GONE, "This preview is gone", "Its sandbox no longer exists."),
            Turned::Unavailable => page(
                StatusCode::SERVICE_UNAVAILABLE,
                "This preview is unavailable",
                "Ask its owner to look at the sandbox.",
            ),
            Turned::Busy => Self {
                passes: true,
                ..page(
                    StatusCode::SERVICE_UNAVAILABLE,
                    "This preview is busy",
                    "It cannot take a visit just now.",
                )
            },
            Turned::NothingListens => page(
                StatusCode::BAD_GATEWAY,
                "Nothing listens on this port",
                "The sandbox is running. Start a server in it, on localhost or 0.0.0.0 and on the port that \
                 this address begins with, then reload.",
            ),
        }
    }
}

impl Page {
    pub fn render(self, for_person: bool) -> Response {
        let mut headers = HeaderMap::new();
        set(&mut headers, header::CACHE_CONTROL, "no-store");
        set(&mut headers, header::X_CONTENT_TYPE_OPTIONS, "nosniff");
        if self.passes {
            set(&mut headers, header::RETRY_AFTER, RETRY_SECONDS);
        }
        if !for_person {
            return (self.status, headers, format!("{}. {}\n", self.title, self.advice)).into_response();
        }
        set(&mut headers, header::CONTENT_TYPE, "text/html; charset=utf-8");
        set(
            &mut headers,
            header::CONTENT_SECURITY_POLICY,
            "default-src 'none'; style-src 'unsafe-inline'; img-src data:",
        );
        if self.passes {
            set(&mut headers, header::REFRESH, RETRY_SECONDS);
        }
        let html = TEMPLATE
            .replace("{title}", self.title)
            .replace("{advice}", self.advice)
            .replace("{state}", if self.passes { "passing" } else { "lasting" });
        (self.status, headers, html).into_response()
    }
}
