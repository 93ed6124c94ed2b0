//! The server's end of a desktop.
//!
//! A start puts the program in `stint_desktop/` into the sandbox, where it holds all the state. It takes JSON on a
//! Unix socket, which no web page can reach, and each call runs `curl` to get there.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use stint_core::{Code, Refusal};

use crate::guest::{Guest, Program, Ran};
use crate::http::error::{Result, excerpt};
use crate::http::idempotency::Attempt;

pub const DISPLAY: &str = ":0";
pub const LIVE_VIEW_PORT: u16 = 6080;
/// A session outlives an upgrade of the server, so requests keep their form for as long as this keeps its version.
const DIRECTORY: &str = "/tmp/.stint-desktop-v1";

/// Clients give up on a request at 125 s.
const PATIENCE: Duration = Duration::from_secs(100);
const MAX_ANSWER_BYTES: usize = 4 << 20;
/// Noise on the largest screen takes 24 MiB.
const MAX_SCREENSHOT_BYTES: usize = 32 << 20;
const MAX_PROBLEM_CHARS: usize = 300;
const MAX_KEY_CHARS: usize = 64;

const CALL: &str = r#"[ -d /usr/share/novnc/core ] && [ -x /usr/bin/Xtigervnc ] || exit 127
exec /usr/bin/curl -q -sS --fail-with-body --noproxy '*' --unix-socket "$1/control" -H Expect: --data-binary @- desktop"#;
const NOT_INSTALLED: i32 = 127;
const CURL_CANNOT_CONNECT: i32 = 7;
const CURL_REFUSED: i32 = 22;

macro_rules! files {
    ($($name:literal,)*) => { [$(($name, include_str!($name))),*] };
}

const FILES: &[(&str, &str)] = &files![
    "jwmrc",
    "stint_desktop/__init__.py",
    "stint_desktop/__main__.py",
    "stint_desktop/keyboard.py",
    "stint_desktop/live_view.py",
    "stint_desktop/pointer.py",
    "stint_desktop/programs.py",
    "stint_desktop/screen.py",
    "stint_desktop/windows.py",
    "view/index.html",
    "view/view.js",
];

#[derive(Deserialize)]
pub struct Running {
    pub width: u16,
    pub height: u16,
    /// What the live view asks for, besides the preview's token.
    pub key: String,
}

#[derive(Deserialize)]
struct Problem {
    /// Of the request, if that is at fault.
    field: Option<String>,
    problem: String,
}

pub struct Session(pub Guest);

impl Session {
    pub async fn status(&self) -> Result<Running> {
        let running: Running = self.ask(&json!({ "action": "status" }), None).await?;
        let fits_a_link = |letter: char| letter.is_ascii_alphanumeric() || "-_".contains(letter);
        let is_key = running.key.len() <= MAX_KEY_CHARS && running.key.chars().all(fits_a_link);
        if is_key { Ok(running) } else { Err(garbled()) }
    }

    /// Leaves a desktop that is running as it is.
    pub async fn start(&self, width: u16, height: u16) -> Result<Running> {
        match self.status().await {
            Err(refusal) if refusal.code == Code::DesktopNotRunning => {}
            outcome => return outcome,
        }
        let argv = ["/usr/bin/python3", "-I", "-c", include_str!("start.py"), DIRECTORY, DISPLAY];
        let numbers = [width, height, LIVE_VIEW_PORT].map(|number| number.to_string());
        let files = json!(FILES.iter().copied().collect::<BTreeMap<_, _>>());
        let program =
            Program::new(argv.map(String::from).into_iter().chain(numbers)).input(files.to_string());
        succeeded(self.0.run(program, PATIENCE, MAX_ANSWER_BYTES).await?)?;
        self.status().await
    }

    /// Returns once its programs have ended. One that is not running is left so.
    pub async fn stop(&self) -> Result<()> {
        match self.call(&json!({ "action": "stop" }), None, MAX_ANSWER_BYTES).await {
            Err(refusal) if refusal.code != Code::DesktopNotRunning => Err(refusal),
            _ => Ok(()),
        }
    }

    /// An image that begins with `signature`.
    pub async fn screenshot(&self, format: &str, quality: u8, signature: &[u8]) -> Result<Vec<u8>> {
        let request = json!({ "action": "screenshot", "format": format, "quality": quality });
        let image = self.call(&request, None, MAX_SCREENSHOT_BYTES).await?;
        if image.starts_with(signature) { Ok(image) } else { Err(garbled()) }
    }

    /// With an `attempt` that the guest knows, this does nothing, and gives that one's answer.
    pub async fn ask<T: DeserializeOwned>(&self, request: &Value, attempt: Option<Attempt>) -> Result<T> {
        serde_json::from_slice(&self.call(request, attempt, MAX_ANSWER_BYTES).await?).map_err(|_| garbled())
    }

    async fn call(&self, request: &Value, attempt: Option<Attempt>, limit: usize) -> Result<Vec<u8>> {
        let mut program = Program::script(CALL, [DIRECTORY]).input(request.to_string());
        if let Some(Attempt { id, first_at }) = attempt {
            (program.spawn.id, program.spawn.first_attempt_at) = (id, first_at.map(|at| at.0));
        }
        let ran = self.0.run(program, PATIENCE, limit).await?;
        match ran.process.exit_code {
            Some(CURL_CANNOT_CONNECT) => {
                Err(Refusal::new(Code::DesktopNotRunning, "The desktop is not running.")
                    .hint("Start it first."))
            }
            Some(CURL_REFUSED) => Err(refusal_in(&ran.stdout)),
            _ => succeeded(ran),
        }
    }
}

/// Its output.
fn succeeded(ran: Ran) -> Result<Vec<u8>> {
    match ran.process.exit_code {
        Some(0) if ran.process.stdout_truncated => Err(garbled()),
        Some(0) => Ok(ran.stdout),
        Some(NOT_INSTALLED) => {
            Err(Refusal::new(Code::DesktopNotInstalled, "This sandbox's image has no desktop.")
                .hint("Create a sandbox with the image `desktop`, or with one that is built `FROM desktop`."))
        }
        Some(_) => Err(failed(&ran.complaint())),
        None => Err(failed("it did not answer in time, or was killed")),
    }
}

fn refusal_in(answer: &[u8]) -> Refusal {
    let short = |text: &str| excerpt(text, MAX_PROBLEM_CHARS);
    match serde_json::from_slice(answer) {
        Ok(Problem { field: Some(field), problem }) => Refusal::invalid(&short(&field), short(&problem)),
        Ok(Problem { field: None, problem }) => failed(&short(&problem)),
        Err(_) => garbled(),
    }
}

fn failed(cause: &str) -> Refusal {
    Refusal::new(Code::DesktopFailed, format!("The desktop failed: {}.", cause.trim_end_matches('.'))).hint(format!(
        "See {DIRECTORY}/log in the sandbox. Stop the desktop and start it again, or give the sandbox more memory."
    ))
}

fn garbled() -> Refusal {
    failed("its answer was not what was asked for")
}
