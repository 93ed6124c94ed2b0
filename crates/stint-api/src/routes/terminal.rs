//! Interactive terminals, over a WebSocket.

use std::time::Duration;

use axum::extract::FromRequestParts;
use axum::extract::ws::{CloseFrame, Message, WebSocket, WebSocketUpgrade, close_code};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use rustix::process::Signal;
use serde::Deserialize;
use serde_json::{Value, json};
use stint_core::settings::User;
use stint_core::{Code, Refusal};
use stint_wire::frame::{CHUNK_BYTES, Frame};
use stint_wire::guest::{Command, Input, ProcessKind, Request};
use tokio::time::timeout;
use utoipa::IntoParams;

use super::command::{Launch, Window, command_of};
use crate::guest::{Event, Guest, Output, Sender};
use crate::http::body::MAX_BODY_BYTES;
use crate::http::context::Context;
use crate::http::error::{Answer, ErrorObject, Refused, Result, internal};
use crate::http::extract::Query;
use crate::http::listener::Place;
use crate::http::openapi::{Describe, Draft};
use crate::http::router::Routes;

/// A ping after this much silence keeps proxies from closing the connection.
pub const PING_AFTER: Duration = Duration::from_secs(30);
pub const CLOSE_TIME: Duration = Duration::from_secs(5);
pub const READ_BUFFER_BYTES: usize = 8 << 10;

pub fn add(routes: &mut Routes) {
    routes.get(
        "/v1/sandboxes/{sandbox}/terminal",
        open,
        "Open a terminal, or attach to a process with a pty",
    );
}

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
struct TerminalQuery {
    /// Default 80.
    cols: Option<u16>,
    /// Default 24.
    rows: Option<u16>,
    /// Default: a login shell.
    command: Option<String>,
    cwd: Option<String>,
    #[param(inline)]
    user: Option<User>,
    /// Attaches to this process, which then outlives the connection.
    process_id: Option<String>,
}

pub struct Upgrade(pub WebSocketUpgrade, pub Option<Place>);

impl<S: Send + Sync> FromRequestParts<S> for Upgrade {
    type Rejection = Refused;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Answer<Self> {
        let upgrade = WebSocketUpgrade::from_request_parts(parts, state).await;
        let upgrade =
            upgrade.map_err(|_| Refusal::new(Code::InvalidRequest, "This route takes a WebSocket."))?;
        Ok(Self(upgrade, parts.extensions.remove()))
    }
}

impl Describe for Upgrade {}

struct Switching(Response);

impl IntoResponse for Switching {
    fn into_response(self) -> Response {
        self.0
    }
}

impl Describe for Switching {
    fn describe(draft: &mut Draft<'_>) {
        let protocol = "A WebSocket. Binary messages are the terminal's bytes, both ways. Text messages are JSON \
            with a `type`: the server sends `ready` (with `processId`) first, and `exit` (with `exitCode`) or \
            `error` (with `error`) last; the client may send `resize` (with `cols` and `rows`).";
        draft.replies("101", protocol, None);
    }
}

/// Refusals come over the socket, because clients show no body of a failed handshake.
async fn open(
    cx: Context,
    Query(query): Query<TerminalQuery>,
    Upgrade(upgrade, place): Upgrade,
) -> Answer<Switching> {
    let upgrade = upgrade
        .max_message_size(MAX_BODY_BYTES)
        .max_frame_size(MAX_BODY_BYTES)
        .read_buffer_size(READ_BUFFER_BYTES);
    Ok(Switching(upgrade.on_upgrade(async move |socket| {
        let _place = place;
        let (mut screen, mut keyboard) = socket.split();
        let last = match converse(&cx, query, &mut screen, &mut keyboard).await {
            Ok(Some(exit)) => exit,
            Ok(None) => return,
            Err(refusal) => json!({ "type": "error", "error": ErrorObject::new(refusal, cx.request_id) }),
        };
        let _ = screen.send(Message::text(last.to_string())).await;
        let _ = screen
            .send(Message::Close(Some(CloseFrame { code: close_code::NORMAL, reason: "".into() })))
            .await;
        // Closing with input unread would reset the connection, and could lose the last output.
        let _ = timeout(CLOSE_TIME, async { while let Some(Ok(_)) = keyboard.next().await {} }).await;
    })))
}

type Screen = SplitSink<WebSocket, Message>;
type Keyboard = SplitStream<WebSocket>;

/// Returns the `exit` message, or nothing if the client left first.
async fn converse(
    cx: &Context,
    query: TerminalQuery,
    screen: &mut Screen,
    keyboard: &mut Keyboard,
) -> Result<Option<Value>> {
    cx.caller.key.may_write()?;
    let is_own = query.process_id.is_none();
    let (guest, mut output) = connect(cx, query).await?;
    let sender = output.interact();
    let id = output.process.id.clone();
    let outcome = tokio::select! {
        shown = show(&mut output, screen) => shown,
        typed = type_in(&guest, &id, keyboard, sender) => typed.map(|()| None),
    };
    if is_own && !matches!(outcome, Ok(Some(_))) {
        // As when a terminal's window closes. A paused guest reads the signal when it wakes.
        let _ = timeout(CLOSE_TIME, guest.signal(id, Signal::HUP.as_raw())).await;
    }
    outcome
}

async fn connect(cx: &Context, query: TerminalQuery) -> Result<(Guest, Output)> {
    let size = Window { cols: query.cols, rows: query.rows }.size()?;
    let guest = cx.guest().await?;
    if let Some(id) = query.process_id {
        let output = guest.output(id, 0, None).await?;
        if !output.process.pty {
            return Err(
                Refusal::new(Code::NotATerminal, "The process has no pty.").hint("Start it with `pty`.")
            );
        }
        return Ok((guest, output));
    }
    let command = query.command.map_or(Ok(Command::LoginShell), |line| command_of(Some(line), None))?;
    let mut launch = Launch::new(ProcessKind::Terminal, command, query.cwd, query.user)?;
    (launch.spawn.pty, launch.spawn.input) = (Some(size), Input::Pipe);
    let (output, _) = launch.start(cx, &guest).await?;
    Ok((guest, output))
}

async fn show(output: &mut Output, screen: &mut Screen) -> Result<Option<Value>> {
    let mut message = Message::text(json!({ "type": "ready", "processId": output.process.id }).to_string());
    while screen.send(message).await.is_ok() {
        message = loop {
            match timeout(PING_AFTER, output.next()).await {
                Err(_) => break Message::Ping(Default::default()),
                Ok(event) => match event? {
                    Event::Bytes(_, bytes) => break Message::binary(bytes),
                    Event::Gap(_) => {}
                    Event::End => {
                        return Ok(Some(json!({ "type": "exit", "exitCode": output.process.exit_code })));
                    }
                },
            }
        };
    }
    Ok(None)
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Control {
    Resize(Window),
}

/// Returns when the client leaves.
async fn type_in(guest: &Guest, id: &str, keyboard: &mut Keyboard, sender: Sender) -> Result<()> {
    while let Some(Ok(message)) = keyboard.next().await {
        let frames = match message {
            Message::Binary(bytes) => {
                bytes.chunks(CHUNK_BYTES).map(|chunk| Frame::Data(chunk.to_vec())).collect()
            }
            Message::Text(text) => {
                let Control::Resize(window) = serde_json::from_str(&text).map_err(|_| {
                    Refusal::invalid("A text message", "must be a `resize`; send input as binary")
                })?;
                vec![
                    Frame::message(&Request::Resize { process: id.to_owned(), size: window.size()? })
                        .map_err(internal)?,
                ]
            }
            _ => continue,
        };
        // A resize can wait for the next wake.
        if matches!(frames.first(), Some(Frame::Data(_))) {
            guest.touch().await?;
        }
        for frame in frames {
            // If the guest has hung up, the output says why.
            let _ = sender.send(&frame).await;
        }
    }
    Ok(())
}
