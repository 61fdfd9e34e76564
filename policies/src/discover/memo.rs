//! Remembers, in Touba's cache, what was read from the files of a directory.

use std::fs;
use std::fs::File;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::Write;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;
use touba_base::Stamp;
use touba_base::files::{open_file_with, read_file};

use crate::paths::Route;

/// Directories share this many files, so the cache cannot grow.
const SLOTS: u64 = 256;

/// Reads again when the directory changes, as it does whenever an installer replaces a file in it.
pub(super) fn remembered<T: Serialize + DeserializeOwned>(
    cache: Option<&Path>,
    directory: &Route,
    read: impl FnOnce() -> T,
) -> T {
    let Some(store) = cache.map(|cache| cache.join("needs-v1")) else { return read() };
    let file =
        store.join((BuildHasherDefault::<DefaultHasher>::default().hash_one(&directory.real) % SLOTS).to_string());
    let version = format!("{:?} {:?}", directory.real, Stamp::from(&directory.metadata));
    // A file that another supervisor is writing at this instant does not parse, which is only a miss.
    match read_file(&file).ok().and_then(|bytes| serde_json::from_slice::<(String, T)>(&bytes).ok()) {
        Some((known, value)) if known == version => value,
        _ => {
            let value = read();
            let _ = fs::create_dir_all(store).and_then(|()| {
                let bytes = serde_json::to_vec(&(version, &value))?;
                open_file_with(File::options().write(true).create(true).truncate(true), file)?.write_all(&bytes)
            });
            value
        }
    }
}
