//! `deny_paths`: what is hidden inside a tree that is shown.

use std::io::ErrorKind::{InvalidFilename, NotADirectory, NotFound};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use touba_base::paths::real_so_far;
use touba_base::{RefusalCode, text};

use crate::Result;
use crate::discover::Finder;
use crate::grants::invalid;
use crate::paths::Route;
use crate::pattern::Pattern;
use crate::view::Guard;

/// A list of paths and globs in a policy, as messages speak of it.
pub(crate) struct List {
    pub role: &'static str,
    key: &'static str,
    verb: &'static str,
}

const DENIED: List = List { role: ROLE, key: "sandbox.deny_paths", verb: "Deny" };
pub(crate) const PROTECTED: List = List { role: "protected path", key: "sandbox.protect_paths", verb: "Protect" };
const ROLE: &str = "denied path";

/// Each takes a mount, and so may each directory above it.
const MAX_MATCHES: usize = 256;

impl Finder {
    /// Call this last: a denial beats whatever else would show the path. `needed` cannot be denied.
    pub fn deny(&mut self, paths: &[PathBuf], needed: &[&Path]) -> Result<()> {
        let mut routes = Vec::new();
        for path in paths {
            let found = self.follow_all(&DENIED, path)?;
            if found.is_empty() && self.may_come_into_a_grant(path)? {
                self.notes.push(format!("The denied path {} hides nothing at present.", path.display()));
            } else if found.is_empty() {
                self.warnings.push(outside_every_grant(DENIED.role, path));
            }
            routes.extend(found);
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

    /// Follows a path as it stands, and whatever it matches as a glob. Leaves out what is not shown anyway.
    pub fn follow_all(&mut self, list: &List, path: &Path) -> Result<Vec<Route>> {
        let mut routes = Vec::new();
        for found in self.matches(list, path)? {
            routes.extend(self.follow_listed(list, &found)?.filter(|route| self.is_related(&route.real)));
        }
        Ok(routes)
    }

    /// Whether a path or glob that matches nothing now could match something that is shown to a later call.
    fn may_come_into_a_grant(&self, path: &Path) -> Result<bool> {
        let is_near_a_grant = |glob: &Pattern| glob.base != Path::new("/") && self.is_related(&real_so_far(&glob.base));
        Ok(self.is_related(&real_so_far(path)) || Pattern::readings(path)?.iter().any(is_near_a_grant))
    }

    fn matches(&mut self, list: &List, path: &Path) -> Result<Vec<PathBuf>> {
        refuse_tilde(list, path)?;
        let (mut matches, mut mounts) = (vec![path.to_owned()], 0);
        for pattern in Pattern::readings(path)? {
            if self.follow_listed(list, &pattern.base)?.is_none() {
                continue;
            }
            let may_enter = |directory: &Path| directory.canonicalize().map_or(true, |real| self.is_related(&real));
            pattern.expand(&pattern.base, &may_enter, &mut |entry| {
                let path = entry.path();
                mounts += usize::from(
                    path.canonicalize().is_ok_and(|real| self.view.covering(&real).any(|(tree, _)| tree != real)),
                );
                if mounts > MAX_MATCHES {
                    let message =
                        format!("a glob in `{}` matches more than the limit of {MAX_MATCHES} paths", list.key);
                    let hint = format!("{} the directories that hold them.", list.verb);
                    return Err(RefusalCode::UnsupportedPolicy.because(message, hint));
                }
                matches.push(path);
                Ok(())
            })?;
        }
        Ok(matches)
    }

    /// A path that cannot be looked at may still be there, behind a mode that a handler can change back.
    fn follow_listed(&mut self, list: &List, path: &Path) -> Result<Option<Route>> {
        match self.walker.follow(path) {
            Ok(route) => Ok(Some(route)),
            Err(error) if matches!(error.kind(), NotFound | NotADirectory | InvalidFilename) => Ok(None),
            Err(error) => {
                let flaw = format!("cannot be checked: {}", text::cause(&error));
                let hint = format!("Restore your access to it, or {} the directory above.", list.verb.to_lowercase());
                Err(invalid(list.role, path, flaw, hint))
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

/// The usual cause is a path that was written as in `.gitignore`.
pub fn outside_every_grant(role: &str, path: &Path) -> String {
    let path = path.display();
    format!(
        "The {role} {path} lies outside every grant, so it hides nothing and protects nothing. Check where it \
         starts: unlike in .gitignore, a leading / means the host's root directory."
    )
}

/// A path that matches nothing is no error, so this mistake would go unnoticed.
fn refuse_tilde(list: &List, path: &Path) -> Result<()> {
    match path.ancestors().any(|above| above.ends_with("~") && !above.exists()) {
        true => {
            Err(invalid(list.role, path, "would match nothing", "Touba does not expand `~`. Write the path in full."))
        }
        false => Ok(()),
    }
}

/// The same denials for a supervisor that opens files itself. They also cover names that do not exist yet.
#[derive(Default)]
pub struct Denials {
    paths: Vec<PathBuf>,
    /// Each with whether it is in lower case: on some file systems `.ENV` opens `.env`.
    globs: Vec<(Pattern, bool)>,
}

/// Denials, with their links followed as they stand now.
pub struct Denied<'a> {
    /// Real paths, whose last names may be absent.
    paths: Vec<PathBuf>,
    /// Devices and inodes, which a hard link or another spelling shares.
    files: Vec<(u64, u64)>,
    globs: Vec<(PathBuf, &'a Pattern, bool)>,
}

impl Denials {
    /// The paths are absolute.
    pub fn new(paths: Vec<PathBuf>) -> Result<Self> {
        Self::of(&DENIED, paths)
    }

    /// For paths to which only writing is denied.
    pub fn of_writing(paths: Vec<PathBuf>) -> Result<Self> {
        Self::of(&PROTECTED, paths)
    }

    fn of(list: &List, paths: Vec<PathBuf>) -> Result<Self> {
        let mut globs = Vec::new();
        for path in &paths {
            refuse_tilde(list, path)?;
            for pattern in Pattern::readings(path)? {
                let lower = lower_case(path.strip_prefix(&pattern.base).unwrap_or(path));
                let folded = Pattern::beneath(&pattern.base, &pattern.base.join(lower)).ok().flatten();
                globs.extend([(pattern, false)].into_iter().chain(folded.map(|folded| (folded, true))));
            }
        }
        Ok(Self { paths, globs })
    }

    pub fn now(&self) -> Denied<'_> {
        let files = self.paths.iter().filter_map(|path| path.metadata().ok());
        Denied {
            paths: self.paths.iter().map(|path| real_so_far(path)).collect(),
            files: files.map(|stat| (stat.dev(), stat.ino())).collect(),
            globs: self.globs.iter().map(|(glob, is_lower)| (real_so_far(&glob.base), glob, *is_lower)).collect(),
        }
    }
}

impl Denied<'_> {
    pub fn covers(&self, path: &Path) -> bool {
        let is_match = |(base, glob, is_lower): &(PathBuf, &Pattern, bool)| {
            path.strip_prefix(base)
                .is_ok_and(|rest| if *is_lower { glob.covers(&lower_case(rest)) } else { glob.covers(rest) })
        };
        self.paths.iter().any(|denied| path.starts_with(denied)) || self.globs.iter().any(is_match)
    }

    pub fn is(&self, file: &impl MetadataExt) -> bool {
        self.files.contains(&(file.dev(), file.ino()))
    }
}

fn lower_case(path: &Path) -> PathBuf {
    path.as_os_str().to_ascii_lowercase().into()
}
