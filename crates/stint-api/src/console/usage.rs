//! The ledger as one CSV file, read as it is sent.

use axum::body::Body;
use axum::http::header;
use axum::response::IntoResponse;
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use stint_control::{Store, UsageScope};

use super::Routes;
use super::desk::{Desk, In};
use crate::http::error::{Answer, Result};
use crate::http::extract::Query;
use crate::routes::ledger::{csv_header, csv_line, period};

const LINES_AT_ONCE: u32 = 500;

pub fn add(routes: &mut Routes) {
    routes.get("/accounts/{account}/usage.csv", download);
}

#[derive(Deserialize)]
struct Selection {
    since: Option<String>,
    until: Option<String>,
    key: Option<String>,
}

/// The lines to read, and the cursor of the last that was read.
type Rest = (UsageScope, Option<i64>);

async fn download(desk: Desk, In(account): In, Query(query): Query<Selection>) -> Answer<impl IntoResponse> {
    let (since, until) = period(query.since, query.until)?;
    let key = desk.key(&account, query.key.as_deref()).await?.map(|key| key.id);
    let (scope, store) =
        (UsageScope { account: Some(account.id), key, since, until }, desk.control.store().clone());
    let lines = stream::try_unfold(Some((scope, None)), move |rest| next_lines(store.clone(), rest));
    let headers = [
        (header::CONTENT_TYPE, "text/csv; charset=utf-8"),
        (header::CONTENT_DISPOSITION, "attachment; filename=\"usage.csv\""),
    ];
    // A failure midway breaks the response off, so that a browser does not keep a short file as a whole one.
    Ok((headers, Body::from_stream(stream::iter([Ok(csv_header())]).chain(lines))))
}

async fn next_lines(store: Store, rest: Option<Rest>) -> Result<Option<(String, Option<Rest>)>> {
    let Some((scope, cursor)) = rest else { return Ok(None) };
    let read = store.read(move |tx| {
        let page = tx.ledger_lines(scope, cursor, LINES_AT_ONCE)?;
        // Moving the start along spares the next page a walk over those before it.
        let scope = UsageScope { since: page.items.last().map(|line| line.at), ..scope };
        let text = page.items.into_iter().map(|line| csv_line(&line.into())).collect();
        Ok(Some((text, page.next.map(|cursor| (scope, Some(cursor))))))
    });
    read.await
}
