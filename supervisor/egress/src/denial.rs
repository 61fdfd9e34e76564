//! Why the proxy did not reach a destination, or why a request to it may have failed.

use std::{fmt, io};

#[derive(Clone, Debug, PartialEq)]
pub enum Denial {
    /// The request names no well-formed host.
    Malformed,
    /// The policy does not list the host and port. Its name was not looked up.
    Unlisted,
    /// The handler asked for the address of a name that is not listed. The port is unknown, and is given as 0.
    UnlistedName,
    /// It connected to a port of its own loopback, on which it has not listened so far.
    NobodyInside,
    /// The operator was asked, and said no.
    Declined,
    Unanswered,
    TooManyQuestions,
    /// Its name leads only to addresses such as this, which is not public.
    Private(std::net::IpAddr),
    /// TLS or HTTP named another host than the one that was asked for.
    OtherName,
    /// The client broke off the TLS that the proxy answered in the host's name.
    Distrusted,
    /// A request went on its way with a secret's placeholder in it.
    Unfilled(Unfilled),
    /// It is allowed, but something else went wrong.
    Failed(String),
}

/// Where a placeholder stood that was not filled in.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unfilled {
    InTheUrl,
    InTheBody,
    WithoutTls,
    ForAnotherHost,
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
            Self::UnlistedName => "the policy does not list this host",
            Self::NobodyInside => "nothing listens there in the sandbox, and the policy does not list the host's port",
            Self::Declined => "the operator refused it",
            Self::Unanswered => "the operator was asked, and gave no answer",
            Self::TooManyQuestions => "it is not listed, and the operator has been asked too often in the last minute",
            Self::Private(_) => "its address is not a public one, and the policy does not list that address. If it is meant, allow the address too, beside the name",
            Self::OtherName => "the connection named another host than it was opened for",
            Self::Distrusted => {
                "the client did not accept Touba's certificate, which it must for a secret to be filled in. If it has a \
                 CA bundle of its own, give it the file in SSL_CERT_FILE instead"
            }
            Self::Unfilled(place) => return write!(out, "a secret's placeholder was not filled in, because {place}"),
            Self::Failed(cause) => cause,
        })
    }
}

impl fmt::Display for Unfilled {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::InTheUrl => "it stood in the URL. Send it in a header",
            Self::InTheBody => "it stood in the body. Send it in a header",
            Self::WithoutTls => "the connection has no TLS. Use https",
            Self::ForAnotherHost => "this is not one of that secret's hosts",
        })
    }
}
