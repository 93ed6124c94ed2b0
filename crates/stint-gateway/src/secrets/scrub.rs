//! Masks secrets in what a host sends back. Lengths stay as they are.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue};
use hyper::body::{Body, Frame, Incoming};
use memchr::memmem;

const MASK: u8 = b'*';
/// A shorter value would turn up by chance, and masking it would damage the answer.
const SHORTEST_VALUE: usize = 8;
/// Over one connection: each secret, and each Basic login made of one.
const MOST_VALUES: usize = 256;

#[derive(Clone, Default)]
pub struct Scrubber {
    values: Vec<Arc<[u8]>>,
    /// The end of the stream so far, if a value may start in it, and how much of that is already masked.
    held: Vec<u8>,
    held_masked: usize,
}

impl Scrubber {
    pub fn learn(&mut self, value: &[u8]) {
        if value.len() >= SHORTEST_VALUE
            && !self.is_full()
            && !self.values.iter().any(|known| **known == *value)
        {
            self.values.push(value.into());
        }
    }

    pub fn is_full(&self) -> bool {
        self.values.len() >= MOST_VALUES
    }

    pub fn scrub_headers(&self, headers: &mut HeaderMap) {
        for value in headers.values_mut() {
            let mut scrubber = Self { values: self.values.clone(), ..Self::default() };
            let scrubbed = [scrubber.push(value.as_bytes()), scrubber.finish()].concat();
            *value = HeaderValue::try_from(scrubbed).unwrap_or(HeaderValue::from_static(""));
        }
    }

    /// Returns what can be passed on now. Only a possible start of a value is held, so streams stay prompt.
    pub fn push(&mut self, chunk: &[u8]) -> Vec<u8> {
        let mut text = std::mem::take(&mut self.held);
        text.extend_from_slice(chunk);
        let might_start = |value: &Arc<[u8]>| {
            let from = text.len().saturating_sub(value.len() - 1);
            memchr::memchr_iter(value[0], &text[from..])
                .map(|at| from + at)
                .find(|at| value.starts_with(&text[*at..]))
        };
        let cut = self.values.iter().filter_map(might_start).min().unwrap_or(text.len());
        self.release(&text, cut)
    }

    pub fn finish(&mut self) -> Vec<u8> {
        let text = std::mem::take(&mut self.held);
        self.release(&text, text.len())
    }

    /// Masks and returns `text` up to `cut`, and holds the rest.
    fn release(&mut self, text: &[u8], cut: usize) -> Vec<u8> {
        let mut released = text[..cut].to_vec();
        let mut masked_until = self.held_masked;
        released[..masked_until.min(cut)].fill(MASK);
        for value in &self.values {
            let (finder, mut from) = (memmem::Finder::new(&**value), 0);
            while let Some(start) =
                finder.find(&text[from..]).map(|at| from + at).filter(|start| *start < cut)
            {
                released[start..cut.min(start + value.len())].fill(MASK);
                (from, masked_until) = (start + 1, masked_until.max(start + value.len()));
            }
        }
        (self.held, self.held_masked) = (text[cut..].to_vec(), masked_until.saturating_sub(cut));
        released
    }
}

pub struct ScrubbedBody {
    body: Option<Incoming>,
    trailers: Option<HeaderMap>,
    scrubber: Scrubber,
}

impl ScrubbedBody {
    pub fn new(body: Incoming, scrubber: Scrubber) -> Self {
        Self { body: Some(body).filter(|body| !body.is_end_stream()), trailers: None, scrubber }
    }
}

impl Body for ScrubbedBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let this = self.get_mut();
        while let Some(body) = &mut this.body {
            let released = match ready!(Pin::new(body).poll_frame(context)).transpose()?.map(Frame::into_data)
            {
                Some(Ok(chunk)) => this.scrubber.push(&chunk),
                end => {
                    this.body = None;
                    this.trailers = end.and_then(|end| end.err()?.into_trailers().ok());
                    this.trailers.iter_mut().for_each(|trailers| this.scrubber.scrub_headers(trailers));
                    this.scrubber.finish()
                }
            };
            if !released.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(released.into()))));
            }
        }
        Poll::Ready(this.trailers.take().map(|trailers| Ok(Frame::trailers(trailers))))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_none() && self.trailers.is_none()
    }
}
