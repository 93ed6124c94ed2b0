//! How hosts know each other: each proves that it has a key which only the cluster's secret gives.
//!
//! So there is no certificate to issue, hand out or renew, and whoever has the secret is a host.

use std::sync::Arc;

use rcgen::{CertificateParams, KeyPair, PKCS_ED25519};
use stint_control::Vault;
use tokio_rustls::rustls::pki_types::{PrivateKeyDer, PrivatePkcs8KeyDer};
use tokio_rustls::rustls::server::{VerifierBuilderError, WebPkiClientVerifier};
use tokio_rustls::rustls::{self, ClientConfig, RootCertStore, ServerConfig};

const PURPOSE: &str = "cluster peers";
pub(crate) const NAME: &str = "peer.stint.invalid";
/// What PKCS #8 puts before the seed of an Ed25519 key (RFC 8410).
const SEED_PREFIX: [u8; 16] = [0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20];

#[derive(Debug, thiserror::Error)]
pub enum IdentityError {
    #[error("cannot make the host's certificate")]
    Certificate(#[from] rcgen::Error),
    #[error("cannot trust the host's certificate")]
    Verifier(#[from] VerifierBuilderError),
    #[error("cannot use the host's certificate")]
    Tls(#[from] rustls::Error),
}

pub struct Identity {
    /// Admits only hosts of this cluster.
    pub server: Arc<ServerConfig>,
    pub(crate) client: Arc<ClientConfig>,
}

impl Identity {
    pub fn derive(vault: &Vault) -> Result<Self, IdentityError> {
        let key = PrivatePkcs8KeyDer::from([&SEED_PREFIX[..], &vault.seed(PURPOSE)].concat());
        let pair = KeyPair::from_pkcs8_der_and_sign_algo(&key, &PKCS_ED25519)?;
        let certificate = CertificateParams::new([NAME.to_owned()])?.self_signed(&pair)?.der().clone();
        let mut roots = RootCertStore::empty();
        roots.add(certificate.clone())?;
        #[allow(deprecated, reason = "ring is the provider that builds without CMake")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let (roots, key, versions) = (Arc::new(roots), PrivateKeyDer::from(key), [&rustls::version::TLS13]);
        let server = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&versions)?
            .with_client_cert_verifier(
                WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone()).build()?,
            )
            .with_single_cert(vec![certificate.clone()], key.clone_key())?;
        let client = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&versions)?
            .with_root_certificates(roots)
            .with_client_auth_cert(vec![certificate], key)?;
        Ok(Self { server: server.into(), client: client.into() })
    }
}

#[cfg(test)]
mod tests {
    use tokio_rustls::{TlsAcceptor, TlsConnector};

    use super::*;

    async fn meet(client: Arc<ClientConfig>, server: &Identity) -> (bool, bool) {
        let (near, far) = tokio::io::duplex(1 << 16);
        let connect = TlsConnector::from(client).connect(NAME.try_into().unwrap(), near);
        let (connected, accepted) =
            tokio::join!(connect, TlsAcceptor::from(server.server.clone()).accept(far));
        (connected.is_ok(), accepted.is_ok())
    }

    #[tokio::test]
    async fn each_side_admits_only_a_holder_of_the_same_secret() {
        let vault = Vault::ephemeral();
        let [one, other, stranger] =
            [&vault, &vault, &Vault::ephemeral()].map(|it| Identity::derive(it).unwrap());
        assert_eq!(meet(one.client.clone(), &other).await, (true, true));
        assert_eq!(meet(one.client.clone(), &stranger).await, (false, false));

        let mut impostor = ClientConfig::clone(&one.client);
        impostor.client_auth_cert_resolver = stranger.client.client_auth_cert_resolver.clone();
        assert!(!meet(impostor.into(), &other).await.1);
    }
}
