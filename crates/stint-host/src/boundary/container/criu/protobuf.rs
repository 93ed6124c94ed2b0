//! As much of Protocol Buffers as CRIU's calls need: numbers and byte strings.

const NUMBER: u64 = 0;
const BYTES: u64 = 2;

#[derive(Default, Clone)]
pub struct Message(pub Vec<u8>);

impl Message {
    pub fn number(self, field: u8, value: impl Into<u64>) -> Self {
        self.varint(u64::from(field) << 3 | NUMBER).varint(value.into())
    }

    pub fn bytes(self, field: u8, value: impl AsRef<[u8]>) -> Self {
        let mut message = self.varint(u64::from(field) << 3 | BYTES).varint(value.as_ref().len() as u64);
        message.0.extend_from_slice(value.as_ref());
        message
    }

    pub fn each(self, field: u8, values: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        values.into_iter().fold(self, |message, value| message.bytes(field, value))
    }

    fn varint(mut self, mut value: u64) -> Self {
        while value >= 0x80 {
            self.0.push(value.to_le_bytes()[0] | 0x80);
            value >>= 7;
        }
        self.0.push(value.to_le_bytes()[0]);
        self
    }
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

pub fn number(message: &[u8], field: u8) -> Option<u64> {
    find(message, u64::from(field) << 3 | NUMBER).map(|(number, _)| number)
}

pub fn bytes(message: &[u8], field: u8) -> Option<&[u8]> {
    find(message, u64::from(field) << 3 | BYTES).map(|(_, bytes)| bytes)
}

fn find(mut message: &[u8], wanted: u64) -> Option<(u64, &[u8])> {
    loop {
        let (key, number) = (take_varint(&mut message)?, take_varint(&mut message)?);
        let length = match key & 7 {
            NUMBER => 0,
            BYTES => number.try_into().ok()?,
            _ => return None,
        };
        let bytes = message.split_off(..length)?;
        if key == wanted {
            return Some((number, bytes));
        }
    }
}

fn take_varint(message: &mut &[u8]) -> Option<u64> {
    let length = message.iter().take(10).position(|byte| byte & 0x80 == 0)? + 1;
    Some(message.split_off(..length)?.iter().rev().fold(0, |value, byte| value << 7 | u64::from(byte & 0x7F)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn encodes_as_the_specification_says() {
        assert_eq!(
            Message::default().number(1, 300_u32).bytes(64, "a").0,
            [0x08, 0xAC, 0x02, 0x82, 0x04, 1, b'a']
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn reads_what_it_wrote_and_nothing_of_a_cut_field(value: u64, text: Vec<u8>) {
            let message = Message::default().number(3, value).bytes(70, &text).0;
            prop_assert_eq!((number(&message, 3), bytes(&message, 70)), (Some(value), Some(&text[..])));
            prop_assert_eq!((number(&message, 70), bytes(&message[..message.len() - 1], 70)), (None, None));
        }
    }
}
