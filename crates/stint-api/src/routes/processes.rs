//! Background processes.

use axum::Json;
use rustix::process::Signal;
use serde::{Deserialize, Serialize};
use stint_core::Refusal;
use stint_core::settings::User;
use stint_wire::guest::{Input, ProcessKind};
use utoipa::ToSchema;

use super::Done;
use super::command::{Launch, Window, bytes_of, no_file_trace, with_command};
use super::links::Linker;
use super::process_object::{OutputEncoding, ProcessObject};
use crate::http::context::Context;
use crate::http::error::Answer;
use crate::http::extract::Body;
use crate::http::idempotency::Attempted;
use crate::http::router::Routes;

const SIGNALS: [(&str, Signal); 9] = [
    ("CONT", Signal::CONT),
    ("HUP", Signal::HUP),
    ("INT", Signal::INT),
    ("KILL", Signal::KILL),
    ("QUIT", Signal::QUIT),
    ("STOP", Signal::STOP),
    ("TERM", Signal::TERM),
    ("USR1", Signal::USR1),
    ("USR2", Signal::USR2),
];

pub fn add(routes: &mut Routes) {
    routes.post("/v1/sandboxes/{sandbox}/processes", spawn, "Start a process, and reply at once");
    routes.get("/v1/sandboxes/{sandbox}/processes", list, "List running and recently ended processes");
    routes.get("/v1/sandboxes/{sandbox}/processes/{process}", get, "Get a process");
    routes.post("/v1/sandboxes/{sandbox}/processes/{process}:write", write, "Write to a process's input");
    routes.post("/v1/sandboxes/{sandbox}/processes/{process}:signal", signal, "Signal a process's group");
    routes.post("/v1/sandboxes/{sandbox}/processes/{process}:resize", resize, "Resize a process's pty");
    routes.get("/v1/sandboxes/{sandbox}/processes/{process}/files", files, "Refuse: files are not traced");
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum StdinMode {
    /// Input stays open for `:write`.
    Pipe,
}

with_command! {
    StartProcess {
        stdin_mode: Option<StdinMode>,
        /// Runs it on a pseudo-terminal.
        pty: Option<Window>,
        output_encoding: Option<OutputEncoding>,
    }
}

async fn spawn(
    cx: Context,
    linker: Linker,
    Body(mut fields): Body<StartProcess>,
) -> Answer<Attempted<Json<ProcessObject>>> {
    let mut launch = fields.take_launch(ProcessKind::Background)?;
    if let Some(StdinMode::Pipe) = fields.stdin_mode {
        if launch.spawn.input == Input::Body {
            return Err(Refusal::invalid("stdinMode", "cannot be given with stdin").into());
        }
        launch.spawn.input = Input::Pipe;
    }
    launch.spawn.pty = fields.pty.as_ref().map(Window::size).transpose()?;
    launch.spawn.base64_output = fields.output_encoding == Some(OutputEncoding::Base64);
    let guest = cx.guest().await?;
    let (output, replayed) = launch.start(&cx, &guest).await?;
    let mut process = ProcessObject::of(output.process, &guest, &linker);
    process.replayed = replayed;
    Ok(Attempted { reply: Json(process), replayed })
}

#[derive(Serialize, ToSchema)]
struct ProcessList {
    data: Vec<ProcessObject>,
}

async fn list(cx: Context, linker: Linker) -> Answer<Json<ProcessList>> {
    let guest = cx.guest().await?;
    let processes = guest.processes().await?.into_iter();
    Ok(Json(ProcessList {
        data: processes.map(|process| ProcessObject::of(process, &guest, &linker)).collect(),
    }))
}

async fn get(cx: Context, linker: Linker) -> Answer<Json<ProcessObject>> {
    let guest = cx.guest().await?;
    Ok(Json(ProcessObject::of(guest.process(cx.id("process")).await?, &guest, &linker)))
}

#[derive(Deserialize, ToSchema)]
struct WriteInput {
    /// Input as text.
    data: Option<String>,
    /// Input as bytes.
    base64: Option<String>,
    /// Where in the input this starts. Bytes that were taken before are skipped. Default: at the end.
    offset: Option<u64>,
    /// Closes the input, once all of this has been taken.
    eof: Option<bool>,
}

#[derive(Serialize, ToSchema)]
struct InputTaken {
    /// How far the input has been taken. Send the rest again from here.
    offset: u64,
}

async fn write(cx: Context, Body(input): Body<WriteInput>) -> Answer<Json<InputTaken>> {
    let bytes = bytes_of(("data", input.data), ("base64", input.base64))?.unwrap_or_default();
    let guest = cx.guest().await?;
    let offset = guest.write(cx.id("process"), input.offset, &bytes, input.eof == Some(true)).await?;
    Ok(Json(InputTaken { offset }))
}

#[derive(Deserialize, ToSchema)]
struct SendSignal {
    /// CONT, HUP, INT, KILL, QUIT, STOP, TERM, USR1 or USR2, with or without `SIG`. Default TERM.
    signal: Option<String>,
}

async fn signal(cx: Context, linker: Linker, Body(fields): Body<SendSignal>) -> Answer<Json<ProcessObject>> {
    let name = fields.signal.as_deref().map_or("TERM", |name| name.strip_prefix("SIG").unwrap_or(name));
    let (_, signal) = SIGNALS.iter().find(|(known, _)| *known == name).ok_or_else(|| {
        Refusal::invalid(
            "signal",
            format!("must be one of SIG{}", SIGNALS.map(|(name, _)| name).join(", SIG")),
        )
    })?;
    let guest = cx.guest().await?;
    Ok(Json(ProcessObject::of(guest.signal(cx.id("process"), signal.as_raw()).await?, &guest, &linker)))
}

async fn resize(cx: Context, linker: Linker, Body(window): Body<Window>) -> Answer<Json<ProcessObject>> {
    let (size, guest) = (window.size()?, cx.guest().await?);
    Ok(Json(ProcessObject::of(guest.resize(cx.id("process"), size).await?, &guest, &linker)))
}

async fn files(_: Context) -> Answer<Json<Done>> {
    Err(no_file_trace().into())
}
