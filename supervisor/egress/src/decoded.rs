//! Decodes a compressed reply as it comes, so that it can be masked.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use async_compression::tokio::bufread::{BrotliDecoder, GzipDecoder, ZlibDecoder, ZstdDecoder};
use async_compression::zstd::DParameter;
use http_body_util::BodyExt;
use hyper::body::{Bytes, Frame};
use tokio::io::{AsyncRead, ReadBuf};
use tokio_util::io::StreamReader;

use crate::forward::Body;

/// A reply may grow to so many times its size, beyond this allowance.
const MAX_EXPANSION: u64 = 200;
const ALLOWANCE_BYTES: u64 = 32 << 20;
const CHUNK_BYTES: usize = 64 << 10;
/// HTTP allows zstd a window of 8 MiB.
const MAX_WINDOW_BITS: u32 = 23;

struct Decoded {
    decoder: Pin<Box<dyn AsyncRead + Send>>,
    buffer: Vec<u8>,
    received: Arc<AtomicU64>,
    given: u64,
}

/// Gives `None` for an encoding that is not known.
pub(crate) fn decode(body: Body, encoding: &str) -> Option<Body> {
    let received = Arc::new(AtomicU64::new(0));
    let counter = received.clone();
    let counted = body.map_frame(move |frame| {
        counter.fetch_add(frame.data_ref().map_or(0, |data| data.len() as u64), Relaxed);
        frame
    });
    let source = StreamReader::new(counted.into_data_stream());
    let decoder: Pin<Box<dyn AsyncRead + Send>> = match encoding {
        "gzip" | "x-gzip" => {
            let mut decoder = GzipDecoder::new(source);
            decoder.multiple_members(true);
            Box::pin(decoder)
        }
        "deflate" => Box::pin(ZlibDecoder::new(source)),
        "br" => Box::pin(BrotliDecoder::new(source)),
        "zstd" => {
            let mut decoder = ZstdDecoder::with_params(source, &[DParameter::window_log_max(MAX_WINDOW_BITS)]);
            decoder.multiple_members(true);
            Box::pin(decoder)
        }
        _ => return None,
    };
    Some(Decoded { decoder, buffer: vec![0; CHUNK_BYTES], received, given: 0 }.boxed_unsync())
}

impl hyper::body::Body for Decoded {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let Self { decoder, buffer, received, given } = self.get_mut();
        let mut buffer = ReadBuf::new(buffer);
        let read = ready!(decoder.as_mut().poll_read(context, &mut buffer));
        let (bytes, received) = (buffer.filled(), received.load(Relaxed));
        *given += bytes.len() as u64;
        Poll::Ready(match read {
            Err(error) if received == 0 && error.kind() == io::ErrorKind::UnexpectedEof => None,
            Err(error) => Some(Err(error)),
            Ok(()) if bytes.is_empty() => None,
            Ok(()) if *given > ALLOWANCE_BYTES + received * MAX_EXPANSION => {
                Some(Err(io::Error::other(format!("it expands to more than {MAX_EXPANSION} times its size"))))
            }
            Ok(()) => Some(Ok(Frame::data(Bytes::copy_from_slice(bytes)))),
        })
    }
}
