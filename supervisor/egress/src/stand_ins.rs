//! The addresses that stand for names inside a sandbox. They lead nowhere, and say nothing of the real ones.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use touba_policies::{Host, HostPattern};

/// They begin after this, in a range that is kept for benchmarks and that no public host has.
const BASE: Ipv4Addr = Ipv4Addr::new(198, 19, 0, 0);
const MAX_NAMES: usize = 65_000;

#[derive(Clone, Default)]
pub struct StandIns {
    addresses: HashMap<Arc<str>, Ipv4Addr>,
    names: HashMap<Ipv4Addr, Arc<str>>,
    /// How many addresses have been given out or passed over.
    count: u32,
}

impl StandIns {
    /// Gives a name's address, which is none that `hosts` lists. Gives `None` once there are too many names.
    pub(crate) fn address_of(&mut self, name: &str, hosts: &[HostPattern]) -> Option<Ipv4Addr> {
        while !self.addresses.contains_key(name) && (self.count as usize) < MAX_NAMES {
            self.count += 1;
            let address = Ipv4Addr::from_bits(BASE.to_bits() + self.count);
            if !hosts.iter().any(|pattern| pattern.has_host(&Host::Address(address.into()))) {
                let name = Arc::<str>::from(name);
                self.addresses.insert(name.clone(), address);
                self.names.insert(address, name);
            }
        }
        self.addresses.get(name).copied()
    }

    pub(crate) fn host_at(&self, address: IpAddr) -> Host {
        match address {
            IpAddr::V4(address) if let Some(name) = self.names.get(&address) => Host::Name(name.to_string()),
            _ => Host::Address(address),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_name_keeps_an_address_of_its_own_that_is_not_listed_until_they_run_out() {
        let (mut stand_ins, hosts) = (StandIns::default(), [HostPattern::parse("198.19.0.1:22").unwrap()]);
        let first = stand_ins.address_of("a", &hosts).unwrap();
        assert_eq!(first.to_string(), "198.19.0.2");
        let given = (0..MAX_NAMES).filter_map(|number| stand_ins.address_of(&format!("n{number}"), &hosts)).count();
        assert_eq!((given, stand_ins.address_of("a", &hosts)), (MAX_NAMES - 2, Some(first)));
        assert_eq!(stand_ins.host_at(first.into()), Host::Name("a".into()));
    }
}
