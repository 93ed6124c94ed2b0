//! Calls from their first byte until they are answered, or passed to a process or a worker.

use std::collections::BTreeMap;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use stint_wire::frame::Frame;
use stint_wire::guest::{ErrorCode, Input, Reply, Request, VERSION};

use crate::boot::{self, Kind};
use crate::connection::Connection;
use crate::failure::{Outcome, failure};
use crate::poller::{Key, Source};
use crate::process::{Interest, Table};
use crate::stale;
use crate::tunnels::Tunnels;
use crate::workers::Workers;

/// Standard input that comes with one call is held in PID 1's memory until the command reads it.
const MAX_BODY_BYTES: usize = 16 << 20;
const MAX_POLL_WAIT: Duration = Duration::from_secs(3600);

enum Stage {
    Request,
    /// The body is `None` once it is over the limit. It is still read, so that the caller hears why.
    Body(Box<Request>, Option<Vec<u8>>),
    Answered,
}

enum Route {
    Answer(Reply),
    Process(Key, Interest),
}

pub struct Calls {
    kind: Kind,
    open: BTreeMap<Key, (Connection, Stage)>,
    last_key: Key,
}

impl Calls {
    pub fn new(kind: Kind) -> Self {
        Self { kind, open: BTreeMap::new(), last_key: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    pub fn add(&mut self, connection: Connection) -> Key {
        self.last_key += 1;
        self.open.insert(self.last_key, (connection, Stage::Request));
        self.last_key
    }

    pub fn advance(&mut self, key: Key, processes: &mut Table, workers: &mut Workers, tunnels: &mut Tunnels) {
        let Some((mut connection, mut stage)) = self.open.remove(&key) else { return };
        while !matches!(stage, Stage::Answered) {
            let Some(frame) = connection.receive() else { break };
            let route = match take(&mut stage, frame) {
                Ok(None) => continue,
                Ok(Some((Request::File { user, operation }, _))) => {
                    return workers.submit(connection, user, operation);
                }
                Ok(Some((Request::Connect { port }, _))) => return tunnels.add(connection, port),
                Ok(Some((Request::Restored { machine_id }, body))) => {
                    boot::take_machine_id(&machine_id);
                    match self.kind {
                        Kind::Container => {
                            processes.restart_oom_count();
                            processes.give_back_pipes();
                        }
                        Kind::Gvisor => {}
                        Kind::Vm => stale::reset_connections(connection.as_fd()),
                    }
                    route(Request::Hello, body, processes)
                }
                Ok(Some((request, body))) => route(request, body, processes),
                Err(failure) => Err(failure),
            };
            match route.unwrap_or_else(|failure| Route::Answer(Reply::Failed(failure))) {
                Route::Process(process, interest) => return processes.attach(process, connection, interest),
                Route::Answer(reply) => connection.reply(&reply),
            }
            stage = Stage::Answered;
        }
        let answered = matches!(stage, Stage::Answered);
        let over =
            if answered { connection.flush() || connection.is_broken() } else { connection.input_ended() };
        if !over {
            connection.watch(Source::Call, key, !answered);
            self.open.insert(key, (connection, stage));
        }
    }
}

/// Takes one frame, and returns the request and its body once both are whole.
fn take(stage: &mut Stage, frame: Frame) -> Outcome<Option<(Request, Vec<u8>)>> {
    match (std::mem::replace(stage, Stage::Answered), frame) {
        (Stage::Request, frame) => {
            let request = frame.parse().map_err(|_| {
                failure(
                    ErrorCode::UnsupportedOperation,
                    "This sandbox's guest does not know the call. Restart it.",
                )
            })?;
            let has_body = match &request {
                Request::Spawn(spawn) => spawn.input == Input::Body,
                request => matches!(request, Request::Write { .. }),
            };
            if !has_body {
                return Ok(Some((request, Vec::new())));
            }
            *stage = Stage::Body(Box::new(request), Some(Vec::new()));
            Ok(None)
        }
        (Stage::Body(request, body), Frame::Data(bytes)) if bytes.is_empty() => match body {
            Some(body) => Ok(Some((*request, body))),
            None => Err(failure(
                ErrorCode::SizeExceeded,
                format!("The input is over {MAX_BODY_BYTES} bytes. Write it to a file, or send it in parts."),
            )),
        },
        (Stage::Body(request, body), Frame::Data(bytes)) => {
            let mut body = body.filter(|body| body.len() + bytes.len() <= MAX_BODY_BYTES);
            if let Some(body) = &mut body {
                body.extend(bytes);
            }
            *stage = Stage::Body(request, body);
            Ok(None)
        }
        _ => Err(failure(ErrorCode::InvalidRequest, "A body may hold only data frames.")),
    }
}

fn route(request: Request, body: Vec<u8>, processes: &mut Table) -> Outcome<Route> {
    let reply = match request {
        Request::Spawn(spawn) => {
            let attach = spawn.attach;
            let (key, known) = processes.spawn(spawn, body)?;
            return Ok(Route::Process(key, Interest::Start { known, attach }));
        }
        Request::Follow { process, cursor } => {
            return Ok(Route::Process(processes.find(&process)?.key(), Interest::Follow { cursor }));
        }
        Request::Poll { process, cursor, wait_ms } => {
            let until = Instant::now() + Duration::from_millis(wait_ms).min(MAX_POLL_WAIT);
            return Ok(Route::Process(processes.find(&process)?.key(), Interest::Poll { cursor, until }));
        }
        Request::Hello => Reply::Hello { version: VERSION, foreground: processes.foreground() },
        Request::Processes => Reply::Processes(processes.list()),
        Request::Watches => Reply::Watches(processes.watches()),
        Request::Process { process } => Reply::Process(processes.find(&process)?.describe()),
        Request::Write { process, offset, eof } => {
            Reply::Written { offset: processes.find(&process)?.write(offset, &body, eof)? }
        }
        Request::Signal { process, signal } => Reply::Process(processes.find(&process)?.signal(signal)?),
        Request::Resize { process, size } => Reply::Process(processes.find(&process)?.resize(size)?),
        Request::File { .. } | Request::Connect { .. } | Request::Restored { .. } => {
            return Err(failure(ErrorCode::InvalidRequest, "The call was misrouted."));
        }
    };
    Ok(Route::Answer(reply))
}
