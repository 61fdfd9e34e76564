//! A person's own view of a workspace's files: listing, opening and saving them.
//!
//! The comments on fields become descriptions in Studio's OpenAPI document.

use std::os::fd::AsRawFd;
use std::path::Path;

use nix::fcntl::OFlag;
use schemars::JsonSchema;
use serde::Serialize;
use touba_base::{Redactor, Result, ToolCode};
use touba_engine::own_places;
use touba_records::sha256;
use touba_workspace::{ToolEnd, WorkspaceRecords};

use crate::files::change::{FileWrite, WriteRecord};
use crate::files::encoding::Text;
use crate::files::rewrite::rewritten;
use crate::files::swap::FileVersion;
use crate::paths::{DRAFT_PREFIX, WorkspacePaths, unusable};
use crate::quoted;
use crate::workspace::Workspace;

/// The files that are kept from an agent, and that a person may edit.
const SETTINGS: [&str; 4] = ["touba.project.json", "touba.manifest.json", "touba.hardened-profile.json", "prumo.json"];
const UNLISTED: [&str; 2] = [".git", ".touba"];
const MAX_ENTRIES: usize = 2000;
const MAX_DOCUMENT_BYTES: usize = 1 << 20;

/// The entries of one directory.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Listing")]
pub struct DirectoryListing {
    /// Directories first, and by name.
    pub items: Vec<DirectoryEntry>,
    /// It has more than 2,000 entries.
    pub truncated: bool,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[schemars(rename = "Listed")]
pub struct DirectoryEntry {
    kind: EntryKind,
    /// Its path from the project's directory.
    path: String,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum EntryKind {
    Directory,
    File,
    Link,
}

/// A text file.
#[derive(Serialize, JsonSchema)]
pub struct Document {
    /// The file's path, with its links followed.
    pub path: String,
    /// The last name of the path that was asked for is a link. Such a path cannot be removed.
    pub link: bool,
    /// Its text with LF, whatever line endings and encoding the file has. A save keeps those.
    pub content: String,
    /// The SHA-256 of its bytes, which a save must name.
    pub version: String,
    pub writable: bool,
}

/// What came of saving or removing a file.
#[derive(Serialize, JsonSchema)]
pub struct Saved {
    /// The file's new version, which is null if it was removed.
    pub version: Option<String>,
    /// The id, in the history, of the version that was replaced.
    pub archived: String,
}

impl Workspace {
    /// Opens a workspace for a person, by its real path. This reads no settings, which may be what needs mending, and
    /// works on a host that cannot confine.
    pub fn of_a_person(root: &Path, redactor: Redactor) -> Result<Self> {
        let records = WorkspaceRecords::of(root)?;
        records.make()?;
        let mut paths = WorkspacePaths::open(root.into(), root.into(), &[], own_places())?;
        paths.released = &SETTINGS;
        Ok(Self { records, paths, redactor, notes: Default::default() })
    }

    /// Lists a directory, without git's and Touba's own.
    pub fn list(&self, asked: &str) -> Result<DirectoryListing> {
        let (path, _) = self.paths.locate_existing(asked)?;
        let failed = |error| unusable(&path, &error);
        let opened = self.paths.open_exactly(&path, OFlag::O_RDONLY | OFlag::O_DIRECTORY);
        let directory = opened.map_err(|errno| failed(errno.into()))?;
        let found = std::fs::read_dir(format!("/proc/self/fd/{}", directory.as_raw_fd())).map_err(failed)?;
        let listed = |entry: std::fs::DirEntry| {
            let name = entry.file_name().into_string().ok()?;
            let kind = match entry.file_type().ok()? {
                _ if UNLISTED.contains(&&*name) || name.starts_with(DRAFT_PREFIX) => return None,
                kind if kind.is_dir() => EntryKind::Directory,
                kind if kind.is_symlink() => EntryKind::Link,
                _ => EntryKind::File,
            };
            Some(DirectoryEntry { kind, path: path.join(name).to_string_lossy().into() })
        };
        let mut entries: Vec<_> = found.flatten().filter_map(listed).take(MAX_ENTRIES + 1).collect();
        let truncated = entries.len() > MAX_ENTRIES;
        entries.sort();
        entries.truncate(MAX_ENTRIES);
        Ok(DirectoryListing { items: entries, truncated })
    }

    /// Reads a text file for editing.
    pub fn open(&self, asked: &str) -> Result<Document> {
        let place = self.paths.locate(asked)?;
        check_size(asked, place.stat.as_ref().map_or(0, |stat| stat.len() as usize))?;
        let missing = || unusable(asked.as_ref(), &nix::errno::Errno::ENOENT.into());
        let FileVersion { bytes, .. } = self.read_whole(&place)?.ok_or_else(missing)?;
        let text = Text::of(&bytes).ok_or_else(|| {
            ToolCode::FileBinary
                .because(format!("{} is not a text file", quoted(asked)), "Open it with another program.")
        })?;
        Ok(Document {
            path: place.path.to_string_lossy().into(),
            link: self.paths.entry_named(asked)? != place.path,
            content: text.folded_text(),
            version: sha256(&bytes),
            writable: self.paths.locate_writable(asked).is_ok(),
        })
    }

    /// Saves a file, and archives its old version. No content removes the file, but never through a link.
    ///
    /// `version` is the one that was opened, or none for a new file.
    pub fn save(&self, path: &str, content: Option<&str>, version: Option<&str>) -> Result<Saved> {
        let cause = if content.is_some() { "save" } else { "remove" };
        self.decide(cause, path, |end: &mut ToolEnd| {
            let change = FileWrite { path, cause, makes_parents: true, mode: None };
            let mut saved = None;
            let WriteRecord { archived, .. } = self.write(&change, end, &mut |real, old| {
                if content.is_none() {
                    self.refuse_to_remove_a_link(path, real)?;
                }
                let new = self.revised(real, old, content, version)?;
                saved = new.as_deref().map(sha256);
                Ok(new)
            })?;
            Ok(Saved { version: saved, archived })
        })
    }

    /// Records what a save would do as a proposal, and gives its id.
    pub fn suggest(&self, path: &str, content: &str, version: Option<&str>) -> Result<String> {
        self.on_the_record(self.call_of("author", Some(path)), |end| {
            let _lock = self.records.lock()?;
            let change = FileWrite { path, cause: "author", makes_parents: true, mode: None };
            let id = self.propose(&change, &mut |path, old| self.revised(path, old, Some(content), version))?;
            end.proposal = Some(id.clone());
            Ok(id)
        })
    }

    /// `real` is where `asked` leads. Removing that would take a link's target. The link itself is not removed either,
    /// because the history holds only the bytes of files, and could not bring it back.
    fn refuse_to_remove_a_link(&self, asked: &str, real: &Path) -> Result<()> {
        if self.paths.entry_named(asked)? == real {
            return Ok(());
        }
        let message = format!("{} is a link to {}, and the history cannot keep a link", quoted(asked), quoted(real));
        let hint = "Nothing was removed. Remove the link with `rm`, or open the file that it leads to and remove that.";
        Err(ToolCode::FileUnusable.because(message, hint))
    }

    /// Gives a file's new bytes, provided that it is still the `version` that was opened.
    fn revised(
        &self,
        path: &Path,
        old: Option<&FileVersion>,
        new: Option<&str>,
        version: Option<&str>,
    ) -> Result<Option<Vec<u8>>> {
        let name = quoted(path);
        match (old.map(|old| sha256(&old.bytes)).as_deref(), version) {
            (now, then) if now == then => {}
            (_, None) => return Err(ToolCode::FileExists.because(format!("{name} exists"), "Open it first.")),
            (now, _) => {
                let message = format!("{name} was {} after it was opened", now.map_or("removed", |_| "changed"));
                return Err(ToolCode::FileChanged.because(message, "Nothing was written. Open it again, and merge."));
            }
        }
        let Some(new) = new else { return Ok(None) };
        check_size(path, new.len())?;
        if old.is_some_and(|old| self.would_lose_a_secret(old, new)) {
            let message = format!("{name} holds a secret, which is shown as [redacted]");
            return Err(ToolCode::FileUnusable.because(message, "Remove that line, or use another editor."));
        }
        match old.and_then(|old| Text::of(&old.bytes)) {
            Some(old) => rewritten(path, old, new).map(Some),
            None => Ok(Some(new.into())),
        }
    }
}

fn check_size(path: impl AsRef<std::ffi::OsStr>, bytes: usize) -> Result<()> {
    if bytes <= MAX_DOCUMENT_BYTES {
        return Ok(());
    }
    let message = format!("{} is, or would be, larger than the editor's limit of 1 MiB", quoted(path));
    Err(ToolCode::FileTooLarge.because(message, "Use another editor."))
}
