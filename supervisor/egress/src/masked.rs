//! Masks secrets in what a server sends. A mask is as long as what it hides, so a reply's length stays valid.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use http_body_util::BodyExt;
use hyper::body::{Body as _, Bytes, Frame};
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::{HeaderMap, Response};
use touba_base::Redactor;
use touba_base::redact::{Stream, Style};

use crate::decoded::decode;
pub use crate::forward::{Body, Reply};

pub(crate) const MASK: Style = Style::Mask(b'*');
const ENCODINGS: [HeaderName; 2] = [header::CONTENT_ENCODING, header::TRANSFER_ENCODING];
/// A message of gRPC, or of its relatives gRPC-Web and Connect, begins with a byte of flags and four of length.
const PREFIX_BYTES: usize = 5;
/// The flags of a message that is not compressed: a plain one, and the last of Connect and of gRPC-Web.
const PLAIN_FLAGS: [u8; 3] = [0, 0x02, 0x80];
const MESSAGE_ENCODINGS: [&str; 2] = ["grpc-encoding", "connect-content-encoding"];

/// Gives a reply with all that `redactor` knows masked, or the reason why that cannot be done.
pub fn reply(reply: Reply, redactor: &Redactor) -> Result<Reply, &'static str> {
    let (mut head, mut body) = reply.into_parts();
    // A reply to HEAD has no body, whatever its headers say.
    if !body.is_end_stream() {
        body = without_encoding(&mut head.headers, body)?;
        let mut message_encodings = MESSAGE_ENCODINGS.iter().flat_map(|name| head.headers.get_all(*name));
        // Such a header only names the method. Where the messages can be followed, each says whether it is compressed.
        if !has_messages(&head.headers) && message_encodings.any(|encoding| encoding != "identity") {
            return Err("its messages are compressed, so they cannot be masked");
        }
        let (stream, messages) = (redactor.stream(MASK), has_messages(&head.headers).then(Messages::default));
        body = Masked { body: Some(body), redactor: redactor.clone(), stream, messages, trailers: None }.boxed_unsync();
    }
    // It is built anew, since the head also carries the reason phrase and the names as they were spelt.
    let mut reply = Response::new(body);
    *reply.status_mut() = head.status;
    *reply.headers_mut() = mask_headers(&head.headers, redactor);
    Ok(reply)
}

fn has_messages(headers: &HeaderMap) -> bool {
    let kind = headers.get(header::CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes).to_ascii_lowercase();
    let is = |start: &str| kind.starts_with(start.as_bytes());
    is("application/grpc") && !is("application/grpc-web-text") || is("application/connect+")
}

/// Whether a reply's decoder takes much memory. Brotli's window may have 16 MiB.
pub(crate) fn has_a_large_decoder(headers: &HeaderMap) -> bool {
    let is_small = |encoding: &HeaderValue| ["identity", "chunked", "gzip", "deflate"].iter().any(|it| encoding == it);
    !ENCODINGS.iter().flat_map(|name| headers.get_all(name)).all(is_small)
}

fn without_encoding(headers: &mut HeaderMap, body: Body) -> Result<Body, &'static str> {
    const UNKNOWN: &str = "the reply is compressed in a way that Touba cannot read, so it cannot be masked";
    let mut encodings = Vec::new();
    for value in ENCODINGS.iter().flat_map(|name| headers.get_all(name)) {
        let names = value.to_str().map_err(|_| UNKNOWN)?.split(',').map(|name| name.trim().to_ascii_lowercase());
        encodings.extend(names.filter(|name| !["", "identity", "chunked", "none", "utf-8"].contains(&name.as_str())));
    }
    match &encodings[..] {
        [] => Ok(body),
        [encoding] => {
            for name in [header::CONTENT_ENCODING, header::TRANSFER_ENCODING, header::CONTENT_LENGTH] {
                headers.remove(name);
            }
            decode(body, encoding).ok_or(UNKNOWN)
        }
        _ => Err(UNKNOWN),
    }
}

fn mask_headers(headers: &HeaderMap, redactor: &Redactor) -> HeaderMap {
    let mut masked = HeaderMap::new();
    for (name, value) in headers.iter().filter(|(name, _)| !redactor.finds_in_lower_case(name.as_str())) {
        if let Ok(value) = HeaderValue::from_bytes(&redactor.whole(value.as_bytes(), MASK)) {
            masked.append(name.clone(), value);
        }
    }
    masked
}

struct Masked {
    /// This is taken when it has given all of its bytes.
    body: Option<Body>,
    redactor: Redactor,
    stream: Stream,
    messages: Option<Messages>,
    trailers: Option<HeaderMap>,
}

impl hyper::body::Body for Masked {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let Self { body, redactor, stream, messages, trailers } = self.get_mut();
        while let Some(source) = body {
            let frame = ready!(Pin::new(source).poll_frame(context)?);
            // A handler may be able to have its own text sent back, and so to try guesses at the secret.
            let bytes = match (frame.map(Frame::into_data), &mut *messages) {
                (Some(Ok(data)), Some(messages)) => messages.mask(&data, stream)?,
                (Some(Ok(data)), None) => stream.push_blindly(&data).into_owned(),
                (end, _) => {
                    *trailers = end.and_then(|end| Some(mask_headers(end.err()?.trailers_ref()?, redactor)));
                    *body = None;
                    stream.finish()
                }
            };
            if !bytes.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(bytes.into()))));
            }
        }
        Poll::Ready(trailers.take().map(|trailers| Ok(Frame::trailers(trailers))))
    }
}

/// Follows the messages of gRPC, so that nothing is held past the end of one, for which the client may be waiting.
#[derive(Default)]
struct Messages {
    /// As much of the next message's prefix as has come.
    prefix: Vec<u8>,
    /// How much of the present message is still to come.
    left: usize,
}

impl Messages {
    fn mask(&mut self, mut data: &[u8], stream: &mut Stream) -> io::Result<Vec<u8>> {
        let mut masked = Vec::new();
        while !data.is_empty() {
            let wanted = if self.left > 0 { self.left } else { PREFIX_BYTES - self.prefix.len() };
            let (part, rest) = data.split_at(wanted.min(data.len()));
            data = rest;
            if self.left > 0 {
                self.left -= part.len();
            } else {
                self.prefix.extend(part);
                if !PLAIN_FLAGS.contains(&self.prefix[0]) {
                    return Err(io::Error::other("a message is compressed, so it cannot be masked"));
                }
                if let [_, a, b, c, d] = self.prefix[..] {
                    self.left = u32::from_be_bytes([a, b, c, d]) as usize;
                    self.prefix.clear();
                }
            }
            masked.extend(stream.push_blindly(part).iter());
            if self.left == 0 && self.prefix.is_empty() {
                masked.extend(stream.finish());
            }
        }
        Ok(masked)
    }
}
