//! Terminals, over a WebSocket.

use bytes::Bytes;
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use reqwest::{Method, Upgraded};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::protocol::Role;

use crate::{ApiError, Client, Error, Exit, Request, Result, Sandbox};

#[derive(Debug, Clone, Copy, Serialize)]
pub struct WindowSize {
    pub cols: u16,
    pub rows: u16,
}

/// The half of a terminal that writes.
pub struct Keyboard {
    client: Client,
    sink: SplitSink<WebSocketStream<Upgraded>, Message>,
}

/// The half of a terminal that reads.
pub struct Screen {
    client: Client,
    stream: SplitStream<WebSocketStream<Upgraded>>,
}

#[derive(Debug)]
pub enum ScreenEvent {
    Output(Bytes),
    /// The last event.
    Exit(Exit),
}

impl Request {
    /// Upgrading an ordinary request gives WebSockets the same TLS, proxy and errors as other routes.
    pub(crate) async fn websocket(self) -> Result<WebSocketStream<Upgraded>> {
        let client = self.client.clone();
        let request = self
            .header("connection", "upgrade")
            .header("upgrade", "websocket")
            .header("sec-websocket-version", "13")
            .header("sec-websocket-key", &generate_key());
        let socket = request.open().await?.upgrade().await.map_err(|error| client.broken(error))?;
        Ok(WebSocketStream::from_raw_socket(socket, Role::Client, None).await)
    }
}

impl Sandbox {
    /// Opens a terminal that runs `command` in a shell, or else a login shell.
    pub async fn terminal(
        &self,
        size: WindowSize,
        command: Option<&str>,
        user: Option<&str>,
        cwd: Option<&str>,
    ) -> Result<(Keyboard, Screen)> {
        let request = self.request(Method::GET, "/terminal").query(&size).query(&[
            ("command", command),
            ("user", user),
            ("cwd", cwd),
        ]);
        let (sink, stream) = request.websocket().await?.split();
        Ok((Keyboard { client: self.client.clone(), sink }, Screen { client: self.client.clone(), stream }))
    }
}

impl Keyboard {
    pub async fn write(&mut self, keys: impl Into<Bytes>) -> Result<()> {
        self.send(Message::Binary(keys.into())).await
    }

    pub async fn resize(&mut self, size: WindowSize) -> Result<()> {
        let message = json!({"type": "resize", "cols": size.cols, "rows": size.rows});
        self.send(Message::text(message.to_string())).await
    }

    async fn send(&mut self, message: Message) -> Result<()> {
        self.sink.send(message).await.map_err(|error| self.client.broken(error))
    }
}

impl Screen {
    pub async fn next(&mut self) -> Result<ScreenEvent> {
        #[derive(Deserialize)]
        struct Notice {
            #[serde(rename = "type", default)]
            kind: String,
            error: Option<ApiError>,
            #[serde(flatten)]
            exit: Exit,
        }

        while let Some(message) = self.stream.next().await {
            match message.map_err(|error| self.client.broken(error))? {
                Message::Binary(output) => return Ok(ScreenEvent::Output(output)),
                Message::Text(text) => match serde_json::from_str(&text).map_err(Error::protocol)? {
                    Notice { error: Some(error), .. } => return Err(error.into()),
                    Notice { kind, exit, .. } if kind == "exit" => return Ok(ScreenEvent::Exit(exit)),
                    _ => {}
                },
                _ => {}
            }
        }
        Err(self.client.broken("the terminal closed before its command ended"))
    }
}
