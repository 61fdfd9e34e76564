//! Globs in paths: parsing them, matching them and expanding them on the host.

use std::ffi::OsStr;
use std::fs::{self, DirEntry};
use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobMatcher};
use touba_base::{RefusalCode, Result};

use super::reader::HostReader;

/// One name of a glob.
enum Part {
    /// `**`: any number of directories.
    AnyDepth,
    /// A name with no wildcard.
    Literal(Vec<u8>),
    /// A name with one `*`, as most are. It is matched without the cost of compiling it.
    Star {
        head: Vec<u8>,
        tail: Vec<u8>,
    },
    Compiled(GlobMatcher),
}

impl Part {
    fn parse(name: &OsStr) -> std::result::Result<Self, globset::Error> {
        let text = name.to_string_lossy();
        if text == "**" {
            return Ok(Self::AnyDepth);
        }
        if text.contains(['?', '[', '{', '\\']) || text.matches('*').count() > 1 {
            return Ok(Self::Compiled(GlobBuilder::new(&text).backslash_escape(true).build()?.compile_matcher()));
        }
        let bytes = name.as_encoded_bytes();
        Ok(match bytes.iter().position(|byte| *byte == b'*') {
            Some(star) => Self::Star { head: bytes[..star].into(), tail: bytes[star + 1..].into() },
            None => Self::Literal(bytes.into()),
        })
    }

    fn matches(&self, name: &OsStr) -> bool {
        let bytes = name.as_encoded_bytes();
        match self {
            Self::AnyDepth => true,
            Self::Literal(whole) => bytes == whole,
            Self::Star { head, tail } => bytes.strip_prefix(&head[..]).is_some_and(|rest| rest.ends_with(tail)),
            Self::Compiled(glob) => glob.is_match(name),
        }
    }
}

/// A path whose last names are a glob.
pub(crate) struct Glob {
    /// The directory in which matching starts.
    pub base: PathBuf,
    parts: Vec<Part>,
    /// Whether to enter a link to a directory where one name matches it. `**` never does.
    follows_links: bool,
}

pub(crate) fn has_wildcard(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().iter().any(|byte| b"*?[{".contains(byte))
}

/// Where a glob may begin, deepest first: at each ancestor that exists, up to the first that has no wildcard.
fn bases(path: &Path) -> impl Iterator<Item = &Path> {
    let wild = path.ancestors().take_while(|base| has_wildcard(base));
    let plain = path.ancestors().find(|base| !has_wildcard(base));
    wild.filter(|base| fs::symlink_metadata(base).is_ok()).chain(plain)
}

impl Glob {
    /// Gives `None` for a plain path. A path that exists is plain, whatever characters it holds.
    pub fn parse(path: &Path) -> Result<Option<Self>> {
        Self::beneath(bases(path).next().unwrap_or(path), path)
    }

    /// Every way to read a path as a glob. Making a file that is named like the glob takes none of them away.
    pub fn readings(path: &Path) -> Result<Vec<Self>> {
        let mut readings = Vec::new();
        for (index, base) in bases(path).enumerate() {
            match Self::beneath(base, path) {
                Ok(glob) => readings.extend(glob.map(|glob| Self { follows_links: true, ..glob })),
                // The first reading is the one that the user means. A directory above may have any name.
                Err(refusal) if index == 0 => return Err(refusal),
                Err(_) => {}
            }
        }
        Ok(readings)
    }

    /// Reads the part of `path` that follows `base` as a glob, if it has a wildcard.
    pub fn beneath(base: &Path, path: &Path) -> Result<Option<Self>> {
        let Some(glob) = path.strip_prefix(base).ok().filter(|glob| has_wildcard(glob)) else { return Ok(None) };
        let malformed = |flaw: String| {
            let hint = r"A glob may hold *, ?, [a-z], {a,b} and ** as a whole name. Write \ before one to mean itself.";
            RefusalCode::PathInvalid.because(format!("the glob {} is malformed: {flaw}", path.display()), hint)
        };
        if glob.iter().any(|name| name == "..") {
            return Err(malformed("`..` follows a wildcard".into()));
        }
        let mut parts = Vec::new();
        for name in glob {
            parts.push(Part::parse(name).map_err(|error| malformed(error.kind().to_string()))?);
        }
        Ok(Some(Self { base: base.to_owned(), parts, follows_links: false }))
    }

    /// Whether a path, relative to the base, is a match or lies in one.
    pub fn covers(&self, path: &Path) -> bool {
        let mut states = vec![0];
        for name in path {
            states = self.advance(&states, name, false);
            if self.is_match(&states) {
                return true;
            }
        }
        false
    }

    /// Calls `found` for each match beneath `directory`, which is where the base leads. A match is not entered, and
    /// nor is a directory that `may_enter` turns down.
    pub fn expand(
        &self,
        reader: &HostReader,
        directory: &Path,
        may_enter: &dyn Fn(&Path) -> bool,
        found: &mut dyn FnMut(&DirEntry) -> Result<()>,
    ) -> Result<()> {
        Expansion { glob: self, reader, may_enter, found }.enter(directory, &[0])
    }

    /// Takes one name of a path. A *state* is the index of a part that the next name may match.
    fn advance(&self, states: &[usize], name: &OsStr, is_link: bool) -> Vec<usize> {
        let mut next = Vec::new();
        for &state in states {
            for (index, part) in self.parts.iter().enumerate().skip(state) {
                let Part::AnyDepth = part else {
                    if part.matches(name) {
                        next.push(index + 1);
                    }
                    break;
                };
                // `**` takes this name, or takes nothing and leaves it to the part after.
                if index + 1 == self.parts.len() {
                    next.push(index + 1);
                } else if !is_link {
                    next.push(index);
                }
            }
        }
        next.sort_unstable();
        next.dedup();
        next
    }

    fn is_match(&self, states: &[usize]) -> bool {
        states.contains(&self.parts.len())
    }
}

/// The arguments of [`Glob::expand`], which stay the same at every depth.
struct Expansion<'a> {
    glob: &'a Glob,
    reader: &'a HostReader,
    may_enter: &'a dyn Fn(&Path) -> bool,
    found: &'a mut dyn FnMut(&DirEntry) -> Result<()>,
}

impl Expansion<'_> {
    fn enter(&mut self, directory: &Path, states: &[usize]) -> Result<()> {
        for entry in self.reader.list(directory)? {
            let is_link = entry.file_type().is_ok_and(|kind| kind.is_symlink());
            let next = self.glob.advance(states, &entry.file_name(), is_link);
            if self.glob.is_match(&next) {
                (self.found)(&entry)?;
                continue;
            }
            if next.is_empty() {
                continue;
            }
            let is_directory = entry.file_type().is_ok_and(|kind| kind.is_dir())
                || is_link && self.glob.follows_links && entry.path().is_dir();
            if is_directory && (self.may_enter)(&entry.path()) {
                self.enter(&entry.path(), &next)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Folder;

    #[test]
    fn a_glob_covers_its_matches_and_what_lies_in_them() {
        for (glob, path, expected) in [
            ("*.pem", "a.pem", true),
            ("*.pem", "d/a.pem", false),
            ("**/*.pem", "a.pem", true),
            ("**/*.pem", "d/e/a.pem", true),
            ("{a,b}/key?", "b/key1/inner", true),
            ("a*a", "a", false),
        ] {
            let parsed = Glob::beneath("/".as_ref(), &Path::new("/").join(glob)).unwrap().unwrap();
            assert_eq!(parsed.covers(path.as_ref()), expected, "{glob} {path}");
        }
    }

    #[test]
    fn a_file_named_like_a_glob_is_plain_but_takes_no_reading_away() {
        let folder = Folder::new();
        let path = folder.write("*.pem", "");
        assert!(Glob::parse(&path).unwrap().is_none());
        assert!(Glob::readings(&path).unwrap()[0].covers("a.pem".as_ref()));
    }

    #[test]
    fn any_depth_does_not_enter_a_link() {
        let folder = Folder::new();
        let file = folder.write("d/a.pem", "");
        folder.link("link", "d");
        let (glob, mut found) = (Glob::readings(&folder.path("**/*.pem")).unwrap().remove(0), Vec::new());
        let mut collect = |entry: &DirEntry| {
            found.push(entry.path());
            Ok(())
        };
        glob.expand(&HostReader::default(), &glob.base, &|_| true, &mut collect).unwrap();
        assert_eq!(found, [file]);
    }
}
