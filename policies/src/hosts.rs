//! Host names, and the entries of `network_hosts`.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

/// A host's name or address. It is held in one spelling, so that two hosts are the same only if they are equal.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Host {
    Name(String),
    Address(IpAddr),
}

/// Where a connection is to go.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Destination {
    pub host: Host,
    pub port: u16,
}

/// An entry of `network_hosts`: `host`, `*.host` or `host:port`.
#[derive(Clone, Debug, PartialEq)]
pub struct HostPattern {
    host: Host,
    /// Whether it stands for the names beneath the host, and not for that itself.
    is_wild: bool,
    /// Without a port, it stands for 80 and 443.
    port: Option<u16>,
}

impl Host {
    /// Reads a host. It takes only what every resolver reads in the same way.
    pub fn parse(text: &str) -> Option<Self> {
        let address = match text.strip_prefix('[').and_then(|text| text.strip_suffix(']')) {
            Some(bracketed) => bracketed.parse().map(IpAddr::V6),
            None => text.parse(),
        };
        if let Ok(address) = address {
            return Some(Self::Address(address.to_canonical()));
        }
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        let is_label = |label: &str| {
            (1..=63).contains(&label.len())
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        // The C library takes `2130706433` and `0x7f.1` for addresses.
        let last = name.rsplit('.').next()?;
        let is_number = last.starts_with("0x") || last.bytes().all(|byte| byte.is_ascii_digit());
        if is_number || name.len() > 253 || !name.split('.').all(is_label) {
            return None;
        }
        Some(Self::Name(name))
    }

    /// Whether it is this machine, as `localhost` and the names beneath it are, whatever a resolver says.
    pub fn is_loopback(&self) -> bool {
        match self {
            Self::Name(name) => name == "localhost" || name.ends_with(".localhost"),
            Self::Address(address) => address.is_loopback(),
        }
    }
}

impl HostPattern {
    /// Reads an entry. Returns `None` if it is malformed.
    pub fn parse(text: &str) -> Option<Self> {
        let is_ipv6_alone = text.parse::<Ipv6Addr>().is_ok() || text.ends_with(']');
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !is_ipv6_alone => (host, Some(parse_port(port)?)),
            _ => (text, None),
        };
        let is_wild = host.starts_with("*.");
        let host = Host::parse(host.strip_prefix("*.").unwrap_or(host))?;
        if is_wild && matches!(host, Host::Address(_)) {
            return None;
        }
        Some(Self { host, is_wild, port })
    }

    /// Whether it allows a connection to this destination.
    pub fn matches(&self, destination: &Destination) -> bool {
        self.has_host(&destination.host) && self.has_port(destination.port)
    }

    /// Whether it matches every destination that `other` matches.
    pub fn covers(&self, other: &Self) -> bool {
        let has_the_same_hosts = self.host == other.host && self.is_wild == other.is_wild;
        let has_more_hosts = self.is_wild && self.has_host(&other.host);
        let has_its_ports = match other.port {
            Some(port) => self.has_port(port),
            None => self.port.is_none(),
        };
        (has_the_same_hosts || has_more_hosts) && has_its_ports
    }

    /// Whether it names this machine.
    pub fn is_loopback(&self) -> bool {
        self.host.is_loopback()
    }

    /// Gives a destination at this port that it matches, if there is any.
    pub fn example_at(&self, port: u16) -> Option<Destination> {
        let host = if self.is_wild { Host::Name(format!("any.{}", self.host)) } else { self.host.clone() };
        self.has_port(port).then_some(Destination { host, port })
    }

    /// Whether it allows a connection to this host at any port.
    pub fn has_host(&self, host: &Host) -> bool {
        match (&self.host, host) {
            (Host::Name(own), Host::Name(name)) if self.is_wild => {
                name.strip_suffix(own.as_str()).is_some_and(|rest| rest.ends_with('.'))
            }
            _ => self.host == *host,
        }
    }

    fn has_port(&self, port: u16) -> bool {
        match self.port {
            Some(own) => port == own,
            None => port == 80 || port == 443,
        }
    }
}

impl From<Destination> for HostPattern {
    fn from(Destination { host, port }: Destination) -> Self {
        Self { host, is_wild: false, port: Some(port) }
    }
}

/// Reads a port from 1 up, in digits alone. Rust's own reader also takes a sign.
pub(crate) fn parse_port(text: &str) -> Option<u16> {
    if !text.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    text.parse().ok().filter(|port| *port > 0)
}

impl fmt::Display for Host {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Name(name) => name.fmt(out),
            Self::Address(IpAddr::V4(address)) => address.fmt(out),
            Self::Address(IpAddr::V6(address)) => write!(out, "[{address}]"),
        }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}:{}", self.host, self.port)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_its_own_hosts_and_ports_and_nothing_that_looks_like_them() {
        for (pattern, host, port, expected) in [
            ("api.example", "API.Example.", 443, true),
            ("api.example", "api.example", 8080, false),
            ("api.example:8080", "api.example", 443, false),
            ("api.example", "evilapi.example", 80, false),
            ("api.example", "x.api.example", 80, false),
            ("*.api.example", "a.b.api.example", 80, true),
            ("*.api.example", "api.example", 80, false),
            ("*.api.example", "evilapi.example", 80, false),
            ("127.0.0.1:81", "[::ffff:7f00:1]", 81, true),
            ("::1", "[0::1]", 80, true),
            ("[::1]:81", "::1", 81, true),
        ] {
            let destination = Destination { host: Host::parse(host).unwrap(), port };
            assert_eq!(HostPattern::parse(pattern).unwrap().matches(&destination), expected, "{pattern} {host}");
        }
    }

    #[test]
    fn what_a_resolver_might_read_otherwise_is_no_host() {
        for text in [
            "",
            "a..b",
            "evil\0.api.example",
            "a\n",
            "a b",
            "é.example",
            "2130706433",
            "0x7f.1",
            "127.1",
            "010.0.0.1",
            "a/b",
            "a@b",
            "fe80::1%eth0",
            "*.a",
        ] {
            assert_eq!(Host::parse(text), None, "{text:?}");
        }
        for text in ["*", "*.", "a.*.b", "*.10.0.0.1", "a:0", "a:+1", "a:65536", "https://a", "a:", "10.0.0.0/8"] {
            assert_eq!(HostPattern::parse(text), None, "{text:?}");
        }
    }
}
