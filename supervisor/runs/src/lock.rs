//! The lock: the SHA-256 of everything that a run is made of.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use touba_base::files::open_regular;
use touba_base::{HardenedCode, Result, RunCode, text};
use touba_policies::{Request, Resolved};

use crate::files::{Files, Text};
use crate::prepare::{self, Change, Kind};

const VERSION: &str = "touba-lock-v1";

/// Paths start at the project's directory, unless they lie outside it.
#[derive(Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Lock {
    #[schemars(extend("const" = VERSION))]
    lock_version: String,
    /// The file that each binding starts with.
    handlers: BTreeMap<String, String>,
    /// The SHA-256 of the project file, the source, the manifest, the profile and each code file.
    files: BTreeMap<String, String>,
    /// Where each link among the code leads.
    links: BTreeMap<String, String>,
}

impl Lock {
    pub(crate) fn parse(text: &Text) -> Result<Self> {
        text.parse_versioned("lock_version", VERSION, HardenedCode::SupplyChainEvidenceRequired, prepare::ADVICE)
    }

    /// Hashes the project as it is now, and pins each binding's code to what was found.
    pub(crate) fn pin<'a>(
        files: &mut Files,
        inputs: impl Iterator<Item = &'a str>,
        code: &mut BTreeMap<String, (Request, Resolved)>,
    ) -> Result<Self> {
        let (mut lock, mut paths) = (Self { lock_version: VERSION.into(), ..Self::default() }, BTreeSet::new());
        for (name, (_, resolved)) in &*code {
            if let Some(entry) = &resolved.entry {
                lock.handlers.insert(name.clone(), files.name_of(entry)?);
            }
            for (path, link) in resolved.locked() {
                match link {
                    Some(target) => drop(lock.links.insert(files.name_of(path)?, target.to_string_lossy().into())),
                    None => drop(paths.insert(path.as_os_str())),
                }
            }
        }
        let pins = hash_all(&paths.into_iter().map(Path::new).collect::<Vec<_>>())?;
        lock.files =
            pins.iter().map(|(path, digest)| Ok((files.name_of(path)?, hex::encode(digest)))).collect::<Result<_>>()?;
        for name in inputs {
            lock.files.insert(name.into(), files.text(name)?.sha256);
        }
        let pins = Arc::new(pins);
        code.values_mut().for_each(|(_, resolved)| resolved.pins = pins.clone());
        Ok(lock)
    }

    /// For when the code cannot be found by its policy: the first listed file that is no longer as it was.
    pub(crate) fn first_change(&self, files: &Files) -> Option<Change> {
        let mut buffer = vec![0; BUFFER_BYTES];
        self.files.iter().find_map(|(name, digest)| match hash(&files.real(name), &mut buffer) {
            Ok(found) if hex::encode(found) == *digest => None,
            found => {
                Some(Change { path: name.clone(), change: if found.is_ok() { Kind::Changed } else { Kind::Removed } })
            }
        })
    }

    /// What has happened since this lock, to make that one.
    pub(crate) fn changes(&self, now: &Self) -> Vec<Change> {
        let mut changes = Vec::new();
        for (old, new) in [(&self.files, &now.files), (&self.links, &now.links), (&self.handlers, &now.handlers)] {
            for name in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
                let change = match (old.get(name), new.get(name)) {
                    (old, new) if old == new => continue,
                    (Some(_), Some(_)) => Kind::Changed,
                    (Some(_), None) => Kind::Removed,
                    (None, _) => Kind::Added,
                };
                changes.push(Change { path: name.clone(), change });
            }
        }
        changes
    }
}

const BUFFER_BYTES: usize = 128 << 10;

fn hash(path: &Path, buffer: &mut [u8]) -> io::Result<[u8; 32]> {
    let (mut file, mut digest) = (open_regular(path)?, Sha256::new());
    while let length @ 1.. = file.read(buffer)? {
        digest.update(&buffer[..length]);
    }
    Ok(digest.finalize().into())
}

fn hash_all(paths: &[&Path]) -> Result<HashMap<PathBuf, [u8; 32]>> {
    let mut buffer = vec![0; BUFFER_BYTES];
    let one = |path: &&Path| match hash(path, &mut buffer) {
        Ok(digest) => Ok((path.to_path_buf(), digest)),
        Err(error) => Err(RunCode::ProjectInvalid.because(
            format!("cannot read {}: {}", path.display(), text::cause(&error)),
            "Check your own access to it.",
        )),
    };
    paths.iter().map(one).collect()
}
