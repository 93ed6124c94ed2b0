//! What must hold of the code that reads a guest's bytes, for any bytes. Each function panics if it does not.
//! The targets in `fuzz/` and the seeded tests below both run these.

use hickory_proto::op::Message;
use stint_core::network::Name;
use stint_wire::network::{RequestRule, Secret};

use crate::dns::Question;
use crate::greeting::Greeting;
use crate::secrets::scrub::Scrubber;
use crate::secrets::swap::swap;

pub fn dns(bytes: &[u8]) {
    let Some(question) = Question::parse(bytes) else { return };
    let record = question.address_record([192, 0, 2, 1].into());
    let reply = question.reply(Ok(vec![record]), true).expect("a question that was read can be answered");
    let reply = Message::from_vec(&reply).expect("an answer can be read");
    assert_eq!(reply.metadata.id.to_be_bytes(), bytes[..2]);
    if let Some(name) = &question.name {
        // The name that the rules see is the name that was asked for.
        let asked: Vec<_> = reply.queries[0].name.iter().map(<[u8]>::to_ascii_lowercase).collect();
        assert!(name.as_str().split('.').map(str::as_bytes).eq(asked));
    }
}

pub fn greeting(bytes: &[u8]) {
    if let Greeting::Names(name) = Greeting::parse(bytes) {
        assert_eq!(Name::parse(name.as_str()).as_ref(), Some(&name));
        assert_eq!(Greeting::parse(&[bytes, b"more"].concat()), Greeting::Names(name));
    }
}

pub(crate) fn secret() -> Secret {
    let (placeholder, value) = ("rtsec_1".to_owned(), "the-real-value".to_owned());
    Secret {
        placeholder,
        value,
        hosts: vec!["a.test".to_owned()],
        header: None,
        format: None,
        requests: Vec::new(),
    }
}

/// `bytes` is the head of a request on a connection to `a.test`, whose secret is for `GET /open/*`.
pub fn request(bytes: &[u8]) {
    let requests = vec![RequestRule { methods: vec!["GET".to_owned()], paths: vec!["/open/*".to_owned()] }];
    let secret = Secret { requests, ..secret() };
    let mut headers = [httparse::EMPTY_HEADER; 32];
    let mut parsed = httparse::Request::new(&mut headers);
    let (Ok(httparse::Status::Complete(_)), Some(method), Some(path)) =
        (parsed.parse(bytes), parsed.method, parsed.path)
    else {
        return;
    };
    let request = http::Request::builder().method(method).uri(path);
    let request =
        parsed.headers.iter().fold(request, |request, header| request.header(header.name, header.value));
    let (Ok((mut head, ())), Some(name)) =
        (request.body(()).map(http::Request::into_parts), Name::parse("a.test"))
    else {
        return;
    };
    let before = head.headers.clone();
    let outcome = swap(&mut head, &name, [&secret].into_iter(), &mut Scrubber::default());
    let mut changed = head.headers.keys().filter(|name| before.get_all(*name) != head.headers.get_all(*name));
    if changed.any(|name| name != "accept-encoding") {
        assert!(outcome.is_ok() && method.eq_ignore_ascii_case("GET"));
        assert!(
            head.uri.path().starts_with("/open/") && !head.uri.path().split('/').any(|step| step == "..")
        );
        assert!(before["host"].as_bytes().to_ascii_lowercase().starts_with(b"a.test"));
        assert_eq!(before.get("user-agent"), head.headers.get("user-agent"));
    }
}

/// However a body is cut into chunks, every byte of every occurrence is masked, and no other.
pub fn scrub(bytes: &[u8]) {
    let values: [&[u8]; 3] = [b"abababab", b"babababbaa", b"aaaaaaaa"];
    let Some((&size, body)) = bytes.split_first() else { return };
    let (mut scrubber, mut expected) = (Scrubber::default(), body.to_vec());
    for value in values {
        scrubber.learn(value);
        for start in (0..body.len()).filter(|start| body[*start..].starts_with(value)) {
            expected[start..start + value.len()].fill(b'*');
        }
    }
    let mut scrubbed: Vec<u8> =
        body.chunks(usize::from(size % 16) + 1).flat_map(|chunk| scrubber.push(chunk)).collect();
    scrubbed.extend(scrubber.finish());
    assert_eq!(scrubbed, expected);
}

#[cfg(test)]
pub(crate) fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::{Index, select};

    use super::*;

    const QUERY: &[u8] = b"\x12\x34\x01\x00\x00\x01\0\0\0\0\0\0\x01A\x04test\0\0\x01\0\x01";
    const REQUEST: &[u8] =
        b"GET /open/a HTTP/1.1\r\nHost: a.test:443\r\nAuthorization: Basic eDpydHNlY18x\r\n\
                             X-Api-Key: rtsec_1\r\nUser-Agent: rtsec_1\r\n\r\n";

    #[allow(deprecated, reason = "ring is the provider that builds without CMake")]
    fn client_hello() -> Vec<u8> {
        let config = rustls::ClientConfig::builder().with_root_certificates(rustls::RootCertStore::empty());
        let client =
            rustls::ClientConnection::new(config.with_no_client_auth().into(), "a.test".try_into().unwrap());
        let mut hello = Vec::new();
        client.unwrap().write_tls(&mut hello).unwrap();
        hello
    }

    fn damaged(sample: Vec<u8>) -> impl Strategy<Value = Vec<u8>> {
        let byte = prop_oneof![any::<u8>(), select(b"./:%\r\n \0\xc0".to_vec())];
        vec((any::<Index>(), 0..3_usize, vec(byte, 0..3)), 0..4).prop_map(move |edits| {
            let mut bytes = sample.clone();
            for (at, removed, added) in edits {
                let at = at.index(bytes.len());
                bytes.splice(at..bytes.len().min(at + removed), added);
            }
            bytes
        })
    }

    #[test]
    fn the_samples_are_read_whole() {
        let name = Name::parse("a.test").unwrap();
        assert_eq!(Question::parse(QUERY).unwrap().name, Some(name.clone()));
        for sample in [REQUEST, &client_hello()] {
            assert_eq!(Greeting::parse(sample), Greeting::Names(name.clone()));
            assert_eq!(Greeting::parse(&sample[..40]), Greeting::Incomplete);
        }
    }

    proptest! {
        #![proptest_config(seeded(2000))]

        #[test]
        fn damaged_queries(bytes in damaged(QUERY.to_vec())) {
            dns(&bytes);
        }

        #[test]
        fn damaged_greetings(bytes in prop_oneof![damaged(REQUEST.to_vec()), damaged(client_hello())]) {
            greeting(&bytes);
        }

        #[test]
        fn damaged_requests(bytes in damaged(REQUEST.to_vec())) {
            request(&bytes);
        }

        #[test]
        fn chunked_bodies(size: u8, pieces in vec(select(&["a", "b", "abab", "aaaa", "baa", "\n"][..]), 0..24)) {
            scrub(&[&[size], pieces.concat().as_bytes()].concat());
        }
    }
}
