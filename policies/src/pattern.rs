//! Walks directories, and expands globs.

use std::ffi::OsStr;
use std::fs::DirEntry;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use globset::{GlobBuilder, GlobMatcher};
use nix::unistd::{AccessFlags, access, geteuid};
use touba_base::{Refusal, RefusalCode, text};

use crate::Result;

type Filter<'a> = dyn Fn(&Path) -> bool + 'a;
type Visitor<'a> = dyn FnMut(&DirEntry) -> Result<()> + 'a;

/// One name of a glob.
enum Part {
    /// `**`: any number of directories.
    AnyDepth,
    Name(GlobMatcher),
    /// A name with at most one `*`, as most are. It is matched without the cost of compiling it.
    Simple(Vec<u8>, Option<Vec<u8>>),
}

impl Part {
    fn parse(name: &OsStr) -> std::result::Result<Self, globset::Error> {
        let text = name.to_string_lossy();
        if text == "**" {
            return Ok(Self::AnyDepth);
        }
        if text.contains(['?', '[', '{', '\\']) || text.matches('*').count() > 1 {
            return Ok(Self::Name(GlobBuilder::new(&text).backslash_escape(true).build()?.compile_matcher()));
        }
        let mut halves = name.as_encoded_bytes().split(|byte| *byte == b'*').map(<[u8]>::to_vec);
        Ok(Self::Simple(halves.next().unwrap_or_default(), halves.next()))
    }

    fn matches(&self, name: &OsStr) -> bool {
        let bytes = name.as_encoded_bytes();
        match self {
            Self::AnyDepth => true,
            Self::Name(glob) => glob.is_match(name),
            Self::Simple(whole, None) => bytes == whole,
            Self::Simple(head, Some(tail)) => bytes.strip_prefix(&head[..]).is_some_and(|rest| rest.ends_with(tail)),
        }
    }
}

/// A path whose last names are a glob.
pub(crate) struct Pattern {
    /// The directory in which matching starts.
    pub base: PathBuf,
    parts: Vec<Part>,
    /// Enters a link to a directory where one name matches it. `**` never does.
    follows_links: bool,
}

fn has_wildcard(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().iter().any(|byte| b"*?[{".contains(byte))
}

/// Where a glob may begin, deepest first: at each ancestor that exists, up to the first that has no wildcard.
fn bases(path: &Path) -> impl Iterator<Item = &Path> {
    let (wild, plain) =
        (path.ancestors().take_while(|base| has_wildcard(base)), path.ancestors().find(|base| !has_wildcard(base)));
    wild.filter(|base| fs::symlink_metadata(base).is_ok()).chain(plain)
}

impl Pattern {
    /// `None` for a plain path. A path that exists is plain, whatever characters it holds.
    pub fn parse(path: &Path) -> Result<Option<Self>> {
        Self::beneath(bases(path).next().unwrap_or(path), path)
    }

    /// Every way to read a path as a glob. Making a file that is named like the glob takes none of them away.
    pub fn readings(path: &Path) -> Result<Vec<Self>> {
        let mut readings = bases(path).map(|base| Self::beneath(base, path));
        let first = readings.next().transpose()?.flatten();
        let all = first.into_iter().chain(readings.filter_map(|reading| reading.ok().flatten()));
        Ok(all.map(|pattern| Self { follows_links: true, ..pattern }).collect())
    }

    pub fn beneath(base: &Path, path: &Path) -> Result<Option<Self>> {
        let Some(glob) = path.strip_prefix(base).ok().filter(|glob| has_wildcard(glob)) else { return Ok(None) };
        let malformed = |flaw: String| {
            let hint = r"A glob may hold *, ?, [a-z], {a,b} and ** as a whole name. Write \ before one to mean itself.";
            RefusalCode::PathInvalid.because(format!("the glob {} is malformed: {flaw}", path.display()), hint)
        };
        if glob.iter().any(|name| name == "..") {
            return Err(malformed("`..` follows a wildcard".into()));
        }
        let parts = glob.iter().map(Part::parse).collect::<std::result::Result<_, _>>();
        Ok(Some(Self {
            base: base.to_owned(),
            follows_links: false,
            parts: parts.map_err(|error| malformed(error.kind().to_string()))?,
        }))
    }

    /// Whether a path beneath the base is a match, or lies in one.
    pub fn covers(&self, path: &Path) -> bool {
        let mut states = vec![0];
        path.iter().any(|name| {
            states = self.advance(&states, name, false);
            states.contains(&self.parts.len())
        })
    }

    /// `states` are the parts that this name may match. Gives those for the next.
    fn advance(&self, states: &[usize], name: &OsStr, is_link: bool) -> Vec<usize> {
        let mut next = Vec::new();
        for &state in states {
            for (index, part) in self.parts.iter().enumerate().skip(state) {
                if let Part::AnyDepth = part {
                    next.extend(if index + 1 == self.parts.len() {
                        Some(index + 1)
                    } else {
                        (!is_link).then_some(index)
                    });
                    continue;
                }
                next.extend(part.matches(name).then_some(index + 1));
                break;
            }
        }
        next.sort_unstable();
        next.dedup();
        next
    }

    /// Calls `found` for each match beneath `directory`, the real path of the base. A match is not entered.
    pub fn expand(&self, directory: &Path, may_enter: &Filter, found: &mut Visitor) -> Result<()> {
        self.expand_from(directory, &[0], may_enter, found)
    }

    fn expand_from(&self, directory: &Path, states: &[usize], may_enter: &Filter, found: &mut Visitor) -> Result<()> {
        for entry in entries(directory)? {
            let is_link = entry.file_type().is_ok_and(|kind| kind.is_symlink());
            let next = self.advance(states, &entry.file_name(), is_link);
            let is_directory = || {
                entry.file_type().is_ok_and(|kind| kind.is_dir())
                    || is_link && self.follows_links && entry.path().is_dir()
            };
            if next.contains(&self.parts.len()) {
                found(&entry)?;
            } else if !next.is_empty() && is_directory() && may_enter(&entry.path()) {
                self.expand_from(&entry.path(), &next, may_enter, found)?;
            }
        }
        Ok(())
    }
}

/// What a directory holds. One that has just vanished holds nothing, and nor does one that no handler can enter.
pub(crate) fn entries(directory: &Path) -> Result<Vec<DirEntry>> {
    crate::witness::reading(directory);
    match fs::read_dir(directory).and_then(Iterator::collect) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        Err(_) if is_closed(directory) => Ok(Vec::new()),
        listed => listed.map_err(|error| unlistable(directory, &error)),
    }
}

/// Its owner could change its mode, and with the right to search, a name can be opened without being listed.
fn is_closed(directory: &Path) -> bool {
    directory.metadata().is_ok_and(|stat| stat.uid() != geteuid().as_raw())
        && access(directory, AccessFlags::X_OK).is_err()
}

fn unlistable(directory: &Path, error: &io::Error) -> Refusal {
    let message = format!("cannot list {}: {}", directory.display(), text::cause(error));
    RefusalCode::PathInvalid.because(message, "Make it readable, or name a path that does not include it.")
}
