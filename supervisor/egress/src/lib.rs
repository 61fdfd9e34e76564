//! A sandbox's only ways in and out: the proxy to its named hosts, and its published ports.
//!
//! The engine starts a [`Proxy`] with one call's [`ProxyRules`]. Its [`Sockets`] lie in the sandbox's network namespace,
//! and so only that call can reach them. A connection goes through these steps:
//!
//! 1. The handler says where it is to go. A client that obeys the proxy variables tells `http` or `socks`. Any other
//!    gets a stand-in address from `dns`, and its `connect` is led here by the [`Redirector`].
//! 2. `dial` connects to that destination, if `addresses` allows its name and its address, or the operator answers
//!    [`Questions`] about it. Otherwise the answer is a [`Denial`].
//! 3. `tunnel` copies bytes both ways. If they turn out to be TLS, they must name the same host.
//! 4. For a host that has a [`Secret`], `intercepted` reads the connection. `secrets` then puts the value into each
//!    request, and `masked` and `websocket` take it out of each reply.
//!
//! This crate is internal to Touba.
#![forbid(unsafe_code)]

mod addresses;
mod call;
mod copy;
mod decoded;
mod denial;
mod dial;
pub mod dns;
mod forward;
mod http;
mod inside;
mod intercepted;
pub mod masked;
mod proxy;
mod questions;
mod redirect;
mod secrets;
mod socks;
mod stand_ins;
mod tls;
mod tunnel;
mod upstream;
mod verify;
mod websocket;

pub use crate::call::{Listener, ProxyRules};
pub use crate::denial::{Denial, Unfilled};
pub use crate::inside::Inside;
pub use crate::proxy::{Proxy, Sockets};
pub use crate::questions::{Answer, Question, Questions};
pub use crate::redirect::{Entrance, Redirector};
pub use crate::secrets::Secret;
pub use crate::stand_ins::StandIns;
pub use crate::tls::certificates;
