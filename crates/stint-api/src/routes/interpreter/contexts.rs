//! The routes of contexts and their results.

use std::collections::BTreeMap;

use axum::Json;
use serde::{Deserialize, Serialize};
use stint_core::settings::check_env;
use stint_core::{Code, Refusal};
use stint_wire::guest::FileOperation;
use utoipa::ToSchema;

use super::language::{Language, context_id};
use super::objects::InterpreterContext;
use super::programs::{Exit, results_home};
use super::supervisor::{Definition, Start, Supervisor, not_found};
use crate::guest::{Download, is_the_guests_own};
use crate::http::context::Context;
use crate::http::error::{Answer, Result};
use crate::http::extract::{Body, Empty};
use crate::http::idempotency::Attempt;
use crate::routes::page::Page;

pub async fn list(cx: Context) -> Answer<Json<Page<InterpreterContext>>> {
    Ok(Json(Page::new(Supervisor::new(cx.guest().await?).list("*").await?, None)))
}

#[derive(Deserialize, ToSchema)]
pub struct CreateContext {
    /// Up to 48 of `a-z0-9-`. A language's name makes its default context. Default: a new id.
    id: Option<String>,
    /// Default `python`.
    #[schema(value_type = Option<Language>)]
    language: Option<String>,
    /// Default `/workspace`.
    cwd: Option<String>,
    /// Laid over the sandbox's own.
    env: Option<BTreeMap<String, String>>,
}

pub async fn create(cx: Context, Body(fields): Body<CreateContext>) -> Answer<Json<InterpreterContext>> {
    let asked = Language::asked(fields.language.as_deref())?;
    let id = fields.id.map(|id| context_id("id", id)).transpose()?;
    let language = match id.as_deref().and_then(Language::named) {
        Some(language) => language.confirmed(asked, language.name())?,
        None => asked.unwrap_or_default(),
    };
    if fields.cwd.as_ref().is_some_and(|cwd| cwd.contains('\0')) {
        return Err(Refusal::invalid("cwd", "may not contain NUL").into());
    }
    let definition = Definition { language, cwd: fields.cwd, env: fields.env.unwrap_or_default() };
    check_env(&definition.env)?;

    let supervisor = Supervisor::new(cx.guest().await?);
    let attempt = Attempt::begin(&cx).await?;
    let id = id.unwrap_or_else(|| attempt.id.clone());
    if let Err(refusal) = supervisor.start(&id, &definition, Start::New, attempt.id).await {
        return Err(withdrawn(&cx, refusal).await.into());
    }
    Ok(Json(supervisor.find(&id).await?))
}

/// Leaves the idempotency key unused if this refusal, which came before any cell began, says that none will.
pub async fn withdrawn(cx: &Context, refusal: Refusal) -> Refusal {
    use Code::{ContextNotFound, KeptQuotaExceeded, LanguageUnavailable};
    if is_the_guests_own(&refusal)
        || matches!(refusal.code, ContextNotFound | KeptQuotaExceeded | LanguageUnavailable)
    {
        return Attempt::withdraw(cx).await.err().unwrap_or(refusal);
    }
    refusal
}

async fn addressed(cx: &Context) -> Result<(Supervisor, String)> {
    let id = context_id("context", cx.id("context"))?;
    Ok((Supervisor::new(cx.guest().await?), id))
}

pub async fn restart(cx: Context, _: Body<Empty>) -> Answer<Json<InterpreterContext>> {
    let (supervisor, id) = addressed(&cx).await?;
    let definition = supervisor.definition(&id).await?;
    supervisor.manage("stop", &id).await?;
    supervisor.revive(&id, &definition).await?;
    Ok(Json(supervisor.find(&id).await?))
}

#[derive(Serialize, ToSchema)]
pub struct ContextInterrupted {
    /// Whether a cell was running.
    interrupted: bool,
}

pub async fn interrupt(cx: Context, _: Body<Empty>) -> Answer<Json<ContextInterrupted>> {
    let (supervisor, id) = addressed(&cx).await?;
    match supervisor.manage("interrupt", &id).await? {
        Exit::Absent if Language::named(&id).is_none() => Err(not_found(&id).into()),
        exit => Ok(Json(ContextInterrupted { interrupted: exit == Exit::Done })),
    }
}

#[derive(Serialize, ToSchema)]
pub struct ContextDeleted {
    /// Whether there was such a context.
    deleted: bool,
}

pub async fn delete(cx: Context) -> Answer<Json<ContextDeleted>> {
    let (supervisor, id) = addressed(&cx).await?;
    Ok(Json(ContextDeleted { deleted: supervisor.manage("delete", &id).await? == Exit::Done }))
}

pub async fn result(cx: Context) -> Answer<Download> {
    let file = cx.id("file");
    if !is_result_name(&file) {
        return Err(Refusal::invalid("file", "must be the last part of a result's `path`").into());
    }
    let (supervisor, id) = addressed(&cx).await?;
    let read = FileOperation::Read { path: format!("{}/out/{file}", results_home(&id)) };
    Ok(supervisor.guest.download(supervisor.user, read).await?)
}

pub fn is_result_name(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "_.-".contains(letter))
}
