//! Why the proxy did not reach a destination.

use std::{fmt, io};

/// Why a destination was not reached.
#[derive(Clone, Debug, PartialEq)]
pub enum Denial {
    /// The request names no well-formed host.
    Malformed,
    /// The policy does not list the host and port. Its name was not looked up.
    Unlisted,
    /// Its name leads only to addresses such as this, which is not public.
    Private(std::net::IpAddr),
    /// TLS or HTTP named another host than the one that was asked for.
    OtherName,
    /// It is allowed, but something else went wrong.
    Failed(String),
}

impl From<io::Error> for Denial {
    fn from(error: io::Error) -> Self {
        Self::Failed(touba_base::text::cause(&error))
    }
}

impl fmt::Display for Denial {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Malformed => "the request names no well-formed host",
            Self::Unlisted => "the policy does not list this host and port",
            Self::Private(_) => "its address is not a public one, and the policy does not list that address",
            Self::OtherName => "the connection named another host than it was opened for",
            Self::Failed(cause) => cause,
        })
    }
}
