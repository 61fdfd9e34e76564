//! `deny_paths`: what is hidden inside a tree that is shown.

use std::io::ErrorKind::{InvalidFilename, NotADirectory, NotFound};
use std::path::{Path, PathBuf};

use crate::discover::Finder;
use crate::grants::invalid;
use crate::paths::Route;
use crate::pattern::Pattern;
use crate::view::Guard;
use crate::{RefusalCode, Result, text};

const ROLE: &str = "denied path";

/// Each takes a mount, and so may each directory above it.
const MAX_HIDDEN: usize = 256;

impl Finder {
    /// Call this last: a denial beats whatever else would show the path. `needed` cannot be denied.
    pub fn deny(&mut self, paths: &[PathBuf], needed: &[&Path]) -> Result<()> {
        let mut routes = Vec::new();
        for path in paths {
            let before = routes.len();
            for found in self.matches(path)? {
                routes.extend(self.follow_denied(&found)?.filter(|route| self.is_related(&route.real)));
            }
            if routes.len() == before {
                self.notes.push(format!("The denied path {} hides nothing at present.", path.display()));
            }
        }
        for route in &routes {
            if let Some(needed) = needed.iter().find(|needed| needed.starts_with(&route.real)) {
                let flaw = format!("would hide {}, which the call needs", needed.display());
                return Err(invalid(ROLE, &route.real, flaw, "Deny a narrower path."));
            }
            // Nothing can be mounted on a link. With the link gone, the next call would not hide what it led to.
            let is_named = || routes.iter().any(|other| other.links.is_empty() && route.real.starts_with(&other.real));
            if let Some(link) = route.links.iter().find(|link| self.is_writable(&link.path)).filter(|_| !is_named()) {
                let hint = format!("Deny {} as well.", route.real.display());
                return Err(invalid(ROLE, &link.path, "is a link that the handler could remove", hint));
            }
        }
        routes.iter().for_each(|route| self.guard(&route.real, Guard::Denied));
        Ok(())
    }

    /// The path as it stands, and whatever it matches as a glob.
    fn matches(&mut self, path: &Path) -> Result<Vec<PathBuf>> {
        // A denial that matches nothing is no error, so this mistake would go unnoticed.
        if path.ancestors().any(|above| above.ends_with("~") && !above.exists()) {
            return Err(invalid(
                ROLE,
                path,
                "would match nothing",
                "Touba does not expand `~`. Write the path in full.",
            ));
        }
        let (mut matches, mut mounts) = (vec![path.to_owned()], 0);
        for pattern in Pattern::readings(path)? {
            if self.follow_denied(&pattern.base)?.is_none() {
                continue;
            }
            let may_enter = |directory: &Path| directory.canonicalize().map_or(true, |real| self.is_related(&real));
            pattern.expand(&pattern.base, &may_enter, &mut |entry| {
                let path = entry.path();
                mounts += usize::from(
                    path.canonicalize().is_ok_and(|real| self.view.covering(&real).any(|(tree, _)| tree != real)),
                );
                if mounts > MAX_HIDDEN {
                    let message =
                        format!("a glob in `sandbox.deny_paths` matches more than the limit of {MAX_HIDDEN} paths");
                    return Err(RefusalCode::UnsupportedPolicy.because(message, "Deny the directories that hold them."));
                }
                matches.push(path);
                Ok(())
            })?;
        }
        Ok(matches)
    }

    /// A path that cannot be looked at may still be there, behind a mode that a handler can change back.
    fn follow_denied(&mut self, path: &Path) -> Result<Option<Route>> {
        match self.walker.follow(path) {
            Ok(route) => Ok(Some(route)),
            Err(error) if matches!(error.kind(), NotFound | NotADirectory | InvalidFilename) => Ok(None),
            Err(error) => {
                let flaw = format!("cannot be checked: {}", text::cause(&error));
                Err(invalid(ROLE, path, flaw, "Restore your access to it, or deny the directory above."))
            }
        }
    }

    /// Whether anything at, above or beneath a path is shown.
    fn is_related(&self, path: &Path) -> bool {
        self.view.covering(path).next().is_some()
            || self.view.entries.get(path).is_some()
            || self.view.beneath(path).next().is_some()
    }
}
