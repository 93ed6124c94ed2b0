//! What a sandbox's network rules mean. Whether an address is public is [`crate::address`]'s business.

use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;
use stint_wire::network::Rules;

use crate::Refusal;

/// In each of `allow`, `deny` and `connect`.
pub const MAX_ENTRIES: usize = 1000;
pub const MAX_NAME_BYTES: usize = 253;
const MAX_LABEL_BYTES: usize = 63;

/// Telnet, mail, Windows RPC, NetBIOS, SMB and IRC: closed whatever the rules say.
pub const FORBIDDEN_PORTS: [u16; 20] = [
    23, 25, 135, 137, 138, 139, 194, 445, 465, 587, 6660, 6661, 6662, 6663, 6664, 6665, 6666, 6667, 6668,
    6697,
];

/// A host name in lower case, without a final dot, that cannot be mistaken for an address.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Name(String);

impl Name {
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.strip_suffix('.').unwrap_or(text);
        let is_label = |label: &str| {
            (1..=MAX_LABEL_BYTES).contains(&label.len())
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_'))
        };
        if text.len() > MAX_NAME_BYTES || !text.split('.').all(is_label) {
            return None;
        }
        // Resolvers and proxies read `127.1` and `0x7f000001` as addresses.
        let text = text.to_ascii_lowercase();
        let last = text.rsplit('.').next()?;
        let is_number = match last.strip_prefix("0x") {
            Some(digits) => digits.bytes().all(|byte| byte.is_ascii_hexdigit()),
            None => last.bytes().all(|byte| byte.is_ascii_digit()),
        };
        (!is_number).then_some(Self(text))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    fn is_below(&self, domain: &Self) -> bool {
        self.0.strip_suffix(&domain.0).is_some_and(|rest| rest.ends_with('.'))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

/// One entry of `allow` or `deny`, or one of a secret's hosts.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Pattern {
    Exact(Name),
    /// `*.domain`: the names below it at any depth, but not the domain itself.
    Below(Name),
    Range(IpNet),
}

impl Pattern {
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        if let Some(domain) = text.strip_prefix("*.") {
            Name::parse(domain).map(Self::Below)
        } else if let Ok(address) = text.parse::<IpAddr>() {
            Some(Self::Range(address.to_canonical().into()))
        } else if let Ok(range) = text.parse::<IpNet>() {
            Some(Self::Range(range.trunc()))
        } else {
            Name::parse(text).map(Self::Exact)
        }
    }

    /// `0.0.0.0/0` matches every name too, since every name leads into it.
    pub fn matches_name(&self, name: &Name) -> bool {
        match self {
            Self::Exact(exact) => exact == name,
            Self::Below(domain) => name.is_below(domain),
            Self::Range(_) => self.is_everything(),
        }
    }

    fn is_everything(&self) -> bool {
        matches!(self, Self::Range(IpNet::V4(range)) if range.prefix_len() == 0)
    }

    fn matches(&self, destination: &Destination) -> bool {
        let holds =
            |address: IpAddr| matches!(self, Self::Range(range) if range.contains(&address.to_canonical()));
        destination.name.is_some_and(|name| self.matches_name(name)) || destination.address.is_some_and(holds)
    }

    /// Whether this matches all that `other` matches.
    pub fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Range(outer), Self::Range(inner)) => outer.contains(inner),
            (_, Self::Range(_)) | (Self::Exact(_), Self::Below(_)) => false,
            (_, Self::Exact(name)) => self.matches_name(name),
            (_, Self::Below(domain)) => self == other || self.matches_name(domain),
        }
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exact(name) => write!(formatter, "{name}"),
            Self::Below(domain) => write!(formatter, "*.{domain}"),
            Self::Range(range) if range.prefix_len() == range.max_prefix_len() => {
                write!(formatter, "{}", range.addr())
            }
            Self::Range(range) => write!(formatter, "{range}"),
        }
    }
}

/// One entry of `connect`: a single host and a single port.
#[derive(Debug, Clone, PartialEq, Eq)]
struct Endpoint {
    host: Pattern,
    port: u16,
}

impl Endpoint {
    fn parse(text: &str) -> Option<Self> {
        let (host, port) = text.trim().rsplit_once(':')?;
        let host = match host.strip_prefix('[') {
            Some(bracketed) => bracketed.strip_suffix(']')?,
            None if host.contains(':') => return None,
            None => host,
        };
        let port = port.parse().ok().filter(|&port| port != 0)?;
        Some(Self { host: Pattern::parse(host).filter(|_| !host.contains(['*', '/']))?, port })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            Pattern::Range(IpNet::V6(_)) => write!(formatter, "[{}]:{}", self.host, self.port),
            host => write!(formatter, "{host}:{}", self.port),
        }
    }
}

/// Where a connection leads. It has a name only if the gateway itself resolves that name for it.
#[derive(Debug, Clone, Copy)]
pub struct Destination<'a> {
    pub name: Option<&'a Name>,
    pub address: Option<IpAddr>,
    pub port: u16,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Denial {
    ForbiddenPort,
    InternetOff,
    Denied,
    NotAllowed,
}

/// [`Rules`], checked and ready to match. The default is closed.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct RuleSet {
    internet: bool,
    allow: Vec<Pattern>,
    deny: Vec<Pattern>,
    connect: Vec<Endpoint>,
}

impl RuleSet {
    /// `internet: false` with an allow-list means that list only.
    pub fn parse(rules: &Rules) -> Result<Self, Refusal> {
        const PATTERN: &str = "a host name, *.domain, an IP address or a CIDR range";
        let allow = parse_list("allow", &rules.allow, Pattern::parse, PATTERN)?;
        let deny = parse_list("deny", &rules.deny, Pattern::parse, PATTERN)?;
        let connect =
            parse_list("connect", &rules.connect, Endpoint::parse, "one host and port, as host:port")?;
        if let Some(closed) = connect.iter().find(|endpoint| FORBIDDEN_PORTS.contains(&endpoint.port)) {
            return Err(Refusal::invalid("connect", format!("names {closed}, whose port is always closed"))
                .hint("Mail, telnet, Windows sharing and IRC ports cannot be opened; use the service's HTTPS API."));
        }
        Ok(Self { internet: rules.internet || !allow.is_empty(), allow, deny, connect })
    }

    /// The form to store and to show: canonical entries, each once.
    pub fn to_rules(&self) -> Rules {
        fn texts(entries: &[impl ToString]) -> Vec<String> {
            entries.iter().map(ToString::to_string).collect()
        }
        let (allow, deny, connect) = (texts(&self.allow), texts(&self.deny), texts(&self.connect));
        Rules { internet: self.internet, allow, deny, connect }
    }

    pub fn admits(&self, destination: &Destination) -> Result<(), Denial> {
        if FORBIDDEN_PORTS.contains(&destination.port) {
            return Err(Denial::ForbiddenPort);
        }
        self.decide(|pattern| pattern.matches(destination), Some(destination.port))
    }

    /// A look-up carries data out in the name, so a range in `allow` admits none.
    pub fn admits_look_up(&self, name: &Name) -> Result<(), Denial> {
        self.decide(|pattern| pattern.matches_name(name), None)
    }

    fn decide(&self, matches: impl Fn(&Pattern) -> bool, port: Option<u16>) -> Result<(), Denial> {
        let connects = |entry: &Endpoint| port.is_none_or(|port| port == entry.port) && matches(&entry.host);
        if !self.internet {
            Err(Denial::InternetOff)
        } else if self.deny.iter().any(&matches) {
            Err(Denial::Denied)
        } else if self.allow.is_empty()
            || self.allow.iter().any(&matches)
            || self.connect.iter().any(connects)
        {
            Ok(())
        } else {
            Err(Denial::NotAllowed)
        }
    }

    /// Whether `ceiling` admits every name and every address that these rules admit.
    ///
    /// Names are compared with names and ranges with ranges. Where an allowed name leads is known only at
    /// connect, so the gateway must be given the ceiling too.
    pub fn is_within(&self, ceiling: &Self) -> bool {
        let denies = |pattern: &Pattern| self.deny.iter().any(|denied| denied.covers(pattern));
        let fits = |opened: &Pattern, port: Option<u16>| {
            let connects = |entry: &Endpoint| Some(entry.port) == port && entry.host.covers(opened);
            let allowed = ceiling.allow.is_empty()
                || ceiling.allow.iter().any(|allowed| allowed.covers(opened))
                || ceiling.connect.iter().any(connects);
            // Two patterns are either nested or apart.
            let reopens =
                |denied: &Pattern| (denied.covers(opened) || opened.covers(denied)) && !denies(denied);
            denies(opened) || (ceiling.internet && allowed && !ceiling.deny.iter().any(reopens))
        };
        if !self.internet {
            true
        } else if self.allow.is_empty() {
            ceiling.internet && ceiling.allow.is_empty() && ceiling.deny.iter().all(denies)
        } else {
            self.allow.iter().all(|pattern| fits(pattern, None))
                && self.connect.iter().all(|entry| fits(&entry.host, Some(entry.port)))
        }
    }
}

fn parse_list<T: PartialEq>(
    field: &str,
    entries: &[String],
    parse: impl Fn(&str) -> Option<T>,
    expected: &str,
) -> Result<Vec<T>, Refusal> {
    if entries.len() > MAX_ENTRIES {
        return Err(Refusal::invalid(
            field,
            format!("has {} entries; the most is {MAX_ENTRIES}", entries.len()),
        )
        .hint("Merge entries into *.domain or CIDR ranges."));
    }
    let mut parsed = Vec::with_capacity(entries.len());
    for (index, text) in entries.iter().enumerate() {
        let entry = parse(text).ok_or_else(|| {
            let shown: String = text.chars().take(80).collect();
            Refusal::invalid(&format!("{field}.{index}"), format!("is {shown:?}, which is not {expected}"))
                .hint("Leave out any scheme and path, give a port only in connect, and write other scripts as xn-- names.")
        })?;
        if !parsed.contains(&entry) {
            parsed.push(entry);
        }
    }
    Ok(parsed)
}

#[cfg(test)]
mod tests;
