//! Which addresses a destination may be reached at. Nothing here touches the network.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use touba_policies::{Destination, Host, HostPattern};

use crate::denial::Denial;

/// What `localhost` means.
pub(crate) const LOOPBACK: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

/// The IPv4 ranges that are not public, each as its start and the length of its prefix.
const NOT_PUBLIC: [([u8; 4], u32); 14] = [
    ([0, 0, 0, 0], 8),        // this host
    ([10, 0, 0, 0], 8),       // private
    ([100, 64, 0, 0], 10),    // a carrier's or an overlay's
    ([127, 0, 0, 0], 8),      // loopback
    ([168, 63, 129, 16], 32), // Azure's host agent
    ([169, 254, 0, 0], 16),   // link-local, with most clouds' metadata
    ([172, 16, 0, 0], 12),    // private
    ([192, 0, 0, 0], 24),     // protocols
    ([192, 0, 2, 0], 24),     // examples
    ([192, 168, 0, 0], 16),   // private
    ([198, 18, 0, 0], 15),    // benchmarks
    ([198, 51, 100, 0], 24),  // examples
    ([203, 0, 113, 0], 24),   // examples
    ([224, 0, 0, 0], 3),      // multicast, reserved and broadcast
];

pub(crate) fn is_public(address: IpAddr) -> bool {
    let embedded = |high: u16, low: u16| is_public(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into());
    match address {
        IpAddr::V4(address) => !NOT_PUBLIC
            .iter()
            .any(|(start, length)| (address.to_bits() ^ u32::from_be_bytes(*start)) >> (32 - length) == 0),
        IpAddr::V6(address) => match address.segments() {
            // NAT64 and 6to4 lead to an IPv4 address.
            [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => embedded(high, low),
            // Teredo and other protocols, and examples.
            [0x2001, ..0x200 | 0xdb8, ..] | [0x3fff, ..0x1000, ..] => false,
            [first, ..] => (0x2000..0x4000).contains(&first),
        },
    }
}

/// Says whether any of the patterns matches a destination.
pub(crate) fn is_listed(hosts: &[HostPattern], destination: &Destination) -> bool {
    hosts.iter().any(|pattern| pattern.matches(destination))
}

/// Gives the addresses at which a destination may be connected to. It asks the resolver at most once, and only about a
/// listed name.
pub(crate) async fn allowed<R: Future<Output = io::Result<Vec<IpAddr>>>>(
    hosts: &[HostPattern],
    destination: &Destination,
    resolve: impl FnOnce(String) -> R,
) -> Result<Vec<IpAddr>, Denial> {
    if !is_listed(hosts, destination) {
        return Err(Denial::Unlisted);
    }
    let found = match &destination.host {
        Host::Address(address) => return Ok(vec![*address]),
        // Whoever lists such a name means this machine.
        host if host.is_loopback() => return Ok(LOOPBACK.into()),
        Host::Name(name) => resolve(name.clone()).await?,
    };
    let is_allowed = |address: &IpAddr| {
        is_public(*address) || is_listed(hosts, &Destination { host: Host::Address(*address), port: destination.port })
    };
    let (allowed, refused): (Vec<_>, Vec<_>) = found.iter().map(IpAddr::to_canonical).partition(is_allowed);
    if !allowed.is_empty() {
        return Ok(allowed);
    }
    match refused.first() {
        Some(address) => Err(Denial::Private(*address)),
        None => Err(Denial::Failed("its name has no address".into())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Without `answer`, the resolver must not be asked.
    fn decide(listed: &[&str], host: &str, answer: Option<&[&str]>) -> Result<Vec<String>, Denial> {
        let hosts: Vec<_> = listed.iter().map(|text| HostPattern::parse(text).unwrap()).collect();
        let destination = Destination { host: Host::parse(host).unwrap(), port: 443 };
        let resolve = |_| async { Ok(answer.expect("no look-up").iter().map(|text| text.parse().unwrap()).collect()) };
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        Ok(runtime.block_on(allowed(&hosts, &destination, resolve))?.iter().map(IpAddr::to_string).collect())
    }

    #[test]
    fn an_unlisted_host_is_refused_before_any_look_up() {
        for (listed, host) in [
            (&[][..], "api.example"),
            (&["*.api.example"], "evilapi.example"),
            (&["api.example:22"], "api.example"),
            (&["localhost"], "127.0.0.1"),
        ] {
            assert_eq!(decide(listed, host, None), Err(Denial::Unlisted));
        }
    }

    #[test]
    fn a_name_leads_to_an_address_that_is_not_public_only_if_that_is_listed_too() {
        for address in [
            "0.0.0.0",
            "10.1.2.3",
            "100.100.100.200",
            "127.0.0.2",
            "169.254.169.254",
            "172.31.255.255",
            "192.168.0.1",
            "224.0.0.1",
            "255.255.255.255",
            "::",
            "::1",
            "::ffff:10.0.0.1",
            "::a00:1",
            "64:ff9b::a9fe:a9fe",
            "2002:7f00:1::",
            "2001::1",
            "fd00:ec2::254",
            "fe80::1",
            "ff02::1",
        ] {
            assert!(
                matches!(decide(&["api.example"], "api.example", Some(&[address])), Err(Denial::Private(_))),
                "{address}"
            );
            assert_eq!(decide(&["api.example", address], "api.example", Some(&[address])).unwrap().len(), 1);
            assert_eq!(decide(&[address], address, None).unwrap().len(), 1);
        }
        assert!(decide(&["api.example", "10.0.0.1:22"], "api.example", Some(&["10.0.0.1"])).is_err());
    }

    #[test]
    fn of_a_mixed_answer_only_the_public_addresses_remain() {
        let public = ["172.32.0.1", "100.128.0.1", "2600::1", "64:ff9b::101:101"];
        let answer = [&["127.0.0.1"][..], &public, &["10.0.0.1"]].concat();
        assert_eq!(decide(&["*.example"], "api.example", Some(&answer)).unwrap(), public);
    }
}
