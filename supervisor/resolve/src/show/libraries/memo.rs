//! Remembers, in Touba's cache, what was read from the files of a directory.

use std::fs;
use std::fs::File;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, Write};
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;
use touba_base::Stamp;
use touba_base::files::{open_file_with, read_file};

use crate::host::route::Route;

/// Directories share this many files, so the cache cannot grow.
const SLOTS: u64 = 256;

/// Gives what `read` gave the last time. It reads again when the directory changes, as it does whenever an installer replaces a file in it.
pub(super) fn remembered<T: Serialize + DeserializeOwned>(
    cache: Option<&Path>,
    directory: &Route,
    read: impl FnOnce() -> T,
) -> T {
    let Some(store) = cache.map(|cache| cache.join("needs-v1")) else { return read() };
    let slot = BuildHasherDefault::<DefaultHasher>::default().hash_one(&directory.real) % SLOTS;
    let file = store.join(slot.to_string());
    let version = format!("{:?} {:?}", directory.real, Stamp::from(&directory.metadata));
    // A file that another supervisor is writing at this instant does not parse, which is only a miss.
    if let Ok(bytes) = read_file(&file)
        && let Ok((known, value)) = serde_json::from_slice::<(String, T)>(&bytes)
        && known == version
    {
        return value;
    }
    let value = read();
    // Without the cache, the next call is only slower.
    let _ = write(&store, &file, &(version, &value));
    value
}

fn write(store: &Path, file: &Path, content: &impl Serialize) -> io::Result<()> {
    fs::create_dir_all(store)?;
    let bytes = serde_json::to_vec(content)?;
    open_file_with(File::options().write(true).create(true).truncate(true), file)?.write_all(&bytes)
}
