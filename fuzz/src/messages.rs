//! Frames, and the JSON in them.

use std::fmt::Debug;
use std::mem::discriminant;
use std::path::{Component, Path};
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use serde::Serialize;
use serde::de::DeserializeOwned;
use stint_wire::frame::{Frame, FrameError, MAX_PAYLOAD_BYTES};
use stint_wire::guest::{ARTIFACT_DIRECTORY, Reply};
use stint_wire::{image, vm};
use tokio::io::AsyncWriteExt;

use crate::allocation::{at_most, fair_share};
use crate::frames::Frames;
use crate::reads;

/// The host's reader and the server's agree, lose no byte, and hold one frame's room at most.
pub fn frames(input: &[u8]) {
    let whole = reads(input).collect::<Vec<_>>().concat();
    let room = MAX_PAYLOAD_BYTES + fair_share(input.len());
    let (blocking, error) = at_most(room, || read_blocking(&whole));
    let (interrupted, other_error) = at_most(room, || read_interrupted(input));
    assert_eq!(blocking, interrupted);
    assert_eq!(discriminant(&error), discriminant(&other_error));

    let encoded: Vec<u8> = blocking.iter().flat_map(|frame| frame.encode().unwrap()).collect();
    assert!(whole.starts_with(&encoded));
    for frame in blocking {
        if let Frame::Message(json) = frame {
            message(&json);
        }
    }
}

fn read_blocking(mut bytes: &[u8]) -> (Vec<Frame>, FrameError) {
    let mut found = Vec::new();
    loop {
        match Frame::read(&mut bytes) {
            Ok(frame) => found.push(frame),
            Err(error) => return (found, error),
        }
    }
}

/// Drops the reader's future whenever it has to wait, as a `select!` does.
fn read_interrupted(input: &[u8]) -> (Vec<Frame>, FrameError) {
    let (mut guest, server) = tokio::io::duplex(input.len() + 1);
    let (mut frames, mut found, mut reads) = (Frames::new(server), Vec::new(), reads(input));
    loop {
        match poll_once(frames.next()) {
            Poll::Ready(Ok(frame)) => found.push(frame),
            Poll::Ready(Err(error)) => return (found, error),
            Poll::Pending => match reads.next() {
                Some(bytes) => assert!(poll_once(guest.write_all(bytes)).is_ready()),
                None => assert!(poll_once(guest.shutdown()).is_ready()),
            },
        }
    }
}

fn poll_once<F: Future>(future: F) -> Poll<F::Output> {
    pin!(future).poll(&mut Context::from_waker(Waker::noop()))
}

/// As each thing that a guest can put in JSON: a reply, a microVM's answer, or an image's settings.
pub fn message(json: &[u8]) {
    round_trip::<vm::Answer>(json);
    round_trip::<image::Defaults>(json);
    if let Some(Reply::Artifact(artifact)) = round_trip(json)
        && artifact.is_in_place()
    {
        let below = Path::new(&artifact.path).strip_prefix(ARTIFACT_DIRECTORY).unwrap();
        assert!(below.file_name().is_some());
        assert!(below.components().all(|name| matches!(name, Component::Normal(_))));
    }
}

fn round_trip<T: Serialize + DeserializeOwned + Debug>(json: &[u8]) -> Option<T> {
    let frame = Frame::Message(json.to_vec());
    let value: T = at_most(fair_share(json.len()), || frame.parse()).ok()?;
    let again: T = Frame::message(&value).unwrap().parse().unwrap();
    assert_eq!(format!("{again:?}"), format!("{value:?}"));
    Some(value)
}
