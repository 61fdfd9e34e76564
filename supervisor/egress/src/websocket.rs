//! Joins the two ends of a WebSocket (RFC 6455). A server sends its frames in clear, so secrets can be found in them.

use std::io;

use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use touba_base::Redactor;

use crate::masked::MASK;

/// Bits of a frame's first byte.
const FINAL: u8 = 0x80;
const OPCODE: u8 = 0x0f;
const CONTINUATION: u8 = 0;
/// A bit of its second, which only a client may set.
const MASKED: u8 = 0x80;

/// Copies between the handler's end, `near`, and the server's, `far`, and masks what the server sends.
pub(crate) async fn join(near: OnUpgrade, far: OnUpgrade, redactor: Redactor) -> io::Result<()> {
    let (near, far) = tokio::try_join!(near, far).map_err(io::Error::other)?;
    let [(mut from_near, mut to_near), (mut from_far, mut to_far)] =
        [near, far].map(|it| tokio::io::split(TokioIo::new(it)));
    let up = async { tokio::io::copy(&mut from_near, &mut to_far).await.and(to_far.shutdown().await) };
    let down = async {
        let copied = if redactor.is_empty() {
            tokio::io::copy(&mut from_far, &mut to_near).await.map(drop)
        } else {
            copy_frames(&mut from_far, &mut to_near, &redactor).await
        };
        copied.and(to_near.shutdown().await)
    };
    tokio::try_join!(up, down).map(drop)
}

/// Reads a frame's first byte, and the length of its payload. Gives `None` at the end of the connection.
async fn read_head(server: &mut (impl AsyncRead + Unpin)) -> io::Result<Option<(u8, u64)>> {
    let mut first = [0];
    if server.read(&mut first).await? == 0 {
        return Ok(None);
    }
    let length = match server.read_u8().await? {
        MASKED.. => return Err(io::Error::other("the server masks its frames")),
        127 => server.read_u64().await?,
        126 => server.read_u16().await?.into(),
        short => short.into(),
    };
    Ok(Some((first[0], length)))
}

fn head(first: u8, length: u64) -> Vec<u8> {
    match length {
        ..126 => vec![first, length as u8],
        126..0x1_0000 => [&[first, 126][..], &(length as u16).to_be_bytes()].concat(),
        _ => [&[first, 127][..], &length.to_be_bytes()].concat(),
    }
}

/// Copies a server's frames, masked. Nothing is held past the end of a message, for which the client may be waiting.
async fn copy_frames(
    server: &mut (impl AsyncRead + Unpin),
    client: &mut (impl AsyncWrite + Unpin),
    redactor: &Redactor,
) -> io::Result<()> {
    let mut buffer = vec![0; 16 << 10];
    // A message may come in fragments, with control frames between them.
    let mut fragments = redactor.stream(MASK);
    while let Some((first, length)) = read_head(server).await? {
        let mut payload = (&mut *server).take(length);
        let is_whole = first & FINAL != 0 && first & OPCODE != CONTINUATION;
        if is_whole {
            let mut stream = redactor.stream(MASK);
            client.write_all(&head(first, length)).await?;
            while let count @ 1.. = payload.read(&mut buffer).await? {
                client.write_all(&stream.push_blindly(&buffer[..count])).await?;
            }
            require_all_read(payload.limit())?;
            client.write_all(&stream.finish()).await?;
        } else {
            // The end of a fragment is held back, so the message is cut into fragments anew. An empty one opens it.
            if first & OPCODE != CONTINUATION {
                write_frame(client, first, &[]).await?;
            }
            while let count @ 1.. = payload.read(&mut buffer).await? {
                write_frame(client, CONTINUATION, &fragments.push_blindly(&buffer[..count])).await?;
            }
            require_all_read(payload.limit())?;
            if first & FINAL != 0 {
                write_frame(client, FINAL | CONTINUATION, &fragments.finish()).await?;
            }
        }
        client.flush().await?;
    }
    Ok(())
}

/// A frame that is cut short may end inside a secret, so what is held of it is not passed on.
fn require_all_read(left: u64) -> io::Result<()> {
    if left == 0 { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}

async fn write_frame(client: &mut (impl AsyncWrite + Unpin), first: u8, payload: &[u8]) -> io::Result<()> {
    client.write_all(&[&head(first, payload.len() as u64), payload].concat()).await
}
