//! The `Runtime-Signature` header.

use ring::hmac;
use stint_core::Timestamp;

pub fn header(secrets: &[String], now: Timestamp, body: &str) -> String {
    let seconds = now.0 / 1_000;
    let message = format!("{seconds}.{body}");
    secrets.iter().fold(format!("t={seconds}"), |header, secret| {
        let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), message.as_bytes());
        format!("{header},v1={}", hex::encode(tag))
    })
}

#[test]
fn matches_the_protocols_test_vector() {
    assert_eq!(
        header(
            &["whsec_test".to_owned()],
            Timestamp(1_700_000_000_999),
            r#"{"id":"e1","type":"webhook.test"}"#
        ),
        "t=1700000000,v1=39d3dd724711c48320fd8876beafc803f931c6f314e96baf10dae8601a549579"
    );
}
