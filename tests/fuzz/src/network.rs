//! What a handler sends to its name server, and what a secret's host answers.

use std::convert::Infallible;

use http_body_util::{BodyExt, StreamBody};
use hyper::Response;
use hyper::body::{Bytes, Frame};
use touba_base::Redactor;
use touba_egress::dns::{self, Found};
use touba_egress::masked;
use touba_policies::Host;

const SECRET: &[u8] = b"dummy-key-0123456789";

/// Only a well-formed name is looked for, and a reply repeats the question and is never taken for one.
pub fn names(input: &[u8]) -> bool {
    let find = |name: &str, _| {
        assert_eq!(Host::parse(name), Some(Host::Name(name.into())));
        Found::Address([1, 2, 3, 4].into())
    };
    let Some(reply) = dns::reply(input, find) else { return false };
    let question = &reply[12..reply.len() - 16 * usize::from(reply[7])];
    assert!(reply[..2] == input[..2] && input[12..].starts_with(question) && dns::reply(&reply, find).is_none());
    true
}

/// The first byte chooses the headers, and the second the size of the parts. The secret never comes through.
pub fn reply(input: &[u8]) -> bool {
    let [kind, size, body @ ..] = input else { return false };
    let (name, value) = match kind % 6 {
        0 => ("content-type", "text/plain"),
        1 => ("content-type", "application/grpc"),
        other => ("content-encoding", ["gzip", "deflate", "br", "zstd"][usize::from(other) - 2]),
    };
    let part = |part: &[u8]| Ok::<_, Infallible>(Frame::data(Bytes::copy_from_slice(part)));
    let parts: Vec<_> = body.chunks(usize::from(*size) + 1).map(part).collect();
    let body = StreamBody::new(futures_util::stream::iter(parts)).map_err(|never| match never {}).boxed_unsync();
    let reply = Response::builder().header(name, value).body(body).unwrap();
    let mut body = masked::reply(reply, &Redactor::with_unseen(&[], &[SECRET])).unwrap().into_body();

    let (mut passed, mut is_whole) = (Vec::new(), true);
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
        // A few bytes can expand to more than there is time to search.
        while is_whole
            && passed.len() < 1 << 20
            && let Some(frame) = body.frame().await
        {
            is_whole = frame.map(|frame| passed.extend(frame.into_data().unwrap())).is_ok();
        }
    });
    assert_eq!(memchr::memmem::find(&passed, SECRET), None);
    is_whole
}
