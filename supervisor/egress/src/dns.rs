//! The name server inside a sandbox (RFC 1035). It asks nobody, and gives only stand-in addresses.
//!
//! A query has one question, which is read here and repeated in the reply. A library would parse every kind of record
//! that a handler cared to send.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};
use touba_policies::{Destination, Host};

use crate::call::{Call, lock};
use crate::denial::Denial;

pub const PORT: u16 = 53;
const HEADER_BYTES: usize = 12;
const MAX_QUERY_BYTES: usize = 512;
const MAX_LABEL_BYTES: usize = 63;
/// The type and the class of a question for an IPv4 address, and of one for an IPv6 address.
const IPV4: [u8; 4] = [0, 1, 0, 1];
const IPV6: [u8; 4] = [0, 28, 0, 1];
const LIFETIME_SECONDS: u32 = 3600;

/// What a name stands for.
pub enum Found {
    Address(Ipv4Addr),
    Nothing,
    Failure,
}

/// Gives the reply to a query, or `None` if it is none. `find` is told whether the query is for an address.
pub fn reply(query: &[u8], find: impl FnOnce(&str, bool) -> Found) -> Option<Vec<u8>> {
    let (header, mut rest) = query.split_first_chunk::<HEADER_BYTES>()?;
    let [id_high, id_low, flags, _, 0, 1, ..] = *header else { return None };
    // These bits mark a reply, or another operation than a query.
    if flags & 0xf8 != 0 {
        return None;
    }
    let mut labels = Vec::new();
    while let length @ 1.. = usize::from(*rest.split_off_first()?) {
        labels.push(rest.split_off(..length).filter(|_| length <= MAX_LABEL_BYTES)?);
    }
    let kind = rest.split_off(..IPV4.len())?;
    let question = &query[HEADER_BYTES..query.len() - rest.len()];

    let has_a_dot_in_a_label = labels.iter().any(|label| label.contains(&b'.'));
    let found = match str::from_utf8(&labels.join(&b'.')).ok().and_then(Host::parse) {
        Some(Host::Name(name)) if !has_a_dot_in_a_label => find(&name, kind == IPV4 || kind == IPV6),
        _ => Found::Nothing,
    };
    let (status, address) = match found {
        Found::Address(address) => (0, (kind == IPV4).then_some(address)),
        Found::Failure => (2, None),
        Found::Nothing => (3, None),
    };
    // It is an authoritative reply, from a server that offers recursion.
    let mut reply =
        vec![id_high, id_low, 0x84 | flags & 1, 0x80 | status, 0, 1, 0, address.is_some().into(), 0, 0, 0, 0];
    reply.extend(question);
    if let Some(address) = address {
        let name_in_the_question = [0xc0, HEADER_BYTES as u8];
        reply.extend([&name_in_the_question[..], &IPV4, &LIFETIME_SECONDS.to_be_bytes(), &[0, 4]].concat());
        reply.extend(address.octets());
    }
    Some(reply)
}

impl Call {
    pub(crate) async fn serve_names(self: Arc<Self>, socket: UdpSocket) {
        let mut query = [0; MAX_QUERY_BYTES];
        while let Ok((length, client)) = socket.recv_from(&mut query).await {
            if let Some(reply) = reply(&query[..length], |name, is_for_an_address| self.find(name, is_for_an_address)) {
                let _ = socket.send_to(&reply, client).await;
            }
        }
    }

    /// Over TCP, each message follows its length.
    pub(crate) async fn serve_names_to(&self, mut client: TcpStream) -> io::Result<()> {
        let mut buffer = [0; MAX_QUERY_BYTES];
        while let Ok(length) = client.read_u16().await {
            let query = buffer.get_mut(..length.into()).ok_or(io::ErrorKind::InvalidData)?;
            client.read_exact(query).await?;
            let reply = reply(query, |name, is_for_an_address| self.find(name, is_for_an_address));
            let reply = reply.ok_or(io::ErrorKind::InvalidData)?;
            client.write_all(&[&(reply.len() as u16).to_be_bytes()[..], &reply].concat()).await?;
        }
        Ok(())
    }

    fn find(&self, name: &str, is_for_an_address: bool) -> Found {
        let (host, hosts) = (Host::Name(name.into()), &self.rules.hosts);
        let is_listed = hosts.iter().any(|pattern| pattern.has_host(&host));
        if host.is_loopback() && (name == "localhost" || !is_listed) {
            return Found::Address(Ipv4Addr::LOCALHOST);
        }
        if is_listed || self.rules.names_every_host {
            return lock(&self.stand_ins).address_of(name, hosts).map_or(Found::Failure, Found::Address);
        }
        if is_for_an_address {
            self.deny(Some(&Destination { host, port: 0 }), Denial::UnlistedName);
        }
        Found::Nothing
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn query(name: &[u8], kind: [u8; 4]) -> Vec<u8> {
        [&[7, 8, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0], name, &kind].concat()
    }

    #[test]
    fn a_name_gets_its_address_in_any_spelling_and_no_other_record() {
        let find = |name: &str, _| if name == "a.b" { Found::Address([1, 2, 3, 4].into()) } else { Found::Nothing };
        let found = reply(&query(b"\x01A\x01b\0", IPV4), find).unwrap();
        assert!(found.starts_with(&[7, 8, 0x85, 0x80, 0, 1, 0, 1]) && found.ends_with(&[0, 4, 1, 2, 3, 4]));
        assert!(reply(&query(b"\x01a\x01b\0", IPV6), find).unwrap().starts_with(&[7, 8, 0x85, 0x80, 0, 1, 0, 0]));
        for other in [&b"\x03a.b\0"[..], b"\x01a\0", b"\0", b"\x01\xff\0"] {
            assert_eq!(reply(&query(other, IPV4), find).unwrap()[3], 0x83);
        }
        for malformed in [query(b"\xc0\x0c", IPV4), query(b"\x05a", IPV4), found] {
            assert_eq!(reply(&malformed, find), None);
        }
    }
}
