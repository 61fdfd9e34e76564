//! A project's own files. Each is read once, so that what is parsed is what was hashed.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use touba_base::durable::{ORDINARY, PendingFile, directory_of};
use touba_base::files::open_regular;
use touba_base::paths::real_so_far;
use touba_base::{Code, Problem, RefusalCode, Result, RunCode, text};
use touba_policies::document;
use touba_records::sha256;

use crate::fence::Fence;

/// A lock of 100,000 files is longer than anything that a person writes.
pub(crate) const MAX_LOCK_BYTES: u64 = 64 << 20;

/// A text file as it was read, or as it is to be written.
#[derive(Clone)]
pub(crate) struct TextFile {
    /// What messages call the file.
    pub name: String,
    pub text: String,
    pub sha256: String,
}

/// The files of one project that have been read so far.
pub(crate) struct Files {
    /// The project's directory, as a real path.
    pub root: PathBuf,
    pub fence: Option<Fence>,
    read: BTreeMap<String, TextFile>,
}

impl TextFile {
    pub fn new(name: &str, text: String) -> Self {
        Self { name: name.into(), sha256: sha256(text.as_bytes()), text }
    }

    pub fn read(path: &Path, name: &str, limit: u64) -> io::Result<Self> {
        let file = open_regular(&path.canonicalize()?)?;
        let mut bytes = Vec::new();
        if file.metadata()?.len() > limit || file.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
            return Err(io::Error::other(format!("it is larger than the limit of {} MiB", limit >> 20)));
        }
        Ok(Self { name: name.into(), sha256: sha256(&bytes), text: text::decode(bytes)? })
    }

    /// Parses a file that a person wrote. `schema` names its format, for the hint of an error.
    pub fn parse<T: DeserializeOwned>(&self, schema: &str) -> Result<T> {
        document::parse(&self.text, schema).map_err(|(line, refusal)| self.at_line(line, refusal))
    }

    /// Gives a problem the line of the value at a path of keys.
    pub fn at<'a>(&self, keys: impl IntoIterator<Item = &'a str>, problem: Problem) -> Problem {
        self.at_line(document::line_of(&self.text, keys), problem)
    }

    /// Says at which line of this file a problem lies. A malformed policy here is a malformed project.
    pub fn at_line(&self, line: usize, problem: Problem) -> Problem {
        let problem = problem.about(format!("{}:{line}", self.name));
        if problem.code == RefusalCode::PolicyInvalid { problem.recoded(RunCode::ProjectInvalid) } else { problem }
    }

    /// Reads a file that Touba wrote, whose first concern is its version.
    pub fn parse_versioned<T: DeserializeOwned>(
        &self,
        key: &str,
        version: &str,
        code: impl Into<Code>,
        hint: &str,
    ) -> Result<T> {
        let fields: BTreeMap<String, &serde_json::value::RawValue> =
            serde_json::from_str(&self.text).unwrap_or_default();
        let flaw = match fields.get(key).and_then(|found| serde_json::from_str::<String>(found.get()).ok()) {
            Some(found) if found != version => format!("has the version {found:.40}, and this Touba knows {version}"),
            _ => match serde_json::from_str(&self.text) {
                Ok(parsed) => return Ok(parsed),
                Err(error) => format!("is no {version} file: line {} is not as Touba writes it", error.line()),
            },
        };
        Err(Problem::new(code, format!("{} {flaw}", self.name), hint))
    }
}

impl Files {
    pub fn new(root: &Path, fence: Option<&Fence>) -> Self {
        Self { root: root.into(), fence: fence.cloned(), read: BTreeMap::new() }
    }

    /// Gives a file's text, by its path from the project's directory.
    pub fn text(&mut self, name: &str) -> Result<TextFile> {
        self.text_within(name, text::MAX_FILE_BYTES)
    }

    /// Gives a file's text, with a limit on its size if this is its first reading.
    pub fn text_within(&mut self, name: &str, limit: u64) -> Result<TextFile> {
        if !self.read.contains_key(name) {
            if let Some(fence) = &self.fence {
                fence.check_file(name, &self.real(name)).map_err(fence.refuse)?;
            }
            let text = TextFile::read(&self.root.join(name), name, limit).map_err(|error| {
                let hint = match error.kind() {
                    io::ErrorKind::NotFound => "Correct the path, or start a project with `touba init`.",
                    _ => "It must be a text file in UTF-8 or UTF-16 that you can read.",
                };
                RunCode::ProjectInvalid.because(format!("cannot read {name}: {}", text::cause(&error)), hint)
            })?;
            self.put(text);
        }
        Ok(self.read[name].clone())
    }

    /// Lets a text stand in for a file that is about to be written.
    pub fn put(&mut self, text: TextFile) {
        self.read.insert(text.name.clone(), text);
    }

    /// Gives the real path of a file that need not exist yet.
    pub fn real(&self, name: impl AsRef<Path>) -> PathBuf {
        real_so_far(&self.root.join(name))
    }

    /// Gives the name that a lock has for a real path. Inside the project it is relative, so that the project can be
    /// moved.
    pub fn name_of(&self, path: &Path) -> Result<String> {
        let name = path.strip_prefix(&self.root).unwrap_or(path).to_str().map(String::from);
        name.ok_or_else(|| {
            RunCode::ProjectInvalid.because(format!("the name of {} is not UTF-8", path.display()), "Rename it.")
        })
    }
}

/// Spells JSON with an indent and a last line break, for files that are kept under version control.
pub(crate) fn pretty(value: &impl serde::Serialize) -> String {
    serde_json::to_string_pretty(value).expect("it has string keys") + "\n"
}

/// Drafts one of a project's files, and makes the directories above it.
pub(crate) fn draft_in_project(path: &Path, text: &str) -> Result<PendingFile> {
    let directory = directory_of(path);
    fs::create_dir_all(directory).map_err(|error| Problem::storage("create", directory, &error))?;
    PendingFile::new(path, text.as_bytes(), ORDINARY)
}
