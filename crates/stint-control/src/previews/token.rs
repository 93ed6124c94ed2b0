//! A token is its own end time, signed with the preview's secret. None is stored.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use ring::hmac;
use stint_core::Timestamp;

const PREFIX: &str = "pv1_";

pub struct Signer(hmac::Key);

impl Signer {
    pub fn new_secret() -> String {
        BASE64.encode(rand::random::<[u8; 32]>())
    }

    pub fn new(secret: &str) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()))
    }

    pub fn issue(&self, end: Timestamp) -> String {
        let end = end.0.to_be_bytes();
        format!("{PREFIX}{}", BASE64.encode([&end[..], hmac::sign(&self.0, &end).as_ref()].concat()))
    }

    /// The end of a token that this secret signed. The comparison takes constant time.
    pub fn verify(&self, token: &str) -> Option<Timestamp> {
        let bytes = BASE64.decode(token.strip_prefix(PREFIX)?).ok()?;
        let (end, signature) = bytes.split_first_chunk()?;
        hmac::verify(&self.0, end, signature).ok()?;
        Some(Timestamp(i64::from_be_bytes(*end)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_holds_only_whole_and_under_its_own_secret() {
        let (signer, end) = (Signer::new("one"), Timestamp(1_800_000_000_000));
        let token = signer.issue(end);
        assert_eq!(signer.verify(&token), Some(end));
        assert_eq!(Signer::new("two").verify(&token), None);
        for at in 0..token.len() {
            let other = if &token[at..=at] == "A" { "Q" } else { "A" };
            assert_eq!(signer.verify(&format!("{}{other}{}", &token[..at], &token[at + 1..])), None);
            assert_eq!(signer.verify(&token[..at]), None);
        }
    }
}
