//! `shell`: this terminal, joined to one in a sandbox.

use std::convert::Infallible;
use std::io::{self, stdin, stdout};

use anyhow::Result;
use rustix::termios::{self, OptionalActions, Termios};
use stint_client::{Exit, Keyboard, Screen, ScreenEvent, WindowSize};
use tokio::io::AsyncReadExt;
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::options::User;
use super::signals::{BROKEN_PIPE, Signals};
use super::{attach, connect};

const CTRL_D: &[u8] = b"\x04";

#[derive(clap::Args)]
pub struct Shell {
    /// A name, an id, or the start of an id
    sandbox: String,
    /// Run this shell command instead of a login shell
    #[arg(short, long)]
    command: Option<String>,
    #[command(flatten)]
    user: User,
    /// Start in this directory [default: /workspace]
    #[arg(short = 'w', long, value_name = "DIR")]
    cwd: Option<String>,
}

impl Shell {
    pub async fn run(self) -> Result<u8> {
        let sandbox = connect::find(&connect::client()?, &self.sandbox).await?;
        let resizes = signal(SignalKind::window_change())?;
        let (command, user, cwd) = (self.command.as_deref(), self.user.name.as_deref(), self.cwd.as_deref());
        let (keyboard, screen) = sandbox.terminal(window_size(), command, user, cwd).await?;
        let mut signals = Signals::catch()?;
        let raw_mode = RawMode::enter()?;
        let exit = tokio::select! {
            exit = show(screen) => exit?,
            never = type_keys(keyboard, resizes) => match never {},
            signal = signals.next() => return Ok(signal.status()),
        };
        drop(raw_mode);
        exit.map_or(Ok(BROKEN_PIPE.status()), |exit| attach::status(&exit))
    }
}

/// Returns nothing if the reader of the output went away first.
async fn show(mut screen: Screen) -> Result<Option<Exit>> {
    let mut stdout = tokio::io::stdout();
    loop {
        match screen.next().await? {
            ScreenEvent::Output(bytes) if attach::deliver(&mut stdout, &bytes).await? => {}
            ScreenEvent::Output(_) => return Ok(None),
            ScreenEvent::Exit(exit) => return Ok(Some(exit)),
        }
    }
}

async fn type_keys(mut keyboard: Keyboard, mut resizes: Signal) -> Infallible {
    let (mut stdin, mut keys, mut input_open) = (tokio::io::stdin(), [0; 8192], true);
    loop {
        let sent = tokio::select! {
            _ = resizes.recv() => keyboard.resize(window_size()).await,
            read = stdin.read(&mut keys), if input_open => match read {
                Ok(length @ 1..) => keyboard.write(keys[..length].to_vec()).await,
                _ => {
                    input_open = false;
                    keyboard.write(CTRL_D).await
                }
            },
        };
        if sent.is_err() {
            // The screen says why the connection ended.
            return std::future::pending().await;
        }
    }
}

fn window_size() -> WindowSize {
    match termios::tcgetwinsize(stdin()).or_else(|_| termios::tcgetwinsize(stdout())) {
        Ok(size) if size.ws_col > 0 && size.ws_row > 0 => WindowSize { cols: size.ws_col, rows: size.ws_row },
        _ => WindowSize { cols: 80, rows: 24 },
    }
}

/// Hands every key to the sandbox, Ctrl-C included, until dropped.
struct RawMode(Termios);

impl RawMode {
    fn enter() -> io::Result<Option<Self>> {
        let Ok(original) = termios::tcgetattr(stdin()) else { return Ok(None) };
        let mut raw = original.clone();
        raw.make_raw();
        termios::tcsetattr(stdin(), OptionalActions::Now, &raw)?;
        Ok(Some(Self(original)))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(stdin(), OptionalActions::Now, &self.0);
    }
}
