//! Connections to sandboxes' ports: counted, and cut at once from outside whoever is using them.

use std::collections::HashMap;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;
use stint_core::preview::Address;
use stint_core::{Code, Refusal, SandboxId};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::watch;

use crate::GuestStream;

pub const MAX_LINES_PER_SANDBOX: usize = 256;
/// Half of what the listener takes, so that busy previews leave room for the API.
const MAX_LINES: usize = 2_048;

#[derive(Default)]
pub(super) struct Lines(Mutex<HashMap<SandboxId, Vec<Arc<Switch>>>>);

/// Holds a line's connection, so that it can be taken away.
pub(super) struct Switch {
    /// The preview that the line serves. A tunnel's line has none.
    preview_port: Option<u16>,
    state: Mutex<State>,
    is_cut: watch::Sender<bool>,
}

#[derive(Default)]
struct State {
    stream: Option<Box<dyn GuestStream>>,
    /// Of a reader and of a writer.
    wakers: [Option<Waker>; 2],
}

/// A connection to a port of a sandbox. Once cut, every read and write fails.
pub struct Line {
    lines: Arc<Lines>,
    sandbox: SandboxId,
    pub(super) switch: Arc<Switch>,
}

impl Lines {
    /// A line that counts from now, and is not yet connected.
    pub fn reserve(self: &Arc<Self>, sandbox: SandboxId, preview_port: Option<u16>) -> Result<Line, Refusal> {
        let mut all = self.0.lock();
        if all.get(&sandbox).is_some_and(|own| own.len() >= MAX_LINES_PER_SANDBOX)
            || all.values().map(Vec::len).sum::<usize>() >= MAX_LINES
        {
            let message = format!(
                "A sandbox's ports take {MAX_LINES_PER_SANDBOX} connections at once, and a server's {MAX_LINES}."
            );
            return Err(Refusal::new(Code::Busy, message).hint("Close some, or try again."));
        }
        let switch = Arc::new(Switch { preview_port, state: Mutex::default(), is_cut: Default::default() });
        all.entry(sandbox).or_default().push(switch.clone());
        Ok(Line { lines: self.clone(), sandbox, switch })
    }

    pub fn cut_preview(&self, address: Address) {
        let own = self.0.lock().get(&address.sandbox).cloned().unwrap_or_default();
        own.iter().filter(|switch| switch.preview_port == Some(address.port)).for_each(|switch| switch.cut());
    }
}

impl Switch {
    pub fn connect(&self, stream: Box<dyn GuestStream>) {
        let mut state = self.state.lock();
        state.stream = (!*self.is_cut.borrow()).then_some(stream);
    }

    pub fn cut(&self) {
        self.is_cut.send_replace(true);
        let State { wakers, .. } = std::mem::take(&mut *self.state.lock());
        wakers.into_iter().flatten().for_each(Waker::wake);
    }

    pub async fn until_cut(&self) {
        let _ = self.is_cut.subscribe().wait_for(|is_cut| *is_cut).await;
    }
}

const READER: usize = 0;
const WRITER: usize = 1;

impl Line {
    fn poll<T>(
        &self,
        side: usize,
        cx: &mut Context<'_>,
        work: impl FnOnce(Pin<&mut Box<dyn GuestStream>>, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        let mut state = self.switch.state.lock();
        let Some(stream) = &mut state.stream else {
            return Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into()));
        };
        let outcome = work(Pin::new(stream), cx);
        if outcome.is_pending() {
            state.wakers[side] = Some(cx.waker().clone());
        }
        outcome
    }
}

impl AsyncRead for Line {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        self.poll(READER, cx, |stream, cx| stream.poll_read(cx, into))
    }
}

impl AsyncWrite for Line {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll(WRITER, cx, |stream, cx| stream.poll_write(cx, bytes))
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll(WRITER, cx, |stream, cx| stream.poll_flush(cx))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll(WRITER, cx, |stream, cx| stream.poll_shutdown(cx))
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        self.switch.cut();
        let mut all = self.lines.0.lock();
        if let Some(own) = all.get_mut(&self.sandbox) {
            own.retain(|switch| !Arc::ptr_eq(switch, &self.switch));
            if own.is_empty() {
                all.remove(&self.sandbox);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncReadExt;
    use uuid::Uuid;

    use super::*;

    const SANDBOX: SandboxId = SandboxId(Uuid::nil());

    #[test]
    fn a_full_sandbox_takes_no_room_from_another() {
        let lines = Arc::<Lines>::default();
        let mut held: Vec<_> =
            (0..MAX_LINES_PER_SANDBOX).map(|_| lines.reserve(SANDBOX, None).unwrap()).collect();
        assert!(lines.reserve(SANDBOX, Some(1)).is_err());
        assert!(lines.reserve(Uuid::max().into(), None).is_ok());
        held.pop();
        assert!(lines.reserve(SANDBOX, Some(1)).is_ok());
        drop(held);
        assert!(lines.0.lock().is_empty());
    }

    #[tokio::test]
    async fn a_line_that_was_cut_while_it_was_opening_never_connects() {
        let lines = Arc::<Lines>::default();
        let [mut cut, mut spared] = [1, 2].map(|port| lines.reserve(SANDBOX, Some(port)).unwrap());
        lines.cut_preview(Address { sandbox: SANDBOX, port: 1 });
        for line in [&cut, &spared] {
            line.switch.connect(Box::new(io::Cursor::new(vec![7])));
        }
        assert!(cut.read_u8().await.is_err());
        assert_eq!(spared.read_u8().await.unwrap(), 7);
    }
}
