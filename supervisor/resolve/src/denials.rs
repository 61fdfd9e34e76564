//! A policy's denied or protected paths, for a supervisor that opens files itself, as the agent tools do.
//!
//! Unlike a view, which restricts what exists when it is resolved, these also cover names that do not exist yet.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use touba_base::Result;
use touba_base::paths::real_so_far;

use crate::host::glob::Glob;
use crate::restrict::listed::{DENIED, PROTECTED, PathList};

/// A list of absolute paths and globs.
#[derive(Default)]
pub struct Denials {
    paths: Vec<PathBuf>,
    globs: Vec<DeniedGlob>,
}

struct DeniedGlob {
    glob: Glob,
    /// Whether the glob is in lower case, and is to be matched so. On some file systems `.ENV` opens `.env`.
    is_folded: bool,
}

/// [`Denials`], with their links followed as they stand now.
pub struct CurrentDenials<'a> {
    /// Real paths, whose last names may be absent.
    paths: Vec<PathBuf>,
    /// Devices and inodes, which a hard link or another spelling shares.
    files: Vec<(u64, u64)>,
    /// Each glob, with the real path of its base.
    globs: Vec<(PathBuf, &'a DeniedGlob)>,
}

impl Denials {
    /// Takes a policy's `deny_paths`.
    pub fn new(paths: Vec<PathBuf>) -> Result<Self> {
        Self::of(&DENIED, paths)
    }

    /// Takes a policy's `protect_paths`, to which only writing is denied.
    pub fn of_writing(paths: Vec<PathBuf>) -> Result<Self> {
        Self::of(&PROTECTED, paths)
    }

    fn of(list: &PathList, paths: Vec<PathBuf>) -> Result<Self> {
        let mut globs = Vec::new();
        for path in &paths {
            list.refuse_tilde(path)?;
            for glob in Glob::readings(path)? {
                let lower = lower_case(path.strip_prefix(&glob.base).unwrap_or(path));
                if let Ok(Some(folded)) = Glob::beneath(&glob.base, &glob.base.join(lower)) {
                    globs.push(DeniedGlob { glob: folded, is_folded: true });
                }
                globs.push(DeniedGlob { glob, is_folded: false });
            }
        }
        Ok(Self { paths, globs })
    }

    pub fn now(&self) -> CurrentDenials<'_> {
        let files = self.paths.iter().filter_map(|path| path.metadata().ok());
        CurrentDenials {
            paths: self.paths.iter().map(|path| real_so_far(path)).collect(),
            files: files.map(|stat| (stat.dev(), stat.ino())).collect(),
            globs: self.globs.iter().map(|denied| (real_so_far(&denied.glob.base), denied)).collect(),
        }
    }
}

impl CurrentDenials<'_> {
    /// Whether a real path is denied, or lies in what is.
    pub fn covers(&self, path: &Path) -> bool {
        let is_match = |(base, denied): &(PathBuf, &DeniedGlob)| {
            let Ok(rest) = path.strip_prefix(base) else { return false };
            if denied.is_folded { denied.glob.covers(&lower_case(rest)) } else { denied.glob.covers(rest) }
        };
        self.paths.iter().any(|denied| path.starts_with(denied)) || self.globs.iter().any(is_match)
    }

    /// Whether a file is one that is denied by its name, under whatever name it was reached.
    pub fn is(&self, file: &impl MetadataExt) -> bool {
        self.files.contains(&(file.dev(), file.ino()))
    }
}

fn lower_case(path: &Path) -> PathBuf {
    path.as_os_str().to_ascii_lowercase().into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Folder;

    #[test]
    fn a_denial_covers_absent_names_other_cases_and_hard_links() {
        let folder = Folder::new();
        std::fs::hard_link(folder.write("key", ""), folder.path("alias")).unwrap();
        let denials = Denials::new(folder.paths(&["key", "**/*.pem"])).unwrap();
        let now = denials.now();
        assert!(now.covers(&folder.path("new/A.PEM")) && !now.covers(&folder.path("new/a.txt")));
        assert!(now.is(&folder.path("alias").metadata().unwrap()) && !now.is(&folder.root.metadata().unwrap()));
    }
}
