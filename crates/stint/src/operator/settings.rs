//! The server's settings: flags over `STINT_` variables over one TOML file.

pub mod cluster;
mod gateway;
mod mcp;
pub mod notify;
mod previews;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::builder::BoolishValueParser;
use serde::{Deserialize, Serialize};
use stint_control::Config;
use stint_core::boundary::Boundary;
use stint_core::funding::DEFAULT_LONGEST_WINDOW;
use stint_core::money::Dollars;
use stint_core::price::RateCard;
use stint_core::settings::{MAX_SECONDS, within};
use stint_core::time::seconds;
use stint_core::traffic::DEFAULT_DAILY_CAP_MIB;
use stint_wire::host::{Acceleration, Capacity};

const FORMAT_VERSION: u32 = 1;
const MAX_FILE_BYTES: u64 = 1 << 20;

/// Which data directory a command acts on.
#[derive(Default, clap::Args)]
pub struct Location {
    /// Where state and disks are kept [default: /var/lib/stint]
    #[arg(long, env = "STINT_DATA_DIR", value_name = "DIR", global = true)]
    data_dir: Option<PathBuf>,
    /// A TOML file of settings, whose keys are the flags of `stint serve`
    #[arg(long, env = "STINT_CONFIG", value_name = "FILE", global = true)]
    config: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    Text,
    Json,
}

/// A field here is a flag, a variable and a key of the file.
#[derive(Default, clap::Args, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Settings {
    /// The address to serve on; port 0 picks a free one [default: 127.0.0.1:7420]
    #[arg(long, env = "STINT_LISTEN", value_name = "HOST:PORT")]
    listen: Option<String>,
    /// A PEM certificate chain, to serve HTTPS
    #[arg(long, env = "STINT_TLS_CERT", value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// The certificate's PEM private key
    #[arg(long, env = "STINT_TLS_KEY", value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// The wildcard domain whose subdomains are previews [default: localhost]
    #[arg(long, env = "STINT_PREVIEW_DOMAIN", value_name = "DOMAIN")]
    preview_domain: Option<String>,
    /// The scheme of previews' links, behind a proxy [default: the listener's]
    #[arg(long, env = "STINT_PREVIEW_SCHEME", value_name = "SCHEME")]
    preview_scheme: Option<previews::Scheme>,
    /// The port of previews' links [default: that of preview-scheme, or else the listener's]
    #[arg(long, env = "STINT_PREVIEW_PORT", value_name = "PORT")]
    preview_port: Option<std::num::NonZeroU16>,
    /// The boundary of a sandbox that names none: container, gvisor or microvm [default: container]
    #[arg(long, env = "STINT_BOUNDARY", value_name = "NAME")]
    boundary: Option<Boundary>,
    /// Run microVMs on KVM if a trial boot works; false never opens /dev/kvm [default: true]
    #[arg(long, env = "STINT_KVM", value_name = "BOOL", value_parser = BoolishValueParser::new())]
    kvm: Option<bool>,
    /// Emulate microVMs where there is no KVM, which is slow and no security boundary [default: false]
    #[arg(long, env = "STINT_ALLOW_EMULATION", value_name = "BOOL", value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, default_missing_value = "true")]
    allow_emulation: Option<bool>,
    /// Built images and helper programs, shared by data directories [default: /var/cache/stint]
    #[arg(long, env = "STINT_CACHE_DIR", value_name = "DIR")]
    cache_dir: Option<PathBuf>,
    /// The form of the log on standard error [default: text]
    #[arg(long, env = "STINT_LOG_FORMAT", value_name = "FORMAT")]
    pub log_format: Option<LogFormat>,
    /// The memory that all sandboxes together may use [default: most of the machine's]
    #[arg(long, env = "STINT_TOTAL_MEMORY_MIB", value_name = "MIB")]
    total_memory_mib: Option<u64>,
    /// The disk that all sandboxes together may use [default: most of what is free]
    #[arg(long, env = "STINT_TOTAL_DISK_MIB", value_name = "MIB")]
    total_disk_mib: Option<u64>,
    /// Processes and threads in one sandbox [default: 2048]
    #[arg(long, env = "STINT_TASKS_PER_SANDBOX", value_name = "COUNT")]
    tasks_per_sandbox: Option<u32>,
    /// Admit sandboxes by what is really free, not by the sum of their sizes [default: true]
    #[arg(long, env = "STINT_OVERCOMMIT", value_name = "BOOL", value_parser = BoolishValueParser::new())]
    overcommit: Option<bool>,
    /// Sandboxes running at once, per account [default: 100]
    #[arg(long, env = "STINT_MAX_RUNNING", value_name = "COUNT")]
    max_running: Option<u32>,
    /// Sandboxes in any state, snapshots, volumes and images together, per account [default: 1000]
    #[arg(long, env = "STINT_MAX_KEPT", value_name = "COUNT")]
    max_kept: Option<u32>,
    /// The shortest idle time and time limit [default: 60]
    #[arg(long, env = "STINT_MIN_SECONDS", value_name = "SECONDS")]
    min_seconds: Option<u32>,
    /// How long a sandbox stays paused before its memory goes to disk; 0 is never [default: 60]
    #[arg(long, env = "STINT_SAVE_AFTER_SECONDS", value_name = "SECONDS")]
    save_after_seconds: Option<u32>,
    /// The most running time that is paid for ahead, and so how long sandboxes outlast a dead server [default: 300]
    #[arg(long, env = "STINT_LONGEST_WINDOW_SECONDS", value_name = "SECONDS")]
    longest_window_seconds: Option<u32>,
    /// Creates by one key in a minute that raise a `key.burst` event [default: 60]
    #[arg(long, env = "STINT_BURST_CREATES", value_name = "COUNT")]
    burst_creates: Option<u32>,
    /// The prices of new sandboxes: active, allocated, or a card from the file [default: active]
    #[arg(long, env = "STINT_RATE_CARD", value_name = "NAME")]
    rate_card: Option<String>,
    /// Addresses or ranges, with commas, that may be reached although they are not public
    #[arg(long, env = "STINT_NETWORK_REACHABLE", value_name = "RANGES")]
    network_reachable: Option<String>,
    /// The resolver that the gateway asks [default: the machine's]
    #[arg(long, env = "STINT_NETWORK_DNS", value_name = "IP:PORT")]
    network_dns: Option<String>,
    /// An HTTP proxy through which the gateway reaches the internet
    #[arg(long, env = "STINT_NETWORK_PROXY", value_name = "URL", hide_env_values = true)]
    network_proxy: Option<String>,
    /// One sandbox's traffic in 24 hours, both ways together [default: 512000]
    #[arg(long, env = "STINT_DAILY_TRAFFIC_MIB", value_name = "MIB")]
    daily_traffic_mib: Option<u32>,
    /// Where an image reference without a host is pulled from; NAMESPACE goes before names without a slash
    #[arg(long, env = "STINT_DEFAULT_REGISTRY", value_name = "HOST[/NAMESPACE]")]
    pub default_registry: Option<String>,
    /// The mail server for warnings of low credit, such as smtps://USER:PASSWORD@example.com
    #[arg(long, env = "STINT_SMTP_URL", value_name = "URL", hide_env_values = true)]
    smtp_url: Option<String>,
    /// The sender of those warnings
    #[arg(long, env = "STINT_SMTP_FROM", value_name = "ADDRESS")]
    smtp_from: Option<String>,
    /// Their recipients, with commas
    #[arg(long, env = "STINT_NOTIFY_EMAIL", value_name = "ADDRESSES")]
    notify_email: Option<String>,
    /// Divides the gaps between attempts at a webhook or an email, for tests [default: 1]
    #[arg(long, env = "STINT_NOTIFY_RETRY_SPEEDUP", value_name = "FACTOR")]
    notify_retry_speedup: Option<u32>,
    /// The image of the sandboxes that /mcp makes, such as desktop [default: base]
    #[arg(long, env = "STINT_MCP_IMAGE", value_name = "NAME[:TAG]")]
    mcp_image: Option<String>,
    /// Their CPUs [default: 2]
    #[arg(long, env = "STINT_MCP_VCPU", value_name = "COUNT")]
    mcp_vcpu: Option<u32>,
    /// Their memory [default: 4096]
    #[arg(long, env = "STINT_MCP_MEMORY_MIB", value_name = "MIB")]
    mcp_memory_mib: Option<u32>,
    /// Their disk [default: 4096]
    #[arg(long, env = "STINT_MCP_DISK_MIB", value_name = "MIB")]
    mcp_disk_mib: Option<u32>,
    /// How long they run without a call before they pause [default: 300]
    #[arg(long, env = "STINT_MCP_IDLE_SECONDS", value_name = "SECONDS")]
    mcp_idle_seconds: Option<u32>,
    /// How long they stay paused before they are discarded [default: 1]
    #[arg(long, env = "STINT_MCP_KEEP_DAYS", value_name = "DAYS")]
    mcp_keep_days: Option<u32>,
    /// The most output that one call to /mcp shows a model [default: 24]
    #[arg(long, env = "STINT_MCP_OUTPUT_KIB", value_name = "KIB")]
    mcp_output_kib: Option<u32>,
    /// The values of the Origin header, with commas, that /mcp accepts [default: none]
    #[arg(long, env = "STINT_MCP_ORIGINS", value_name = "ORIGINS")]
    mcp_origins: Option<String>,
    /// Joins the cluster whose PostgreSQL this is: postgres://USER:PASSWORD@HOST/DATABASE
    #[arg(long, env = "STINT_DATABASE_URL", value_name = "URL", hide_env_values = true)]
    database_url: Option<String>,
    /// The cluster's s3://BUCKET/PREFIX, with credentials in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY
    #[arg(long, env = "STINT_OBJECT_STORE_URL", value_name = "URL")]
    object_store_url: Option<String>,
    /// The address of an object store other than AWS's
    #[arg(long, env = "STINT_OBJECT_STORE_ENDPOINT", value_name = "URL")]
    object_store_endpoint: Option<String>,
    /// The cluster's key: a copy of any host's secret.key
    #[arg(long, env = "STINT_SECRET_KEY_FILE", value_name = "FILE")]
    secret_key_file: Option<PathBuf>,
    /// The address to serve other hosts on [default: 0.0.0.0:7421]
    #[arg(long, env = "STINT_CLUSTER_LISTEN", value_name = "HOST:PORT")]
    cluster_listen: Option<String>,
    /// Where other hosts reach this one [default: its address towards the database]
    #[arg(long, env = "STINT_CLUSTER_ADDRESS", value_name = "HOST:PORT")]
    cluster_address: Option<String>,
    /// This host's name in the cluster [default: the machine's]
    #[arg(long, env = "STINT_HOST_NAME", value_name = "NAME")]
    host_name: Option<String>,
    /// How long a host may be silent before what only it has is reported as lost [default: 600]
    #[arg(long, env = "STINT_HOST_LOST_SECONDS", value_name = "SECONDS")]
    host_lost_seconds: Option<u32>,

    #[arg(skip)]
    #[serde(default)]
    rate_cards: BTreeMap<String, Rates>,
    #[arg(skip)]
    version: Option<u32>,
    /// Its flag is in [`Location`].
    #[arg(skip)]
    #[serde(rename = "data-dir")]
    directory: Option<PathBuf>,
}

/// The meters of [`RateCard`], in dollars.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Rates {
    cpu_used: Dollars,
    cpu_reserved: Dollars,
    memory: Dollars,
    disk_stored: Dollars,
    disk_reserved: Dollars,
    traffic_out: Dollars,
    traffic_allowance_gib: u32,
}

impl Location {
    /// The settings, for a command that has no flags for the others.
    pub fn settings(self) -> Result<Settings> {
        Settings::default().over_file(self)
    }
}

impl Settings {
    /// Fills in, from the file, what flags and variables left open.
    pub fn over_file(mut self, location: Location) -> Result<Self> {
        self.directory = location.data_dir;
        let Some(path) = location.config else { return Ok(self) };
        let file =
            Self::read(&path).with_context(|| format!("cannot use the settings in {}", path.display()))?;
        self.over(file)
    }

    fn over(self, file: Self) -> Result<Self> {
        let mut merged = toml::Table::try_from(&file)?;
        merged.extend(toml::Table::try_from(self)?);
        Ok(Self { rate_cards: file.rate_cards, ..merged.try_into()? })
    }

    fn read(path: &Path) -> Result<Self> {
        let mut text = String::new();
        File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_string(&mut text)?;
        ensure!(text.len() as u64 <= MAX_FILE_BYTES, "the file is larger than 1 MiB");
        let mut settings = Self::parse(&text).map_err(hide_passwords)?;
        let paths = [
            &mut settings.directory,
            &mut settings.cache_dir,
            &mut settings.tls_cert,
            &mut settings.tls_key,
            &mut settings.secret_key_file,
        ];
        for relative in paths.into_iter().flatten() {
            *relative = path.parent().unwrap_or(path).join(&relative);
        }
        Ok(settings)
    }

    fn parse(text: &str) -> Result<Self> {
        let mut unknown = Vec::new();
        let toml = toml::Deserializer::parse(text.strip_prefix('\u{feff}').unwrap_or(text))?;
        let settings: Self = serde_ignored::deserialize(toml, |key| unknown.push(key.to_string()))?;
        if let Some(version) = settings.version.filter(|version| *version != FORMAT_VERSION) {
            bail!("it has version {version}, and this Stint reads version {FORMAT_VERSION}");
        }
        ensure!(
            unknown.is_empty(),
            "unknown keys: {}. `stint serve --help` lists the settings",
            unknown.join(", ")
        );
        Ok(settings)
    }

    /// For a command that has a flag for this one setting.
    pub fn with_database(self, url: Option<String>) -> Self {
        Self { database_url: url.or(self.database_url), ..self }
    }

    pub fn data_dir(&self) -> &Path {
        self.directory.as_deref().unwrap_or(Path::new("/var/lib/stint"))
    }

    pub fn cache_dir(&self) -> &Path {
        self.cache_dir.as_deref().unwrap_or(Path::new(stint_host::DEFAULT_CACHE_DIR))
    }

    pub fn address(&self) -> Result<SocketAddr> {
        let listen = self.listen.as_deref().unwrap_or("127.0.0.1:7420");
        let address =
            listen.to_socket_addrs().ok().and_then(|addresses| addresses.min_by_key(SocketAddr::is_ipv6));
        address.with_context(|| format!("listen must be HOST:PORT, such as 127.0.0.1:7420, not {listen:?}"))
    }

    pub fn tls(&self) -> Result<Option<stint_api::Tls>> {
        match (&self.tls_cert, &self.tls_key) {
            (Some(certificate), Some(key)) => Ok(Some(stint_api::Tls::load(certificate, key)?)),
            (None, None) => Ok(None),
            _ => bail!("tls-cert and tls-key go together; give both or neither"),
        }
    }

    pub fn capacity(&self) -> Result<Capacity> {
        let total = |name, mib: Option<u64>| mib.map(|mib| within(name, mib, 128..=1 << 32)).transpose();
        let tasks = self.tasks_per_sandbox.map(|tasks| within("tasks-per-sandbox", tasks, 16..=1 << 22));
        Ok(Capacity {
            total_memory_mib: total("total-memory-mib", self.total_memory_mib)?,
            total_disk_mib: total("total-disk-mib", self.total_disk_mib)?,
            tasks_per_sandbox: tasks.transpose()?,
            no_overcommit: self.overcommit == Some(false),
            gateway: self.gateway()?,
        })
    }

    /// The image is left for the caller to fill in.
    pub fn control(&self) -> Result<Config> {
        let count = |name, given: Option<u32>, default| within(name, given.unwrap_or(default), 1..=1_000_000);
        let window = self
            .longest_window_seconds
            .map(|length| within("longest-window-seconds", length, 2..=MAX_SECONDS));
        Ok(Config {
            image: String::new(),
            boundary: self.boundary.unwrap_or_default(),
            acceleration: Acceleration::from_settings(self.kvm, self.allow_emulation),
            rates: self.rates()?,
            min_seconds: within("min-seconds", self.min_seconds.unwrap_or(60), 1..=MAX_SECONDS)?,
            max_running: count("max-running", self.max_running, 100)?,
            max_kept: count("max-kept", self.max_kept, 1_000)?,
            longest_window: window.transpose()?.map_or(DEFAULT_LONGEST_WINDOW, seconds),
            save_after_seconds: self.save_after_seconds.unwrap_or(60),
            burst_creates: count("burst-creates", self.burst_creates, 60)?,
            daily_traffic_mib: self.daily_traffic_mib.unwrap_or(DEFAULT_DAILY_CAP_MIB),
        })
    }

    fn rates(&self) -> Result<RateCard> {
        if let Some(name) = self.rate_cards.keys().find(|name| RateCard::built_in(name).is_some()) {
            bail!("the rate card {name:?} is built in; give yours another name");
        }
        let name = self.rate_card.as_deref().unwrap_or("active");
        let own = self.rate_cards.get(name).map(|rates| RateCard {
            name: name.to_owned(),
            cpu_used: rates.cpu_used.0,
            cpu_reserved: rates.cpu_reserved.0,
            memory: rates.memory.0,
            disk_stored: rates.disk_stored.0,
            disk_reserved: rates.disk_reserved.0,
            traffic_out: rates.traffic_out.0,
            traffic_allowance_gib: rates.traffic_allowance_gib,
        });
        own.or_else(|| RateCard::built_in(name)).with_context(|| {
            format!("there is no rate card {name:?}; use active, allocated, or a [rate-cards.NAME] table of the file")
        })
    }
}

/// TOML's errors quote the line, and these may hold a password.
fn hide_passwords(error: anyhow::Error) -> anyhow::Error {
    let Some(toml) = error.downcast_ref::<toml::de::Error>() else { return error };
    let subjects = [("smtp", "SMTP"), ("postgres", "the database"), ("proxy", "the proxy")];
    match subjects.into_iter().find(|(word, _)| toml.to_string().contains(word)) {
        Some((_, subject)) => anyhow::anyhow!("a line about {subject} is not valid: {}", toml.message()),
        None => error,
    }
}

#[cfg(test)]
mod tests {
    use stint_core::Micros;

    use super::*;

    #[test]
    fn flags_win_and_the_file_fills_in_the_rest() {
        let file = "\u{feff}max-running = 5\r\nmax-kept = 6\r\n[rate-cards.own]\r\nmemory = 0.0075\r\n";
        let flags = Settings { max_kept: Some(7), rate_card: Some("own".to_owned()), ..Settings::default() };
        let config = flags.over(Settings::parse(file).unwrap()).unwrap().control().unwrap();
        assert_eq!((config.max_running, config.max_kept, config.min_seconds), (5, 7, 60));
        assert_eq!((config.rates.memory, config.rates.cpu_used), (Micros(7_500), Micros::ZERO));
    }

    #[test]
    fn a_bad_file_is_refused_by_name() {
        let refusal = |text| Settings::parse(text).and_then(|file| file.control()).unwrap_err().to_string();
        assert!(refusal("lisen = 1\n[rate-cards.own]\ngpu = 2").contains("lisen, rate-cards.own.gpu"));
        for (text, named) in [
            ("max-kept = 'many'", "max-kept"),
            ("max-kept = 0", "max-kept"),
            ("boundary = 'kata'", "container, gvisor or microvm"),
            ("rate-card = 'own'", "own"),
            ("[rate-cards.active]", "built in"),
            ("version = 2", "version 2"),
        ] {
            assert!(refusal(text).contains(named), "{text}");
        }
    }

    #[test]
    fn a_path_in_the_file_is_relative_to_the_file() {
        let directory = tempfile::tempdir().unwrap();
        let config = directory.path().join("stint.toml");
        std::fs::write(&config, "data-dir = 'data'\ncache-dir = '/cache'").unwrap();
        let settings = Location { data_dir: None, config: Some(config) }.settings().unwrap();
        assert_eq!(settings.data_dir(), directory.path().join("data"));
        assert_eq!(settings.cache_dir(), Path::new("/cache"));
    }
}
