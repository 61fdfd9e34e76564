//! The entries of `published_ports`.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::hosts::parse_port;

/// The proxy's port on the call's own loopback. It lies above the ports that the kernel hands out.
pub const PROXY_PORT: u16 = 61080;

/// A port inside the sandbox, and the port of the host's loopback that leads to it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PublishedPort {
    /// With 0, the system chooses.
    pub host_port: u16,
    pub port: u16,
}

impl FromStr for PublishedPort {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (host_port, port) = text.split_once(':').unwrap_or((text, text));
        let host_port = if host_port == "0" { Some(0) } else { parse_port(host_port) };
        match (host_port, parse_port(port)) {
            // Whoever reached the proxy could use the call's secrets.
            (_, Some(PROXY_PORT)) => {
                Err(format!("port {PROXY_PORT} is that of Touba's proxy, and cannot be published"))
            }
            (Some(host_port), Some(port)) => Ok(Self { host_port, port }),
            _ => Err("a published port is PORT or HOST_PORT:PORT, from 1 to 65535. HOST_PORT may be 0".into()),
        }
    }
}

impl fmt::Display for PublishedPort {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}:{}", self.host_port, self.port)
    }
}

impl<'de> Deserialize<'de> for PublishedPort {
    fn deserialize<D: Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
        let text = match serde_json::Value::deserialize(reader)? {
            serde_json::Value::String(text) => text,
            other => other.to_string(),
        };
        text.parse().map_err(serde::de::Error::custom)
    }
}

impl Serialize for PublishedPort {
    fn serialize<S: Serializer>(&self, writer: S) -> Result<S::Ok, S::Error> {
        writer.collect_str(self)
    }
}

impl JsonSchema for PublishedPort {
    fn schema_name() -> Cow<'static, str> {
        "PublishedPort".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({
            "type": ["integer", "string"], "minimum": 1, "maximum": u16::MAX, "pattern": "^([0-9]+:)?[0-9]+$"
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_names_ports_and_never_an_address() {
        let read = |json| serde_json::from_str::<PublishedPort>(json).map(|port| port.to_string()).ok();
        assert_eq!(["80", r#""80""#, r#""0:80""#].map(read), ["80:80", "80:80", "0:80"].map(|it| Some(it.into())));
        for json in ["0", "-1", "1.5", "65536", "61080", r#""1:0""#, r#""0.0.0.0:80:80""#, r#"":80""#, "null", "[80]"] {
            assert_eq!(read(json), None, "{json}");
        }
    }
}
