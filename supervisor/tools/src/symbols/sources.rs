//! Finds and reads the source files beneath a path, in order, and hands them on in batches.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use memchr::memmem;
use nix::dir::{Dir, Type};
use nix::fcntl::OFlag;
use tokio::sync::mpsc;
use touba_base::{Redactor, Result, ToolCode, text};
use touba_resolve::CurrentDenials;

use super::languages::{self, Language};
use super::{Skipped, parser};
use crate::files::encoding::Text;
use crate::paths::{WorkspacePaths, unusable};
use crate::quoted;
use crate::tasks::Deadline;
use crate::workspace::Workspace;

const MAX_SOURCE_BYTES: u64 = 2 << 20;
/// Parsing this much takes many times as long as starting a sandbox.
const BATCH_BYTES: usize = 1 << 20;
const MAX_BATCH_FILES: usize = 2048;
const MAX_DEPTH: usize = 200;
/// A later one overrides an earlier.
const IGNORE_FILES: [&str; 3] = [".git/info/exclude", ".gitignore", ".ignore"];

/// The sources that one parser is given.
#[derive(Default)]
pub(super) struct Batch {
    pub paths: Vec<String>,
    /// The parser's input, with a frame for each path.
    pub frames: Vec<u8>,
    pub skipped: Vec<Skipped>,
}

/// Walks a part of the workspace, and sends its sources on in batches.
pub(super) struct Sources<'a> {
    paths: &'a WorkspacePaths,
    redactor: &'a Redactor,
    denied: CurrentDenials<'a>,
    /// A file without this text cannot have a symbol of the name.
    needle: memmem::Finder<'a>,
    deadline: &'a Deadline,
    /// The ignore rules of the directories above, outermost first.
    ignored: Vec<Gitignore>,
    batch: Batch,
    sender: mpsc::Sender<Batch>,
}

impl<'a> Sources<'a> {
    pub fn new(
        Workspace { paths, redactor, .. }: &'a Workspace,
        name: Option<&'a str>,
        deadline: &'a Deadline,
        sender: mpsc::Sender<Batch>,
    ) -> Self {
        let needle =
            memmem::Finder::new(name.unwrap_or_default().split('*').max_by_key(|part| part.len()).unwrap_or_default());
        Self {
            paths,
            redactor,
            denied: paths.denied(),
            needle,
            deadline,
            ignored: Vec::new(),
            batch: Batch::default(),
            sender,
        }
    }

    /// Reads a file, or all the sources beneath a directory. What is asked for by name is read even if it is ignored.
    pub fn read(mut self, asked: &str) -> Result<()> {
        let (path, stat) = self.paths.locate_existing(asked)?;
        if stat.is_dir() {
            let above: Vec<_> = path.ancestors().skip(1).collect();
            self.ignored = above.into_iter().rev().map(|directory| self.ignored_in(directory)).collect();
            let entries = self.entries(&path).map_err(|error| unusable(&path, &error))?;
            self.walk(&path, entries)?;
        } else {
            let language = Language::of(&path).ok_or_else(|| {
                let hint = format!("It reads {}. Use view_file or grep.", languages::NAMES);
                ToolCode::FileUnusable
                    .because(format!("{} is in no language that ast_inspect reads", quoted(&path)), hint)
            })?;
            self.add(&path, language).map_err(|error| match error.kind() {
                io::ErrorKind::FileTooLarge => {
                    ToolCode::FileTooLarge.because(format!("cannot parse {}: {error}", quoted(&path)), "Use grep.")
                }
                _ => unusable(&path, &error),
            })?;
        }
        self.flush();
        Ok(())
    }

    /// Goes through a directory's entries. No link is followed: what one leads to is outside, or is found under its own
    /// name.
    fn walk(&mut self, directory: &Path, entries: Vec<(PathBuf, bool)>) -> Result<()> {
        self.ignored.push(self.ignored_in(directory));
        for (path, is_directory) in entries {
            self.deadline.check()?;
            let language = if is_directory { None } else { Language::of(&path) };
            if !is_directory && language.is_none() || self.is_left_out(&path, is_directory) {
                continue;
            }
            let done = match language {
                Some(language) => self.add(&path, language),
                None => match self.entries(&path) {
                    Ok(entries) => Ok(self.walk(&path, entries)?),
                    Err(error) => Err(error),
                },
            };
            let skipped = |error| Skipped { path: path.to_string_lossy().into(), reason: text::cause(&error) };
            self.batch.skipped.extend(done.err().map(skipped));
            if self.batch.frames.len() >= BATCH_BYTES
                || self.batch.paths.len() + self.batch.skipped.len() >= MAX_BATCH_FILES
            {
                self.flush();
            }
        }
        self.ignored.pop();
        Ok(())
    }

    fn is_left_out(&self, path: &Path, is_directory: bool) -> bool {
        let full = self.paths.root.join(path);
        let verdict =
            self.ignored.iter().rev().map(|rules| rules.matched(&full, is_directory)).find(|it| !it.is_none());
        path.ends_with(".git") || verdict.is_some_and(|verdict| verdict.is_ignore()) || self.denied.covers(&full)
    }

    /// Lists a directory's files and directories in order, each with whether it is a directory.
    fn entries(&self, path: &Path) -> io::Result<Vec<(PathBuf, bool)>> {
        if path.iter().count() > MAX_DEPTH {
            return Err(io::Error::other(format!("it is more than {MAX_DEPTH} directories deep")));
        }
        let directory = self.paths.open_exactly(path, OFlag::O_RDONLY | OFlag::O_DIRECTORY)?;
        if self.denied.is(&directory.metadata()?) {
            return Ok(Vec::new());
        }
        let mut entries = Vec::new();
        for entry in Dir::from_fd(OwnedFd::from(directory))? {
            let entry = entry?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            let inner = path.join(name);
            match entry.file_type() {
                _ if name == "." || name == ".." => {}
                Some(kind @ (Type::File | Type::Directory)) => entries.push((inner, kind == Type::Directory)),
                Some(_) => {}
                // Some file systems do not say.
                None => {
                    let stat =
                        self.paths.open_exactly(&inner, OFlag::O_PATH).ok().and_then(|file| file.metadata().ok());
                    entries.extend(stat.map(|stat| (inner, stat.is_dir())));
                }
            }
        }
        entries.sort_unstable();
        Ok(entries)
    }

    fn ignored_in(&self, directory: &Path) -> Gitignore {
        let mut rules = GitignoreBuilder::new(self.paths.root.join(directory));
        for bytes in IGNORE_FILES.iter().filter_map(|name| self.content(&directory.join(name)).ok().flatten()) {
            let text = Text::of(&bytes).map(|text| text.decode()).unwrap_or_default();
            // git passes over a malformed line too.
            for line in text.lines() {
                let _ = rules.add_line(None, line);
            }
        }
        rules.build().unwrap_or_else(|_| Gitignore::empty())
    }

    /// Reads a file. Gives `None` if it is a denied file under another name.
    fn content(&self, path: &Path) -> io::Result<Option<Vec<u8>>> {
        let (file, stat) = self.paths.open_regular(path)?;
        if self.denied.is(&stat) {
            return Ok(None);
        }
        if stat.len() > MAX_SOURCE_BYTES {
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, "it is larger than the limit of 2 MiB"));
        }
        let mut bytes = Vec::with_capacity(stat.len() as usize + 1);
        file.take(MAX_SOURCE_BYTES).read_to_end(&mut bytes)?;
        Ok(Some(bytes))
    }

    fn add(&mut self, path: &Path, language: Language) -> io::Result<()> {
        let Some(bytes) = self.content(path)? else { return Ok(()) };
        let source = Text::of(&bytes).ok_or_else(|| io::Error::other("it is a binary file"))?.decode();
        // The parser cuts signatures and compares names, so it must not see a secret.
        let source = self.redactor.lines(&source);
        if self.needle.find(source.as_bytes()).is_some() {
            parser::write_frame(&mut self.batch.frames, language, &source);
            self.batch.paths.push(path.to_string_lossy().into());
        }
        Ok(())
    }

    /// Sends the batch on. If nobody listens any more, the call has been cancelled too.
    fn flush(&mut self) {
        let _ = self.sender.blocking_send(std::mem::take(&mut self.batch));
    }
}
