//! One frame: an id, a header in JSON, and bytes that would be wasteful to spell in JSON.
//!
//! On the pipe, the id takes eight bytes and the two lengths four each, all little-endian. The header and the data follow.

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt};

/// The kernel has no higher errno.
const MAX_ERRNO: i32 = 133;

/// A request, or the reply to one.
#[derive(Debug)]
pub struct Frame {
    pub id: u64,
    header: Vec<u8>,
    pub data: Vec<u8>,
}

/// Why the other side can no longer be understood.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Broken {
    /// The pipe has closed.
    Closed,
    /// It sent what nobody asked for, too much, or something of the wrong form.
    Unexpected,
}

impl Frame {
    /// A reply's header is a `Result`, whose error is an errno.
    pub fn new(id: u64, header: &impl Serialize, data: Vec<u8>) -> Self {
        Self { id, header: serde_json::to_vec(header).expect("headers hold only text and numbers"), data }
    }

    /// Reads a frame. `room_for` gives the most bytes that one with an id may have, or `None` if none is expected.
    pub async fn read(
        source: &mut (impl AsyncRead + Unpin),
        room_for: impl FnOnce(u64) -> Option<usize>,
    ) -> Result<Self, Broken> {
        let closed = |_| Broken::Closed;
        let id = source.read_u64_le().await.map_err(closed)?;
        let room = room_for(id).ok_or(Broken::Unexpected)?;
        let header_length = source.read_u32_le().await.map_err(closed)? as usize;
        let data_length = source.read_u32_le().await.map_err(closed)? as usize;
        if header_length + data_length > room {
            return Err(Broken::Unexpected);
        }
        let (mut header, mut data) = (vec![0; header_length], vec![0; data_length]);
        source.read_exact(&mut header).await.map_err(closed)?;
        source.read_exact(&mut data).await.map_err(closed)?;
        Ok(Self { id, header, data })
    }

    /// The size that counts against a frame's room.
    pub fn size(&self) -> usize {
        self.header.len() + self.data.len()
    }

    /// Gives the frame as it goes on the pipe.
    pub fn to_bytes(&self) -> Vec<u8> {
        let lengths = [&self.header, &self.data].map(|part| (part.len() as u32).to_le_bytes());
        [&self.id.to_le_bytes(), lengths.as_flattened(), &self.header, &self.data].concat()
    }

    pub fn header<T: DeserializeOwned>(&self) -> Result<T, Broken> {
        serde_json::from_slice(&self.header).map_err(|_| Broken::Unexpected)
    }

    /// Reads the header of a reply: what was asked for, or the errno with which that failed.
    pub fn reply<T: DeserializeOwned>(&self) -> Result<Result<T, i32>, Broken> {
        match self.header()? {
            Err(errno) if !(1..=MAX_ERRNO).contains(&errno) => Err(Broken::Unexpected),
            reply => Ok(reply),
        }
    }
}
