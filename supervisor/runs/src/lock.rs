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

use crate::drift::{Change, ChangeKind, PREPARE_AGAIN};
use crate::files::{Files, TextFile};
use crate::resolver::{BindingCode, ProjectCode};

const VERSION: &str = "touba-lock-v1";

/// The digests of all that a run is made of. Paths start at the project's directory, unless they lie outside it.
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
    pub(crate) fn parse(text: &TextFile) -> Result<Self> {
        text.parse_versioned("lock_version", VERSION, HardenedCode::SupplyChainEvidenceRequired, PREPARE_AGAIN)
    }

    /// Hashes the project as it is now, and pins each binding's code to what was found.
    pub(crate) fn pin<'a>(
        files: &mut Files,
        inputs: impl Iterator<Item = &'a str>,
        code: &mut ProjectCode,
    ) -> Result<Self> {
        let mut lock = Self { lock_version: VERSION.into(), ..Self::default() };
        let mut paths = BTreeSet::new();
        for (name, BindingCode { spec, .. }) in code.iter() {
            if let Some(entry) = &spec.view.entry {
                lock.handlers.insert(name.clone(), files.name_of(entry)?);
            }
            for (path, link) in spec.view.locked() {
                if let Some(target) = link {
                    lock.links.insert(files.name_of(path)?, target.to_string_lossy().into());
                } else {
                    paths.insert(path.as_os_str());
                }
            }
        }
        let pins = Arc::new(hash_all(paths.into_iter().map(Path::new))?);
        for (path, digest) in pins.iter() {
            lock.files.insert(files.name_of(path)?, hex::encode(digest));
        }
        for name in inputs {
            lock.files.insert(name.into(), files.text(name)?.sha256);
        }
        for binding in code.values_mut() {
            let spec = Arc::make_mut(&mut binding.spec);
            Arc::make_mut(&mut spec.view).pins = pins.clone();
        }
        Ok(lock)
    }

    /// Finds the first listed file that is no longer as it was. This serves when the code cannot be found by its
    /// policy.
    pub(crate) fn first_change(&self, files: &Files) -> Option<Change> {
        let mut buffer = vec![0; BUFFER_BYTES];
        for (name, digest) in &self.files {
            let change = match hash(&files.real(name), &mut buffer) {
                Ok(found) if hex::encode(found) == *digest => continue,
                Ok(_) => ChangeKind::Changed,
                Err(_) => ChangeKind::Removed,
            };
            return Some(Change { path: name.clone(), change });
        }
        None
    }

    /// Lists what has happened between this lock and a later one.
    pub(crate) fn changes(&self, now: &Self) -> Vec<Change> {
        let mut changes = Vec::new();
        for (old, new) in [(&self.files, &now.files), (&self.links, &now.links), (&self.handlers, &now.handlers)] {
            for name in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
                let change = match (old.get(name), new.get(name)) {
                    (old, new) if old == new => continue,
                    (Some(_), Some(_)) => ChangeKind::Changed,
                    (Some(_), None) => ChangeKind::Removed,
                    (None, _) => ChangeKind::Added,
                };
                changes.push(Change { path: name.clone(), change });
            }
        }
        changes
    }
}

const BUFFER_BYTES: usize = 128 << 10;

fn hash(path: &Path, buffer: &mut [u8]) -> io::Result<[u8; 32]> {
    let mut file = open_regular(path)?;
    let mut digest = Sha256::new();
    while let length @ 1.. = file.read(buffer)? {
        digest.update(&buffer[..length]);
    }
    Ok(digest.finalize().into())
}

fn hash_all<'a>(paths: impl Iterator<Item = &'a Path>) -> Result<HashMap<PathBuf, [u8; 32]>> {
    let mut buffer = vec![0; BUFFER_BYTES];
    let mut digests = HashMap::new();
    for path in paths {
        let digest = hash(path, &mut buffer).map_err(|error| {
            let message = format!("cannot read {}: {}", path.display(), text::cause(&error));
            RunCode::ProjectInvalid.because(message, "Check your own access to it.")
        })?;
        digests.insert(path.to_owned(), digest);
    }
    Ok(digests)
}
