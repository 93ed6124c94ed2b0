//! What a caller may do on a desktop. All that needs no screen is checked here.

use serde::{Deserialize, Serialize};
use stint_core::Refusal;
use stint_core::settings::within;
use utoipa::ToSchema;

use crate::http::error::Result;

const MAX_TEXT_CHARS: usize = 10_000;
const MAX_KEYS_CHARS: usize = 4_000;
const MAX_DELAY_MS: u32 = 1_000;
/// Of all the delays in one text.
const MAX_TYPING_MS: usize = 60_000;
const MAX_WHEEL_CLICKS: i32 = 1_000;
const MAX_WINDOW_ID_CHARS: usize = 10;
const MAX_URL_BYTES: usize = 64 << 10;
const MAX_ARGV_BYTES: usize = 64 << 10;
/// Also keeps a URL from reading as one of Chromium's flags.
const SCHEMES: [&str; 5] = ["http", "https", "file", "data", "about"];

#[derive(Clone, Copy, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum MouseButton {
    #[default]
    Left,
    Middle,
    Right,
}

/// Points are in pixels from the top left of the screen.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(tag = "action", rename_all = "camelCase", deny_unknown_fields)]
pub enum DesktopAction {
    Move {
        x: u16,
        y: u16,
    },
    /// At `x`, `y`, or else where the pointer is.
    Click {
        #[serde(default)]
        button: MouseButton,
        x: Option<u16>,
        y: Option<u16>,
        #[serde(default)]
        double: bool,
    },
    MouseDown {
        #[serde(default)]
        button: MouseButton,
    },
    MouseUp {
        #[serde(default)]
        button: MouseButton,
    },
    /// With the left button, from one `[x, y]` to another.
    Drag {
        from: [u16; 2],
        to: [u16; 2],
    },
    /// Clicks of the wheel, up to 1000 each way. Down and right are positive.
    Scroll {
        #[serde(default)]
        dy: i32,
        #[serde(default)]
        dx: i32,
        x: Option<u16>,
        y: Option<u16>,
    },
    /// Up to 10,000 characters of any script. A line break presses Return, and a tab presses Tab.
    #[serde(rename_all = "camelCase")]
    Type {
        text: String,
        /// After each character, up to 1000, and 60 s in all.
        #[serde(default)]
        delay_ms: u32,
    },
    /// X's names of keys, with `+` in a chord and spaces between presses: `ctrl+a BackSpace`.
    Key {
        keys: String,
    },
    /// Answers `x` and `y`.
    Cursor {},
    /// Answers `windows`.
    Windows {},
    #[serde(rename_all = "camelCase")]
    Focus {
        window_id: String,
    },
    /// In a new tab of Chromium. Answers once that has a window, not once the page has loaded.
    Open {
        url: String,
    },
    /// Starts a program and answers `pid`. Its output is discarded.
    Launch {
        argv: Vec<String>,
    },
}

impl DesktopAction {
    pub fn check(&self) -> Result<()> {
        match self {
            Self::Click { x, y, .. } => both_or_neither(*x, *y),
            Self::Scroll { dy, dx, x, y } => {
                within("dy", *dy, -MAX_WHEEL_CLICKS..=MAX_WHEEL_CLICKS)?;
                within("dx", *dx, -MAX_WHEEL_CLICKS..=MAX_WHEEL_CLICKS)?;
                both_or_neither(*x, *y)
            }
            Self::Type { text, delay_ms } => {
                let length = check_text("text", text, MAX_TEXT_CHARS)?;
                let delay_ms = within("delayMs", *delay_ms, 0..=MAX_DELAY_MS)? as usize;
                let rule =
                    format!("times the length of text may be {MAX_TYPING_MS} at most; type it in parts");
                require(length * delay_ms <= MAX_TYPING_MS, "delayMs", rule)
            }
            Self::Key { keys } => {
                check_text("keys", keys, MAX_KEYS_CHARS)?;
                require(!keys.trim().is_empty(), "keys", "must name a key, such as Return or space")
            }
            Self::Focus { window_id } => check_text("windowId", window_id, MAX_WINDOW_ID_CHARS).map(drop),
            Self::Open { url } => {
                let scheme = url.split_once(':').map(|(scheme, _)| scheme.to_ascii_lowercase());
                let known = scheme.is_some_and(|scheme| SCHEMES.contains(&scheme.as_str()));
                require(known, "url", "must begin with http://, https://, file://, data: or about:")?;
                let fits = url.len() <= MAX_URL_BYTES && !url.contains(char::is_control);
                require(fits, "url", format!("may have {MAX_URL_BYTES} bytes, and no control characters"))
            }
            Self::Launch { argv } => {
                let named = argv.first().is_some_and(|program| !program.is_empty());
                let clean = argv.iter().all(|word| !word.contains('\0'));
                require(named && clean, "argv", "must name a program, and may not contain NUL")?;
                let bytes: usize = argv.iter().map(|word| word.len() + 1).sum();
                require(bytes <= MAX_ARGV_BYTES, "argv", format!("may have {MAX_ARGV_BYTES} bytes"))
            }
            _ => Ok(()),
        }
    }

    pub fn starts_a_program(&self) -> bool {
        matches!(self, Self::Open { .. } | Self::Launch { .. })
    }
}

fn require(holds: bool, field: &str, rule: impl Into<String>) -> Result<()> {
    if holds { Ok(()) } else { Err(Refusal::invalid(field, rule)) }
}

fn both_or_neither(x: Option<u16>, y: Option<u16>) -> Result<()> {
    require(x.is_some() == y.is_some(), "x", "and y must be given together")
}

/// Returns its length.
fn check_text(field: &str, text: &str, max_chars: usize) -> Result<usize> {
    let length = text.chars().count();
    require(length <= max_chars, field, format!("may have {max_chars} characters, not {length}"))?;
    let has_no_key = |letter: char| letter.is_control() && !"\t\r\n".contains(letter);
    require(!text.contains(has_no_key), field, "may have no control characters but tabs and line breaks")?;
    Ok(length)
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct DesktopWindow {
    /// In decimal digits.
    id: String,
    /// Always 0.
    desktop: u32,
    /// 0 if its program does not say.
    pid: u32,
    x: i32,
    y: i32,
    width: u32,
    height: u32,
    class_name: String,
    title: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct DesktopAnswer {
    /// Always true.
    ok: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    x: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    y: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    windows: Option<Vec<DesktopWindow>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pid: Option<u32>,
}
