#![allow(deprecated, reason = "ring is the provider that builds without CMake")]

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::{env, fs, thread};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection, StreamOwned};
use stint_wire::network::{Network, Secret};

use crate::hosts::{self, Seen};
use crate::world::{A, B, Guest, World, assert_has, echoes, network};

const VALUE: &str = "the-real-value";
const BEARER: &str = "-H 'Authorization: Bearer rtsec_1'";
/// A PEM file with the test hosts' certificate and key.
const IDENTITY: &str = "STINT_TEST_IDENTITY";

/// The gateway takes its roots from the environment, so the test runs again in a process that has them.
fn with_trusted_hosts(test: impl FnOnce(World, Seen)) {
    if env::var_os(IDENTITY).is_some() {
        let world = World::new();
        return test(world, https(A));
    }
    let identity = rcgen::generate_simple_self_signed(["a.test".to_owned(), "b.test".to_owned()]).unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, identity.cert.pem() + &identity.signing_key.serialize_pem()).unwrap();
    let mut again = Command::new(env::current_exe().unwrap());
    again.args(["--exact", thread::current().name().unwrap()]).env_remove("SSL_CERT_DIR");
    let output = again.env(IDENTITY, file.path()).env("SSL_CERT_FILE", file.path()).output().unwrap();
    assert_has(&String::from_utf8_lossy(&output.stdout), "ok. 1 passed");
}

fn https(address: &str) -> Seen {
    let file = env::var_os(IDENTITY).unwrap();
    let (certificate, key) =
        (CertificateDer::from_pem_file(&file).unwrap(), PrivateKeyDer::from_pem_file(&file).unwrap());
    let config = Arc::new(
        ServerConfig::builder().with_no_client_auth().with_single_cert(vec![certificate], key).unwrap(),
    );
    hosts::serve(address, 443, move |stream, seen| {
        hosts::answer_requests(StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), stream), seen)
    })
}

fn with_secret() -> Network {
    let (placeholder, value) = ("rtsec_1".to_owned(), VALUE.to_owned());
    let hosts = vec!["a.test".to_owned(), "*.a.test".to_owned()];
    let secret = Secret { placeholder, value, hosts, header: None, format: None, requests: Vec::new() };
    Network { secrets: vec![secret], ..network(&[], &[]) }
}

fn bundle(world: &World) -> PathBuf {
    world.directory.path().join(stint_gateway::DIRECTORY).join(stint_gateway::CA_BUNDLE)
}

fn curl(world: &World, guest: &Guest, arguments: &str) -> String {
    guest.curl(&format!("--cacert {} {arguments}", bundle(world).display()))
}

fn holding_the_value(seen: &Seen) -> Vec<usize> {
    seen.lock().drain(..).map(|request| request.matches(VALUE).count()).collect()
}

#[test]
fn a_secret_reaches_its_host_and_does_not_come_back() {
    with_trusted_hosts(|world, seen| {
        let guest = world.sandbox("s", &with_secret());
        let urls = "https://a.test/rtsec_1 https://a.test/2 -w 'connects=%{num_connects}'";
        let output = curl(&world, &guest, &format!("{BEARER} -A rtsec_1 -d rtsec_1 {urls}"));
        assert_eq!(holding_the_value(&seen), [1, 1]);
        for expected in
            ["connects=0", "X-Login: Bearer **************", "Authorization: Bearer **************"]
        {
            assert_has(&output, expected);
        }
        assert!(!output.contains(VALUE));

        let encoded = "Z2l0OnRoZS1yZWFsLXZhbHVl";
        let output = curl(&world, &guest, "-u git:rtsec_1 https://a.test/last https://a.test/last");
        assert_has(&seen.lock()[1], encoded);
        assert!(output.matches("200 OK").count() == 2 && !output.contains(encoded), "{output}");
        assert!(guest.link.traffic().sent_bytes > 1000);
    });
}

#[test]
fn a_secret_goes_nowhere_else() {
    with_trusted_hosts(|world, seen| {
        let (other, plain) = (https(B), hosts::web(A, 80));
        let guest = world.sandbox("s", &with_secret());
        let curl = |arguments: &str| curl(&world, &guest, &format!("{BEARER} {arguments}"));
        assert_has(&curl("https://b.test/"), "200 OK");
        assert_has(&curl("http://a.test/"), "200 OK");
        assert_has(&curl(&format!("--resolve a.test:443:{B} https://a.test/")), "200 OK");
        assert_eq!((holding_the_value(&other), holding_the_value(&plain)), (vec![0, 0], vec![0]));

        assert_has(&curl("-H 'Host: b.test' https://a.test/"), "X-Runtime-Egress: secret-refused");
        assert_has(&curl("-X TRACE https://a.test/"), "X-Runtime-Egress: secret-refused");
        // The test host's certificate lacks this name.
        assert_has(&curl("https://x.a.test/"), "X-Runtime-Egress: tls-failed");
        assert!(seen.lock().is_empty());
    });
}

#[test]
fn upgrades_pass_and_a_removed_secret_is_not_used_again() {
    with_trusted_hosts(|world, seen| {
        let guest = world.sandbox("s", &with_secret());
        let mut roots = RootCertStore::empty();
        roots
            .add(CertificateDer::from_pem_slice(world.gateway.authority_certificate().as_bytes()).unwrap())
            .unwrap();
        let config = Arc::new(ClientConfig::builder().with_root_certificates(roots).with_no_client_auth());
        let [mut upgraded, mut kept] = [(); 2].map(|()| {
            let client = ClientConnection::new(config.clone(), "a.test".try_into().unwrap()).unwrap();
            StreamOwned::new(client, guest.connect("a.test", 443))
        });
        let ask = |stream: &mut StreamOwned<_, _>, more: &str| {
            write!(stream, "GET / HTTP/1.1\r\nHost: a.test\r\nX-Api-Key: rtsec_1\r\n{more}\r\n").unwrap();
            hosts::read_head(stream).unwrap()
        };
        assert_has(&ask(&mut upgraded, "Connection: upgrade\r\nUpgrade: echo\r\n"), "101 Switching");
        assert!(echoes(&mut upgraded));
        ask(&mut kept, "");
        hosts::read_head(&mut kept).unwrap();
        world.set(&guest, network(&[], &[]));
        ask(&mut kept, "");
        assert_eq!(holding_the_value(&seen), [1, 1, 0]);
        world.set(&guest, network(&[], &["a.test"]));
        assert!(!echoes(&mut upgraded));
    });
}

#[test]
fn secrets_never_touch_the_disk_and_must_be_sent_again() {
    with_trusted_hosts(|mut world, seen| {
        let mut guest = world.sandbox("s", &with_secret());
        let request = format!("{BEARER} https://a.test/");
        let authority = world.gateway.authority_certificate().to_owned();
        curl(&world, &guest, &request);
        world.restart(&mut guest);
        for file in fs::read_dir(bundle(&world).parent().unwrap()).unwrap().flatten() {
            assert!(!String::from_utf8_lossy(&fs::read(file.path()).unwrap()).contains(VALUE));
            assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        }
        assert_eq!(
            (guest.link.network_version(), world.gateway.authority_certificate()),
            (None, &authority[..])
        );

        hosts::echo(B, 7);
        assert!(echoes(guest.connect("b.test", 7)));
        world.set(&guest, with_secret());
        assert_has(&curl(&world, &guest, &request), "200 OK");
        assert_eq!(holding_the_value(&seen), [1, 1]);
    });
}
