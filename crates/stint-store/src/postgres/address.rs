//! Where a PostgreSQL database is, and how to trust it.

use std::str::FromStr;
use std::time::Duration;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;

const CONNECT_TIME: Duration = Duration::from_secs(5);
/// A server that has vanished is given up after this long.
const SILENCE: Duration = Duration::from_secs(10);
const PROBE_GAP: Duration = Duration::from_secs(2);
const DEFAULT_PORT: u16 = 5432;

/// No message quotes the URL, which may hold a password.
#[derive(Debug, thiserror::Error)]
pub enum AddressError {
    #[error("it must have the form postgres://USER:PASSWORD@HOST:PORT/DATABASE ({0})")]
    Form(String),
    #[error("its sslmode must be `disable` or `verify-full`; `require` is taken as the latter")]
    Mode,
    #[error("cannot read a PEM certificate from its sslrootcert, {0}")]
    Roots(String),
}

#[derive(Clone)]
pub struct Address {
    pub(super) config: Config,
    pub(super) tls: MakeRustlsConnect,
}

impl Address {
    /// Absent for a Unix socket.
    pub fn endpoint(&self) -> Option<(String, u16)> {
        let Host::Tcp(host) = self.config.get_hosts().first()? else { return None };
        Some((host.clone(), self.config.get_ports().first().copied().unwrap_or(DEFAULT_PORT)))
    }

    pub fn is_encrypted(&self) -> bool {
        self.config.get_ssl_mode() == SslMode::Require
    }
}

impl FromStr for Address {
    type Err = AddressError;

    fn from_str(url: &str) -> Result<Self, AddressError> {
        let (base, query) = url.trim().split_once('?').unwrap_or((url.trim(), ""));
        if !["postgres://", "postgresql://"].iter().any(|scheme| base.starts_with(scheme)) {
            return Err(AddressError::Form("its scheme is another".to_owned()));
        }
        // The client library knows neither of these.
        let (mut mode, mut root_file, mut others) = (SslMode::Disable, None, Vec::new());
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            match pair.split_once('=') {
                Some(("sslmode", "disable")) => mode = SslMode::Disable,
                Some(("sslmode", "require" | "verify-full")) => mode = SslMode::Require,
                Some(("sslmode", _)) => return Err(AddressError::Mode),
                Some(("sslrootcert", path)) => root_file = Some(percent_encoding::percent_decode_str(path)),
                _ => others.push(pair),
            }
        }
        let mut config: Config = format!("{base}?{}", others.join("&"))
            .parse()
            .map_err(|error: tokio_postgres::Error| AddressError::Form(error.to_string()))?;
        if config.get_hosts().is_empty() {
            return Err(AddressError::Form("it names no host".to_owned()));
        }
        config
            .ssl_mode(mode)
            .application_name("stint")
            .connect_timeout(CONNECT_TIME)
            .tcp_user_timeout(SILENCE);
        config.keepalives(true).keepalives_idle(PROBE_GAP).keepalives_interval(PROBE_GAP);

        let mut roots = RootCertStore::empty();
        if let Some(path) = root_file.map(|path| path.decode_utf8_lossy().into_owned()) {
            let found = CertificateDer::pem_file_iter(&path).into_iter().flatten().flatten();
            if roots.add_parsable_certificates(found).0 == 0 {
                return Err(AddressError::Roots(path));
            }
            config.ssl_mode(SslMode::Require);
        } else if mode == SslMode::Require {
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        }
        #[allow(deprecated, reason = "ring is the provider that builds without CMake")]
        let provider = rustls::crypto::ring::default_provider();
        let tls = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .map_err(|error| AddressError::Form(error.to_string()))?;
        Ok(Self {
            config,
            tls: MakeRustlsConnect::new(tls.with_root_certificates(roots).with_no_client_auth()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn encryption_is_verified_or_off_and_no_error_shows_the_password() {
        let parse = |rest: &str| format!("postgres://stint:hunter2@db.example.com{rest}").parse::<Address>();
        assert_eq!(parse("/stint").unwrap().endpoint(), Some(("db.example.com".to_owned(), 5432)));
        assert!(!parse("/stint").unwrap().is_encrypted());
        assert!(parse(":6432/stint?sslmode=verify-full&options=-cx%3Dy").unwrap().is_encrypted());
        for bad in ["/stint?sslmode=prefer", ":port/stint", "/stint?sslrootcert=/absent", "/stint?colour=red"]
        {
            assert!(!parse(bad).err().unwrap().to_string().contains("hunter2"), "{bad}");
        }
        assert!("mysql://db.example.com/stint".parse::<Address>().is_err());
    }
}
