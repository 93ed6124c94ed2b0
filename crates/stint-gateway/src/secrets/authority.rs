//! The certificate authority that guests trust, and the roots that the gateway trusts.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyPair, KeyUsagePurpose,
};
use rustls::pki_types::PrivateKeyDer;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use serde::{Deserialize, Serialize};
use stint_core::network::Name;

use crate::store;

const DAY: Duration = Duration::from_secs(86_400);
const AUTHORITY_DAYS: u32 = 20 * 365;
const HOST_DAYS: u32 = 7;
const HTTP_1: &[u8] = b"http/1.1";

#[derive(Serialize, Deserialize)]
struct Stored {
    key: String,
    certificate: String,
}

pub struct Authority {
    pub certificate: String,
    /// For connections upstream.
    pub client: Arc<ClientConfig>,
    issuer: Issuer<'static, KeyPair>,
    host_key: KeyPair,
}

impl Authority {
    /// Makes the authority if there is none, and writes the bundle that guests are shown.
    pub fn open(directory: &Path) -> io::Result<Self> {
        let path = directory.join(store::AUTHORITY);
        let mut params = params("Stint gateway", AUTHORITY_DAYS);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let Stored { key, certificate } = match store::load(&path) {
            Some(stored) => stored,
            None => {
                let key = KeyPair::generate().map_err(io::Error::other)?;
                let certificate = params.self_signed(&key).map_err(io::Error::other)?.pem();
                let stored = Stored { key: key.serialize_pem(), certificate };
                store::save(&path, &stored)?;
                File::open(&path)?.sync_all().map(|()| stored)?
            }
        };

        let trusted = rustls_native_certs::load_native_certs().certs;
        let bundle: String = trusted.iter().map(|root| pem(root)).chain([certificate.clone()]).collect();
        let path = directory.join(store::CA_BUNDLE);
        if fs::read_to_string(&path).ok().as_ref() != Some(&bundle) {
            store::replace(&path, bundle.as_bytes())?;
        }
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted);
        #[allow(deprecated, reason = "ring is the provider that builds without CMake")]
        let provider = rustls::crypto::ring::default_provider();
        let mut client = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?
            .with_root_certificates(roots)
            .with_no_client_auth();
        client.alpn_protocols = vec![HTTP_1.to_vec()];
        // A shared ticket would let a host link one sandbox to another.
        client.resumption = rustls::client::Resumption::disabled();

        let issuer = Issuer::new(params, KeyPair::from_pem(&key).map_err(io::Error::other)?);
        let host_key = KeyPair::generate().map_err(io::Error::other)?;
        Ok(Self { certificate, client: client.into(), issuer, host_key })
    }

    /// Shows a guest a certificate for `name`, whatever it asks for.
    pub fn server_for(
        &self,
        name: &Name,
    ) -> Result<Arc<ServerConfig>, Box<dyn std::error::Error + Send + Sync>> {
        let mut params = params("A secret's host", HOST_DAYS);
        params.subject_alt_names = vec![rcgen::SanType::DnsName(name.as_str().try_into()?)];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        params.serial_number = Some(rand::random::<u64>().into());
        let certificate = params.signed_by(&self.host_key, &self.issuer)?;
        let mut server = ServerConfig::builder_with_provider(self.client.crypto_provider().clone())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(
                vec![certificate.into()],
                PrivateKeyDer::Pkcs8(self.host_key.serialize_der().into()),
            )?;
        server.alpn_protocols = vec![HTTP_1.to_vec()];
        server.send_tls13_tickets = 0;
        Ok(server.into())
    }
}

/// A data directory's authority, with its key. It is made if there is none.
pub fn export(data_dir: &Path) -> io::Result<String> {
    let directory = make_directory(data_dir)?;
    Authority::open(&directory).and_then(|_| fs::read_to_string(directory.join(store::AUTHORITY)))
}

/// Has the next host process use another's authority, which the sandboxes that come from there trust.
pub fn import(data_dir: &Path, exported: &str) -> io::Result<()> {
    let path = make_directory(data_dir)?.join(store::AUTHORITY);
    store::replace(&path, exported.as_bytes()).and_then(|()| File::open(&path)?.sync_all())
}

fn make_directory(data_dir: &Path) -> io::Result<PathBuf> {
    let directory = data_dir.join(store::DIRECTORY);
    fs::DirBuilder::new().recursive(true).mode(0o700).create(&directory).map(|()| directory)
}

fn params(common_name: &str, days: u32) -> CertificateParams {
    let now =
        rcgen::date_time_ymd(1970, 1, 1) + SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    let mut params = CertificateParams::default();
    (params.not_before, params.not_after) = (now - DAY, now + DAY * days);
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params
}

fn pem(certificate: &[u8]) -> String {
    let lines: Vec<_> = certificate.chunks(48).map(|line| BASE64_STANDARD.encode(line)).collect();
    format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", lines.join("\n"))
}
