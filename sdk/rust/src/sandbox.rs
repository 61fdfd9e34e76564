//! A lasting sandbox, and its files.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::connection::Connection;
use crate::{Cancel, Error};

/// How many bytes one request carries.
pub(crate) const CHUNK_BYTES: usize = 4 << 20;
/// How large a file [`Sandbox::read`] takes. A sandbox can claim a file of any size.
const READ_LIMIT: u64 = 256 << 20;

/// A confined place that keeps its files, processes and variables. Threads may share it.
///
/// Dropping it returns once none of its processes or private files exists.
pub struct Sandbox {
    connection: Arc<Connection>,
    id: Value,
    directory: String,
}

/// A file or directory. All but `is_link` describe what a link leads to, if it leads anywhere.
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct Entry {
    /// Its last name.
    pub name: String,
    /// Whether it is a directory.
    pub is_dir: bool,
    /// Whether it is a symbolic link.
    pub is_link: bool,
    /// Its size in bytes.
    pub size: u64,
    /// The bits of permission.
    pub mode: u32,
    /// When it was last changed, in milliseconds since 1970.
    pub modified_ms: i64,
}

impl Sandbox {
    pub(crate) fn new(connection: Arc<Connection>, mut opened: Value) -> Self {
        Self { connection, id: opened["id"].take(), directory: opened["directory"].as_str().unwrap_or_default().into() }
    }

    /// The working directory, as a path inside. Relative paths start there.
    pub fn directory(&self) -> &str {
        &self.directory
    }

    /// Gives the content of a file of up to 256 MiB.
    pub fn read(&self, path: &str) -> Result<Vec<u8>, Error> {
        self.read_up_to(path, READ_LIMIT)
    }

    /// Gives a file's content, or fails with `EFBIG` if it has more than `limit` bytes.
    pub fn read_up_to(&self, path: &str, limit: u64) -> Result<Vec<u8>, Error> {
        let mut content = Vec::new();
        loop {
            let chunk = self.ask("read", json!({"path": path, "offset": content.len()}), None)?;
            content.extend(bytes(&chunk["data"]));
            if chunk["size"].as_u64().max(Some(content.len() as u64)) > Some(limit) {
                let message = Some(format!("{path} is larger than the limit of {limit} bytes"));
                return Err(Error { message, ..Error::coded("EFBIG") });
            }
            if chunk["ended"] == true {
                return Ok(content);
            }
        }
    }

    /// Writes a file, and makes the directories above it.
    pub fn write(&self, path: &str, content: &[u8]) -> Result<(), Error> {
        for (index, data) in parts(content).enumerate() {
            self.ask("write", json!({"path": path, "data": data, "append": index > 0}), None)?;
        }
        Ok(())
    }

    /// Gives what is in a directory, in the order of the names.
    pub fn list(&self, path: &str) -> Result<Vec<Entry>, Error> {
        typed(self.ask("list", json!({"path": path}), None)?["entries"].take())
    }

    /// Describes a file or directory.
    pub fn stat(&self, path: &str) -> Result<Entry, Error> {
        typed(self.ask("stat", json!({"path": path}), None)?)
    }

    /// Makes a directory and those above it, unless it is there.
    pub fn mkdir(&self, path: &str) -> Result<(), Error> {
        self.ask("mkdir", json!({"path": path}), None).map(drop)
    }

    /// Removes a file, or a directory with all that it holds.
    pub fn remove(&self, path: &str) -> Result<(), Error> {
        self.ask("remove", json!({"path": path}), None).map(drop)
    }

    /// Makes a port inside reachable on 127.0.0.1, and gives the port that it has there. With 0, that is any free one.
    pub fn publish(&self, port: u16, host_port: u16) -> Result<u16, Error> {
        typed(self.ask("publish", json!({"port": port, "host_port": host_port}), None)?["host_port"].take())
    }

    /// Saves all files, and gives an id with which this or another sandbox can [`restore`](Self::restore) them.
    pub fn snapshot(&self) -> Result<String, Error> {
        typed(self.ask("snapshot", json!({}), None)?["snapshot"].take())
    }

    /// Makes the files what they were in a snapshot. Processes and variables stay as they are.
    pub fn restore(&self, snapshot: &str) -> Result<(), Error> {
        self.ask("restore", json!({"snapshot": snapshot}), None).map(drop)
    }

    pub(crate) fn ask(&self, method: &str, mut params: Value, cancel: Option<&Cancel>) -> Result<Value, Error> {
        params["id"] = self.id.clone();
        self.connection.request(&format!("sandbox.{method}"), &params, cancel)
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        // A server that has gone has closed it.
        let _ = self.ask("close", json!({}), None);
    }
}

pub(crate) fn typed<T: DeserializeOwned>(answer: Value) -> Result<T, Error> {
    serde_json::from_value(answer).map_err(|_| Error::coded("ToolHandlerInvalidResponse"))
}

pub(crate) fn bytes(base64: &Value) -> Vec<u8> {
    BASE64_STANDARD.decode(base64.as_str().unwrap_or_default()).unwrap_or_default()
}

/// Spells bytes in parts that one request each can carry. Even no bytes make one part.
pub(crate) fn parts(content: &[u8]) -> impl Iterator<Item = String> {
    let nothing = content.is_empty().then_some(content);
    content.chunks(CHUNK_BYTES).chain(nothing).map(|part| BASE64_STANDARD.encode(part))
}
