//! TCP connections to a sandbox's ports, many over one WebSocket.

use std::collections::HashMap;
use std::io;
use std::num::NonZeroU16;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::extract::ws::{Message, WebSocket};
use axum::response::{IntoResponse, Response};
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use serde_json::json;
use stint_control::Caller;
use stint_control::previews::{Line, MAX_LINES_PER_SANDBOX, Previews};
use stint_core::preview::Address;
use stint_core::{Refusal, SandboxId};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::{Notify, mpsc, watch};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};

use super::terminal::{CLOSE_TIME, PING_AFTER, READ_BUFFER_BYTES, Upgrade};
use crate::http::context::Context;
use crate::http::error::{Answer, ErrorObject, Result};
use crate::http::openapi::{Describe, Draft};
use crate::http::router::Routes;

const OPEN: u8 = b'o';
const DATA: u8 = b'd';
const END: u8 = b'e';
const CLOSE: u8 = b'c';
const CREDIT: u8 = b'a';

/// How far a client may send beyond its credit.
const WINDOW_BYTES: u64 = 1 << 20;
const MAX_MESSAGE_BYTES: usize = 2 << 20;
const CHUNK_BYTES: usize = 32 << 10;
const QUEUED_TO_CLIENT: usize = 8;
const QUEUED_PER_STREAM: usize = 1_024;
/// The SDK drops what arrives hard on the heels of `OPEN`, so a server that speaks first is held this long.
const GREETING_DELAY: Duration = Duration::from_millis(100);

pub fn add(routes: &mut Routes) {
    routes.get("/v1/sandboxes/{sandbox}/tunnel", open, "Carry TCP connections to the sandbox's ports");
}

struct Tunnelling(Response);

impl IntoResponse for Tunnelling {
    fn into_response(self) -> Response {
        self.0
    }
}

impl Describe for Tunnelling {
    fn describe(draft: &mut Draft<'_>) {
        let protocol = "A WebSocket. The server's text messages are JSON with a `type`: `ready` first, or `error` \
            (with `error`) last. A binary message is a letter, a 32-bit stream number and a payload: `o` opens \
            (`tcp PORT`) and confirms, `d` is data, `e` ends one direction, `c` closes (with a reason), and `a` \
            holds the 64-bit count of data bytes that the server has passed on. A client may be 1 MiB ahead of it.";
        draft.replies("101", protocol, None);
    }
}

/// Refusals come over the socket, because clients show no body of a failed handshake.
async fn open(cx: Context, State(previews): State<Previews>, upgrade: Upgrade) -> Answer<Tunnelling> {
    let Upgrade(upgrade, place) = upgrade;
    let upgrade = upgrade
        .max_message_size(MAX_MESSAGE_BYTES)
        .max_frame_size(MAX_MESSAGE_BYTES)
        .read_buffer_size(READ_BUFFER_BYTES);
    Ok(Tunnelling(upgrade.on_upgrade(async move |socket| {
        let _place = place;
        let (mut to_client, mut from_client) = socket.split();
        let outcome = converse(&cx, previews, &mut to_client, &mut from_client).await;
        let part = async {
            if let Err(refusal) = outcome {
                let error = json!({ "type": "error", "error": ErrorObject::new(refusal, cx.request_id) });
                let _ = to_client.send(Message::text(error.to_string())).await;
            }
            let _ = to_client.close().await;
            while let Some(Ok(_)) = from_client.next().await {}
        };
        let _ = timeout(CLOSE_TIME, part).await;
    })))
}

async fn converse(
    cx: &Context,
    previews: Previews,
    to_client: &mut SplitSink<WebSocket, Message>,
    from_client: &mut SplitStream<WebSocket>,
) -> Result<()> {
    // Only a tunnel's streams keep the sandbox awake, so this use of it ends at once.
    drop(cx.guest().await?);
    let ((outbox, mut queued), (credit, mut credited)) = (mpsc::channel(QUEUED_TO_CLIENT), watch::channel(0));
    let tunnel = Tunnel { previews, caller: cx.caller.clone(), sandbox: cx.sandbox_id()?, outbox, credit };
    let send = async {
        let mut message = Message::text(json!({ "type": "ready" }).to_string());
        while to_client.send(message).await.is_ok() {
            message = tokio::select! {
                Some(message) = queued.recv() => message,
                Ok(()) = credited.changed() => frame(CREDIT, 0, &credited.borrow_and_update().to_be_bytes()),
                () = sleep(PING_AFTER) => Message::Ping(Default::default()),
            };
        }
    };
    tokio::select! {
        () = send => Ok(()),
        received = Arc::new(tunnel).receive(from_client) => received,
    }
}

fn frame(kind: u8, stream: u32, payload: &[u8]) -> Message {
    Message::binary([&[kind][..], &stream.to_be_bytes(), payload].concat())
}

struct Tunnel {
    previews: Previews,
    caller: Caller,
    sandbox: SandboxId,
    outbox: mpsc::Sender<Message>,
    credit: watch::Sender<u64>,
}

/// Data on its way to the guest. Delivered or not, it returns to the client's credit when dropped.
struct Parcel(Vec<u8>, Arc<Tunnel>);

impl Drop for Parcel {
    fn drop(&mut self) {
        self.1.credit.send_modify(|credit| *credit += self.0.len() as u64);
    }
}

struct Stream {
    /// Absent once the client has ended its direction.
    inbox: Option<mpsc::Sender<Parcel>>,
    task: AbortHandle,
}

impl Tunnel {
    /// Returns when the client leaves, which ends its streams.
    async fn receive(self: Arc<Self>, from_client: &mut SplitStream<WebSocket>) -> Result<()> {
        let (mut streams, mut tasks, mut received) = (HashMap::<u32, Stream>::new(), JoinSet::new(), 0);
        while let Some(Ok(message)) = from_client.next().await {
            let Message::Binary(bytes) = message else { continue };
            let Some((&[kind, ref number @ ..], payload)) = bytes.split_first_chunk::<5>() else {
                return Err(Refusal::invalid("A frame", "must begin with a kind and a stream number"));
            };
            let number = u32::from_be_bytes(*number);
            match kind {
                OPEN => {
                    while tasks.try_join_next().is_some() {}
                    streams.retain(|_, stream| !stream.task.is_finished());
                    if streams.contains_key(&number) {
                        return Err(Refusal::invalid("A new stream", "must have a new number"));
                    }
                    match target(payload).filter(|_| streams.len() < MAX_LINES_PER_SANDBOX) {
                        Some(port) => {
                            let (inbox, parcels) = mpsc::channel(QUEUED_PER_STREAM);
                            let task = tasks.spawn(self.clone().run(number, port, parcels));
                            streams.insert(number, Stream { inbox: Some(inbox), task });
                        }
                        None => {
                            let rule = format!(
                                "A tunnel carries {MAX_LINES_PER_SANDBOX} streams, each to `tcp PORT`."
                            );
                            self.send(CLOSE, number, rule.as_bytes()).await;
                        }
                    }
                }
                DATA => {
                    received += payload.len() as u64;
                    if received - *self.credit.borrow() > WINDOW_BYTES {
                        return Err(Refusal::invalid("Data", "must stay within 1 MiB of the last credit"));
                    }
                    let parcel = Parcel(payload.to_vec(), self.clone());
                    if let Some(inbox) = streams.get(&number).and_then(|stream| stream.inbox.as_ref()) {
                        let _ = inbox.send(parcel).await;
                    }
                }
                END => streams.get_mut(&number).into_iter().for_each(|stream| stream.inbox = None),
                CLOSE => streams.remove(&number).into_iter().for_each(|stream| stream.task.abort()),
                _ => return Err(Refusal::invalid("A frame's kind", "must be o, d, e or c")),
            }
        }
        Ok(())
    }

    async fn run(self: Arc<Self>, number: u32, port: u16, parcels: mpsc::Receiver<Parcel>) {
        let reason = match self.previews.tunnel(&self.caller, Address { sandbox: self.sandbox, port }).await {
            Ok(line) => {
                self.send(OPEN, number, b"").await;
                self.carry(number, line, parcels).await.err().map(|_| "The connection broke.".to_owned())
            }
            Err(refusal) => Some(refusal.to_string()),
        };
        self.send(CLOSE, number, reason.unwrap_or_default().as_bytes()).await;
    }

    async fn carry(&self, number: u32, line: Line, mut parcels: mpsc::Receiver<Parcel>) -> io::Result<()> {
        let ((mut from_guest, mut to_guest), client_spoke) = (tokio::io::split(line), Notify::new());
        let inward = async {
            while let Some(parcel) = parcels.recv().await {
                client_spoke.notify_one();
                // A guest that has stopped reading may still have an answer on its way.
                if to_guest.write_all(&parcel.0).await.is_err() {
                    break;
                }
            }
            drop(parcels);
            let _ = to_guest.shutdown().await;
            Ok(())
        };
        let outward = async {
            let _ = timeout(GREETING_DELAY, client_spoke.notified()).await;
            let mut chunk = vec![0; CHUNK_BYTES];
            while let length @ 1.. = from_guest.read(&mut chunk).await? {
                self.send(DATA, number, &chunk[..length]).await;
            }
            self.send(END, number, b"").await;
            Ok(())
        };
        tokio::try_join!(inward, outward).map(drop)
    }

    async fn send(&self, kind: u8, number: u32, payload: &[u8]) {
        // This fails only when the tunnel is ending.
        let _ = self.outbox.send(frame(kind, number, payload)).await;
    }
}

fn target(payload: &[u8]) -> Option<u16> {
    str::from_utf8(payload).ok()?.strip_prefix("tcp ")?.parse().ok().map(NonZeroU16::get)
}
