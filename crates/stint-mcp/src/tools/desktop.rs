//! Seeing and working the desktop. It starts when first needed, and every action answers with a screenshot.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stint_client::{Method, Request, Sandbox};

use super::{Effect, Outcome, Tool};
use crate::call::Call;
use crate::failure::Failure;

/// How long a program gets to redraw before the screenshot, and a page to load.
const REDRAW_TIME: Duration = Duration::from_millis(500);
const LOAD_TIME: Duration = Duration::from_secs(2);
/// Tried in turn until the screenshot fits in a reply.
const FORMATS: [&[(&str, &str)]; 3] = [
    &[("format", "png")],
    &[("format", "jpeg"), ("quality", "75")],
    &[("format", "jpeg"), ("quality", "25")],
];

/// Take a screenshot of the sandbox's graphical desktop, which starts if it is not running. Its pixels are
/// the coordinates for click and scroll. The desktop tools work only if the sandbox's image has a desktop.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Screenshot {
    /// The id of a fork. Default: the main sandbox.
    sandbox: Option<String>,
}

impl Tool for Screenshot {
    const NAME: &'static str = "screenshot";
    const TITLE: &'static str = "Take a screenshot";
    const EFFECT: Effect = Effect::Adds { idempotent: true };

    async fn run(self, call: &mut Call) -> Outcome {
        let sandbox = call.sandbox(self.sandbox.as_deref()).await?;
        show_screen(call, &sandbox).await
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Button {
    #[default]
    Left,
    Middle,
    Right,
}

/// Click at a point on the sandbox's desktop, and return a screenshot.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Click {
    /// Pixels from the left of the screenshot.
    x: u32,
    /// Pixels from its top.
    y: u32,
    /// The mouse button.
    #[serde(default)]
    button: Button,
    /// Click twice.
    #[serde(default)]
    double: bool,
    /// The id of a fork. Default: the main sandbox.
    sandbox: Option<String>,
}

impl Tool for Click {
    const NAME: &'static str = "click";
    const TITLE: &'static str = "Click";
    const EFFECT: Effect = Effect::Anything;

    async fn run(self, call: &mut Call) -> Outcome {
        let Self { x, y, button, double, sandbox } = self;
        let click = json!({"action": "click", "x": x, "y": y, "button": button, "double": double});
        act(call, sandbox.as_deref(), vec![click], REDRAW_TIME).await
    }
}

/// Type text into the focused window of the sandbox's desktop, press keys, or both in that order, and return
/// a screenshot. Click a field first to focus it.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TypeText {
    /// Typed as it is.
    text: Option<String>,
    /// X key names, with `+` in a chord and spaces between presses, such as `Return`, `ctrl+a BackSpace` or
    /// `alt+Left`.
    keys: Option<String>,
    /// The id of a fork. Default: the main sandbox.
    sandbox: Option<String>,
}

impl Tool for TypeText {
    const NAME: &'static str = "type_text";
    const TITLE: &'static str = "Type or press keys";
    const EFFECT: Effect = Effect::Anything;

    async fn run(self, call: &mut Call) -> Outcome {
        let text =
            self.text.filter(|text| !text.is_empty()).map(|text| json!({"action": "type", "text": text}));
        let keys =
            self.keys.filter(|keys| !keys.is_empty()).map(|keys| json!({"action": "key", "keys": keys}));
        let actions: Vec<_> = text.into_iter().chain(keys).collect();
        if actions.is_empty() {
            return Err(Failure::bad_arguments("give text, keys or both."));
        }
        act(call, self.sandbox.as_deref(), actions, REDRAW_TIME).await
    }
}

/// Turn the mouse wheel at a point on the sandbox's desktop, and return a screenshot.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Scroll {
    /// Pixels from the left of the screenshot.
    x: u32,
    /// Pixels from its top.
    y: u32,
    /// Notches of the wheel, each about three lines. Negative scrolls up.
    #[serde(default)]
    down: i32,
    /// Notches sideways. Negative scrolls left.
    #[serde(default)]
    right: i32,
    /// The id of a fork. Default: the main sandbox.
    sandbox: Option<String>,
}

impl Tool for Scroll {
    const NAME: &'static str = "scroll";
    const TITLE: &'static str = "Scroll";
    const EFFECT: Effect = Effect::Anything;

    async fn run(self, call: &mut Call) -> Outcome {
        let Self { x, y, down, right, sandbox } = self;
        if (down, right) == (0, 0) {
            return Err(Failure::bad_arguments("give down, right or both."));
        }
        let scroll = json!({"action": "scroll", "x": x, "y": y, "dy": down, "dx": right});
        act(call, sandbox.as_deref(), vec![scroll], REDRAW_TIME).await
    }
}

/// Open a page in the browser on the sandbox's desktop, and return a screenshot. If the page is still
/// loading, take another. A server in the sandbox is at `http://localhost:PORT`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OpenUrl {
    /// The page's address.
    url: String,
    /// The id of a fork. Default: the main sandbox.
    sandbox: Option<String>,
}

impl Tool for OpenUrl {
    const NAME: &'static str = "open_url";
    const TITLE: &'static str = "Open a page";
    const EFFECT: Effect = Effect::Anything;

    async fn run(self, call: &mut Call) -> Outcome {
        act(call, self.sandbox.as_deref(), vec![json!({"action": "open", "url": self.url})], LOAD_TIME).await
    }
}

async fn act(call: &mut Call, handle: Option<&str>, actions: Vec<Value>, settling: Duration) -> Outcome {
    let sandbox = call.sandbox(handle).await?;
    for action in actions {
        on_desktop(call, &sandbox, || sandbox.request(Method::POST, "/desktop:act").json(&action)).await?;
    }
    call.unless_cancelled(tokio::time::sleep(settling)).await?;
    show_screen(call, &sandbox).await
}

async fn show_screen(call: &mut Call, sandbox: &Sandbox) -> Outcome {
    let mut size = None;
    for format in FORMATS {
        let image =
            on_desktop(call, sandbox, || sandbox.request(Method::GET, "/desktop/screenshot").query(format))
                .await?;
        size = size.or_else(|| png_size(&image));
        if call.reply.image(&image) {
            if let Some((width, height)) = size {
                call.reply.note(format!("The screen is {width} by {height} pixels."));
            }
            return Ok(());
        }
    }
    Err(Failure::new(
        "The screenshot is too large to show.",
        "Close what fills the screen, and take another.",
    ))
}

/// Sends a request, and again after starting the desktop if that was not running.
async fn on_desktop(
    call: &mut Call,
    sandbox: &Sandbox,
    request: impl Fn() -> Request,
) -> Result<Vec<u8>, Failure> {
    match call.unless_cancelled(request().read()).await? {
        Err(error) if error.code() == Some("desktop_not_running") => {}
        answer => return Ok(answer?),
    }
    let start = sandbox.request(Method::POST, "/desktop:start").json(&json!({})).call::<Value>();
    let started = call.unless_cancelled(start).await??;
    if let Some(url) = started["streamUrl"].as_str() {
        call.reply.note(format!("The desktop has started. The user can watch it, and take over, at {url} "));
    }
    Ok(call.unless_cancelled(request().read()).await??)
}

fn png_size(png: &[u8]) -> Option<(u32, u32)> {
    let number = |at: usize| Some(u32::from_be_bytes(*png.get(at..)?.first_chunk()?));
    number(16).zip(number(20))
}
