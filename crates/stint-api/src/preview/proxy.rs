//! One request to the guest, on a connection of its own. Bodies pass through as they come.

use axum::body::Body;
use axum::http::{Request, StatusCode, Version, header};
use axum::response::{IntoResponse, Response};
use hyper::client::conn::http1;
use hyper::upgrade::{self, OnUpgrade};
use hyper_util::rt::TokioIo;
use stint_control::previews::Line;
use tokio::io::{copy, split};

use super::pages::{BAD_ANSWER, Page};
use super::{Visitor, headers};
use crate::http::listener::Place;

/// Bounds a response's headers, and what is held of a body.
const BUFFER_BYTES: usize = 64 << 10;

pub(super) async fn exchange(
    line: Line,
    visitor: &Visitor<'_>,
    mut request: Request<Body>,
) -> Result<Response, Page> {
    let websocket = headers::is_websocket(request.headers());
    let visitor_side = websocket.then(|| upgrade::on(&mut request));
    let place = request.extensions_mut().remove::<Place>();
    *request.version_mut() = Version::HTTP_11;
    headers::next_hop(request.headers_mut(), websocket);
    headers::introduce(request.headers_mut(), visitor);
    if !websocket {
        headers::set(request.headers_mut(), header::CONNECTION, "close");
    }

    let mut client = http1::Builder::new();
    client.max_buf_size(BUFFER_BYTES).title_case_headers(true);
    let (mut sender, connection) = client.handshake(TokioIo::new(line)).await.map_err(|_| BAD_ANSWER)?;
    tokio::spawn(connection.with_upgrades());
    let mut response = sender.send_request(request).await.map_err(|_| BAD_ANSWER)?;

    let switches = response.status() == StatusCode::SWITCHING_PROTOCOLS;
    if switches {
        let visitor_side = visitor_side.filter(|_| headers::is_websocket(response.headers()));
        tokio::spawn(join(visitor_side.ok_or(BAD_ANSWER)?, upgrade::on(&mut response), place));
    }
    let (mut head, body) = response.into_parts();
    headers::next_hop(&mut head.headers, switches);
    Ok((head.status, head.headers, Body::new(body)).into_response())
}

/// A WebSocket is never half open, so the end of either direction ends both.
pub async fn join(visitor: OnUpgrade, guest: OnUpgrade, _place: Option<Place>) {
    let Ok((visitor, guest)) = tokio::try_join!(visitor, guest) else { return };
    let (mut from_visitor, mut to_visitor) = split(TokioIo::new(visitor));
    let (mut from_guest, mut to_guest) = split(TokioIo::new(guest));
    tokio::select! {
        _ = copy(&mut from_visitor, &mut to_guest) => {}
        _ = copy(&mut from_guest, &mut to_visitor) => {}
    }
}
