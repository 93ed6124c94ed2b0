//! A TCP connection to a sandbox's port, over a WebSocket.

use futures_util::{SinkExt, StreamExt};
use reqwest::{Method, Upgraded};
use serde::Deserialize;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::watch;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;

use crate::{ApiError, Client, Error, Result, Sandbox};

/// How far this side may send beyond what the server has passed on.
const WINDOW_BYTES: u64 = 1 << 20;
const CHUNK_BYTES: usize = 64 << 10;

/// Carries one connection, so that a slow one holds up no other.
pub struct Tunnel {
    client: Client,
    socket: WebSocketStream<Upgraded>,
}

#[derive(Deserialize)]
struct Notice {
    error: Option<ApiError>,
}

fn check(notice: &str) -> Result<()> {
    let Notice { error } = serde_json::from_str(notice).map_err(Error::protocol)?;
    error.map_or(Ok(()), |error| Err(error.into()))
}

fn frame(kind: u8, payload: &[u8]) -> Message {
    Message::binary([&[kind, 0, 0, 0, 1][..], payload].concat())
}

impl Sandbox {
    /// Wakes the sandbox if need be.
    pub async fn tunnel(&self) -> Result<Tunnel> {
        let mut socket = self.request(Method::GET, "/tunnel").websocket().await?;
        match socket.next().await {
            Some(Ok(Message::Text(notice))) => check(&notice)?,
            _ => return Err(self.client.broken("the tunnel closed before it was ready")),
        }
        Ok(Tunnel { client: self.client.clone(), socket })
    }
}

impl Tunnel {
    /// Joins `local` to a port on the sandbox's loopback, until both directions have ended.
    pub async fn carry(self, port: u16, local: impl AsyncRead + AsyncWrite) -> Result<()> {
        let Self { client, socket } = self;
        let ((mut sink, mut stream), (mut from_local, mut to_local)) =
            (socket.split(), tokio::io::split(local));
        let (credit, mut credited) = watch::channel(0);
        let send = async {
            let (mut chunk, mut sent) = (vec![0; CHUNK_BYTES], 0);
            let mut message = frame(b'o', format!("tcp {port}").as_bytes());
            // If the socket has failed, the other direction says why.
            while sink.send(message).await.is_ok() {
                let length = from_local.read(&mut chunk).await?;
                if length == 0 {
                    let _ = sink.send(frame(b'e', b"")).await;
                    break;
                }
                sent += length as u64;
                let _ = credited.wait_for(|credit| sent.saturating_sub(*credit) <= WINDOW_BYTES).await;
                message = frame(b'd', &chunk[..length]);
            }
            std::future::pending().await
        };
        let receive = async {
            while let Some(message) = stream.next().await {
                match message.map_err(|error| client.broken(error))? {
                    Message::Text(notice) => check(&notice)?,
                    Message::Binary(bytes) => match &bytes[..] {
                        [b'd', _, _, _, _, data @ ..] => to_local.write_all(data).await?,
                        [b'e', ..] => to_local.shutdown().await?,
                        [b'a', _, _, _, _, count @ ..] => {
                            credit
                                .send_replace(u64::from_be_bytes(count.try_into().map_err(Error::protocol)?));
                        }
                        [b'c', _, _, _, _] => return Ok(()),
                        [b'c', _, _, _, _, reason @ ..] => {
                            let message = String::from_utf8_lossy(reason).into_owned();
                            return Err(ApiError {
                                code: "tunnel_failed".into(),
                                message,
                                ..ApiError::default()
                            }
                            .into());
                        }
                        _ => {}
                    },
                    _ => {}
                }
            }
            Err(client.broken("the tunnel closed"))
        };
        tokio::select! {
            failed = send => failed,
            ended = receive => ended,
        }
    }
}
