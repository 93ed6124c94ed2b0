//! Turning a process's bytes into text, without splitting a character or losing count of a byte.
//!
//! A client moves its cursor by the length of a piece's exact bytes if they are given, and otherwise by
//! that of its text. So exact bytes are given whenever the two differ.

use stint_wire::frame::Stream;

#[derive(Debug, PartialEq, Eq)]
pub struct Piece {
    pub stream: Stream,
    pub offset: u64,
    pub text: String,
    pub exact: Option<Vec<u8>>,
}

pub struct Decoder {
    /// Every piece has its exact bytes, and none waits for the rest of a character.
    binary: bool,
    cursor: u64,
    /// The start of a character at the very end of the output, held back so that the piece that
    /// completes it is plain text and a reader that reconnects gets it whole.
    held: Option<(Stream, Vec<u8>)>,
    /// For each stream, the start of a character whose bytes have gone out but whose text has not.
    unfinished: [Vec<u8>; 2],
}

impl Decoder {
    pub fn new(cursor: u64, binary: bool) -> Self {
        Self { binary, cursor, held: None, unfinished: Default::default() }
    }

    /// Where the next piece starts.
    pub fn cursor(&self) -> u64 {
        self.cursor
    }

    /// Takes the bytes that directly follow those taken so far.
    pub fn push(&mut self, stream: Stream, mut bytes: Vec<u8>) -> Vec<Piece> {
        let mut pieces = Vec::new();
        match self.held.take() {
            Some((same, held)) if same == stream => drop(bytes.splice(..0, held)),
            Some((other, held)) => pieces.extend(self.piece(other, held, false)),
            None => {}
        }
        let whole = whole_characters(&bytes);
        if !self.binary && whole < bytes.len() {
            self.held = Some((stream, bytes.split_off(whole)));
        }
        pieces.extend(self.piece(stream, bytes, false));
        pieces
    }

    /// Gives up on unfinished characters, at the end of the output or before a gap.
    pub fn flush(&mut self) -> Vec<Piece> {
        let held = self.held.take().and_then(|(stream, held)| self.piece(stream, held, true));
        let rest = [Stream::Stdout, Stream::Stderr].map(|stream| self.piece(stream, Vec::new(), true));
        held.into_iter().chain(rest.into_iter().flatten()).collect()
    }

    /// Carries on after a gap. Call [`Self::flush`] first.
    pub fn skip_to(&mut self, cursor: u64) {
        self.cursor = cursor;
    }

    fn piece(&mut self, stream: Stream, bytes: Vec<u8>, last: bool) -> Option<Piece> {
        let unfinished = &mut self.unfinished[usize::from(stream == Stream::Stderr)];
        let (offset, length) = (self.cursor, bytes.len() as u64);
        let plain = if self.binary || !unfinished.is_empty() {
            Err(bytes)
        } else {
            String::from_utf8(bytes).map_err(|invalid| invalid.into_bytes())
        };
        let (text, exact) = match plain {
            Ok(text) => (text, None),
            Err(bytes) => {
                let mut joined = [unfinished.as_slice(), &bytes].concat();
                *unfinished = joined.split_off(if last { joined.len() } else { whole_characters(&joined) });
                (String::from_utf8_lossy(&joined).into_owned(), Some(bytes))
            }
        };
        self.cursor = offset.saturating_add(length);
        (length > 0 || !text.is_empty()).then_some(Piece { stream, offset, text, exact })
    }
}

/// The length of `bytes` without a final character that more bytes could still complete.
pub fn whole_characters(bytes: &[u8]) -> usize {
    let is_unfinished = |start: &usize| {
        std::str::from_utf8(&bytes[*start..])
            .is_err_and(|error| error.valid_up_to() == 0 && error.error_len().is_none())
    };
    (bytes.len().saturating_sub(3)..bytes.len()).find(is_unfinished).unwrap_or(bytes.len())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const STREAMS: [Stream; 2] = [Stream::Stdout, Stream::Stderr];

    fn decode(writes: &[(Stream, Vec<u8>)], binary: bool) -> Vec<Piece> {
        let mut decoder = Decoder::new(0, binary);
        let mut pieces: Vec<_> =
            writes.iter().flat_map(|(stream, bytes)| decoder.push(*stream, bytes.clone())).collect();
        pieces.extend(decoder.flush());
        pieces
    }

    fn bytes_of(piece: &Piece) -> &[u8] {
        piece.exact.as_deref().unwrap_or(piece.text.as_bytes())
    }

    /// Short writes of the bytes that "aé日😀" is made of, and one that is never valid.
    fn writes() -> impl Strategy<Value = Vec<(Stream, Vec<u8>)>> {
        let byte = prop::sample::select(["aé日😀".as_bytes(), b"\xff"].concat());
        prop::collection::vec((prop::sample::select(&STREAMS), prop::collection::vec(byte, 0..5)), 0..12)
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2_000, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn cursors_bytes_and_text_are_all_exact(writes in writes(), binary: bool) {
            let pieces = decode(&writes, binary);
            let mut cursor = 0;
            for piece in &pieces {
                prop_assert_eq!(piece.offset, cursor);
                prop_assert!(piece.exact.is_some() || !binary);
                cursor += bytes_of(piece).len() as u64;
            }
            for stream in STREAMS {
                let written: Vec<u8> =
                    writes.iter().filter(|write| write.0 == stream).flat_map(|write| write.1.clone()).collect();
                let own = pieces.iter().filter(|piece| piece.stream == stream);
                prop_assert_eq!(&own.clone().flat_map(bytes_of).copied().collect::<Vec<_>>(), &written);
                prop_assert_eq!(own.map(|piece| &*piece.text).collect::<String>(), String::from_utf8_lossy(&written));
            }
        }

        #[test]
        fn valid_text_on_one_stream_needs_no_exact_bytes(text in "[aé日😀]{0,20}", size in 1..6_usize) {
            let writes: Vec<_> = text.as_bytes().chunks(size).map(|chunk| (Stream::Stdout, chunk.to_vec())).collect();
            prop_assert!(decode(&writes, false).iter().all(|piece| piece.exact.is_none()));
        }
    }

    #[test]
    fn binary_output_is_never_held_back() {
        assert_eq!(Decoder::new(0, false).push(Stream::Stdout, vec![0xc3]), []);
        assert_eq!(Decoder::new(0, true).push(Stream::Stdout, vec![0xc3])[0].exact, Some(vec![0xc3]));
    }
}
