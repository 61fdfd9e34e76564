//! Finds what an entry of `deny_paths` or `protect_paths` stands for, as a path and as a glob.

use std::io::ErrorKind::{InvalidFilename, NotADirectory, NotFound};
use std::path::{Path, PathBuf};

use touba_base::{RefusalCode, Result, text};

use crate::host::glob::Glob;
use crate::host::reader::HostReader;
use crate::host::route::Route;
use crate::refusals::invalid_path;
use crate::view::tree::FileTree;

/// How many paths inside shown trees one glob may match. Each is restricted by itself, and so is each directory above.
const MAX_MATCHES: usize = 256;

/// One of a policy's lists of paths and globs, as messages speak of it.
pub(crate) struct PathList {
    pub label: &'static str,
    key: &'static str,
    verb: &'static str,
}

pub(crate) const DENIED: PathList = PathList { label: "denied path", key: "sandbox.deny_paths", verb: "Deny" };
pub(crate) const PROTECTED: PathList =
    PathList { label: "protected path", key: "sandbox.protect_paths", verb: "Protect" };

impl PathList {
    /// Follows a path as it stands, and whatever it matches as a glob. It leaves out what is not shown anyway.
    pub fn follow_all(&self, reader: &HostReader, tree: &FileTree, path: &Path) -> Result<Vec<Route>> {
        self.refuse_tilde(path)?;
        let mut routes = Vec::new();
        for found in self.matches(reader, tree, path)? {
            routes.extend(self.follow(reader, &found)?.filter(|route| tree.shows_anything_near(&route.real)));
        }
        Ok(routes)
    }

    /// Refuses a `~` that a shell did not expand. A path that matches nothing is no error, so it would go unnoticed.
    pub fn refuse_tilde(&self, path: &Path) -> Result<()> {
        if path.ancestors().any(|above| above.ends_with("~") && !above.exists()) {
            let hint = "Touba does not expand `~`. Write the path in full.";
            return Err(invalid_path(self.label, path, "would match nothing", hint));
        }
        Ok(())
    }

    fn matches(&self, reader: &HostReader, tree: &FileTree, path: &Path) -> Result<Vec<PathBuf>> {
        let may_enter =
            |directory: &Path| directory.canonicalize().map_or(true, |real| tree.shows_anything_near(&real));
        let mut matches = vec![path.to_owned()];
        let mut count = 0;
        for glob in Glob::readings(path)? {
            if self.follow(reader, &glob.base)?.is_none() {
                continue;
            }
            glob.expand(reader, &glob.base, &may_enter, &mut |entry| {
                let path = entry.path();
                if path.canonicalize().is_ok_and(|real| tree.covering(&real).any(|(above, _)| above != real)) {
                    count += 1;
                }
                if count > MAX_MATCHES {
                    let message =
                        format!("a glob in `{}` matches more than the limit of {MAX_MATCHES} paths", self.key);
                    let hint = format!("{} the directories that hold them.", self.verb);
                    return Err(RefusalCode::UnsupportedPolicy.because(message, hint));
                }
                matches.push(path);
                Ok(())
            })?;
        }
        Ok(matches)
    }

    /// A path that cannot be looked at is refused: it may still be there, behind a mode that a handler can change back.
    fn follow(&self, reader: &HostReader, path: &Path) -> Result<Option<Route>> {
        match reader.follow(path) {
            Ok(route) => Ok(Some(route)),
            Err(error) if matches!(error.kind(), NotFound | NotADirectory | InvalidFilename) => Ok(None),
            Err(error) => {
                let flaw = format!("cannot be checked: {}", text::cause(&error));
                let hint = format!("Restore your access to it, or {} the directory above.", self.verb.to_lowercase());
                Err(invalid_path(self.label, path, flaw, hint))
            }
        }
    }
}
