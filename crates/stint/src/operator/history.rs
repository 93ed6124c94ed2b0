//! `stint events` and `stint audit`.

use anyhow::Result;
use serde_json::json;
use stint_control::{LogFilter, Operator};
use stint_core::published::{AuditObject, EventObject, KeyName};

use super::data_dir::DataDir;
use super::settings::Location;
use crate::output::{self, Format};

#[derive(clap::Args)]
struct Selection {
    #[command(flatten)]
    location: Location,
    /// Only this account's
    #[arg(long, value_name = "NAME", conflicts_with = "key")]
    account: Option<String>,
    /// Only those that concern this key
    #[arg(long, value_name = "NAME")]
    key: Option<String>,
    /// How many to show
    #[arg(long, default_value_t = 50, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..=10_000))]
    limit: u32,
    /// Go on from an earlier page
    #[arg(long, value_name = "CURSOR")]
    before: Option<i64>,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
pub struct Events {
    /// A type, or a group that ends in a dot, such as `sandbox.`
    #[arg(long = "type", value_name = "TYPE")]
    kind: Option<String>,
    /// Only those about this sandbox or other resource
    #[arg(long, value_name = "ID")]
    resource: Option<String>,
    #[command(flatten)]
    selection: Selection,
}

#[derive(clap::Args)]
pub struct Audit {
    /// An action, or a group that ends in a dot, such as `key.`
    #[arg(long)]
    action: Option<String>,
    #[command(flatten)]
    selection: Selection,
}

impl Selection {
    async fn open(self, kind: Option<String>) -> Result<(Operator, LogFilter, Format)> {
        let operator = DataDir::existing(self.location.settings()?.data_dir())?.operator()?;
        let audience = operator.audience(self.account, self.key).await?;
        Ok((operator, LogFilter { audience, kind, before: self.before, limit: self.limit }, self.format))
    }
}

impl Events {
    pub async fn run(self) -> Result<()> {
        let (operator, filter, format) = self.selection.open(self.kind).await?;
        let page = operator.store().read(move |tx| Ok(tx.events(&filter, self.resource.as_deref())?)).await?;
        let json = json!({ "data": page.items, "nextCursor": page.next.map(|next| next.to_string()) });
        let header = ["TIME", "TYPE", "RESOURCE", "OWNER", "CAUSED BY", "REASON"];
        format.table(&json, header, page.items.into_iter().map(event_row))?;
        note_more(page.next, format);
        Ok(())
    }
}

impl Audit {
    pub async fn run(self) -> Result<()> {
        let (operator, filter, format) = self.selection.open(self.action).await?;
        let page = operator.store().read(move |tx| Ok(tx.audit_log(&filter)?)).await?;
        let json = json!({ "events": page.items, "next": page.next.map(|next| next.to_string()) });
        let header = ["TIME", "ACTION", "ACTOR", "VIA", "TARGET", "DETAIL"];
        format.table(&json, header, page.items.into_iter().map(audit_row))?;
        note_more(page.next, format);
        Ok(())
    }
}

fn or_dash(text: Option<String>) -> String {
    text.unwrap_or_else(|| "-".to_owned())
}

fn event_row(event: EventObject) -> [String; 6] {
    let name = |key: Option<KeyName>| or_dash(key.map(|key| key.name));
    let reason = or_dash(event.data["sandbox"]["stopReason"].as_str().map(str::to_owned));
    [
        event.created_at,
        event.kind,
        or_dash(event.resource_id),
        name(event.owner),
        name(event.caused_by),
        reason,
    ]
}

fn audit_row(entry: AuditObject) -> [String; 6] {
    let (actor, detail) = (or_dash(entry.actor.name), entry.detail.to_string());
    [entry.at, entry.action, actor, entry.via.to_owned(), entry.target.id, detail]
}

fn note_more(next: Option<i64>, format: Format) {
    if let Some(next) = next.filter(|_| !format.json) {
        output::note(&format!("there are older ones; add --before {next}"));
    }
}
