//! A run's inputs and results, each in a file that is named by its salted digest.

use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};
use touba_base::durable::{PRIVATE, PendingFile};
use touba_base::files::read_file;
use touba_base::{Problem, Result, RunCode};

use crate::random_hex;

const VERSION: &str = "touba-value-v1";
const SALT: &str = "salt";

/// The content of one value's file.
#[derive(Serialize, Deserialize)]
struct ValueFile<'a> {
    value_version: &'a str,
    #[serde(borrow)]
    value: &'a RawValue,
}

/// The stored values of one run.
#[derive(Clone)]
pub struct Values {
    directory: PathBuf,
    salt: Box<RawValue>,
}

impl Values {
    pub(crate) fn create(directory: PathBuf) -> Result<Self> {
        DirBuilder::new()
            .mode(0o700)
            .create(&directory)
            .map_err(|error| Problem::storage("create", &directory, &error))?;
        let values =
            Self { directory, salt: serde_json::value::to_raw_value(&random_hex::<32>()).expect("it is a string") };
        values.write(SALT, &values.salt).map(|()| values)
    }

    pub(crate) fn open(directory: PathBuf) -> Result<Self> {
        read(&directory, SALT).map(|salt| Self { directory, salt })
    }

    /// Gives a salted digest. Nobody can compute or guess it without the salt, which is purged with the values.
    pub fn digest(&self, parts: &[&str]) -> String {
        let mut digest = Sha256::new_with_prefix(self.salt.get());
        for part in parts {
            digest.update((part.len() as u64).to_le_bytes());
            digest.update(part);
        }
        hex::encode(digest.finalize())
    }

    /// Gives the digest under which a value is stored.
    pub fn digest_of(&self, value: &RawValue) -> String {
        self.digest(&["value", value.get()])
    }

    /// Stores a value, and gives its digest. It is on the disk when this returns.
    pub fn put(&self, value: &RawValue) -> Result<String> {
        let digest = self.digest_of(value);
        self.write(&digest, value).map(|()| digest)
    }

    /// Reads the value that has this digest, and checks that it still does.
    pub fn get(&self, digest: &str) -> Result<Box<RawValue>> {
        // The digest comes from a journal, and must not be a path.
        if digest.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            let value = read(&self.directory, digest)?;
            if self.digest_of(&value) == digest {
                return Ok(value);
            }
        }
        Err(changed(&self.directory.join(digest)))
    }

    /// Keeps what was asked of a call while it runs, for a person who may have to settle it. This does not wait for
    /// the disk, and may fail: a reader checks it against the journal's digest, and can do without it.
    pub fn keep_request(&self, step: usize, request: &RawValue) {
        let bytes =
            serde_json::to_vec(&ValueFile { value_version: VERSION, value: request }).expect("it has string keys");
        self.drop_request(step);
        let file = File::options().write(true).create_new(true).mode(0o600).open(self.request_file(step));
        let _ = file.and_then(|mut file| file.write_all(&bytes));
    }

    /// Reads what [`Self::keep_request`] has kept, unchecked.
    pub fn request(&self, step: usize) -> Option<Box<RawValue>> {
        read(&self.directory, &format!("request-{step}")).ok()
    }

    pub fn drop_request(&self, step: usize) {
        let _ = std::fs::remove_file(self.request_file(step));
    }

    fn request_file(&self, step: usize) -> PathBuf {
        self.directory.join(format!("request-{step}.json"))
    }

    fn write(&self, name: &str, value: &RawValue) -> Result<()> {
        let bytes = serde_json::to_vec(&ValueFile { value_version: VERSION, value }).expect("it has string keys");
        PendingFile::new(&self.directory.join(format!("{name}.json")), &bytes, PRIVATE)?.replace()
    }
}

fn read(directory: &Path, name: &str) -> Result<Box<RawValue>> {
    let path = directory.join(format!("{name}.json"));
    let bytes = read_file(&path).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => RunCode::ValuesPurged
            .because("this run's stored values have been removed", "Only its journal is left, to show and to verify."),
        _ => Problem::storage("read", &path, &error),
    })?;
    let stored = serde_json::from_slice::<ValueFile>(&bytes).ok().filter(|stored| stored.value_version == VERSION);
    stored.map(|stored| stored.value.to_owned()).ok_or_else(|| changed(&path))
}

fn changed(path: &Path) -> Problem {
    let message = format!("the stored value {} is not the one that the journal names", path.display());
    RunCode::JournalInvalid.because(message, "Do not trust this record. Restore it from a copy, if you have one.")
}
