//! A project's own files. Each is read once, so that what is parsed is what was hashed.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use touba_base::files::open_regular;
use touba_base::paths::real_so_far;
use touba_base::{Code, Problem, RefusalCode, Result, RunCode, text};
use touba_policies::document;
use touba_records::sha256;

use crate::fence::Fence;

/// A lock of 100,000 files is longer than anything that a person writes.
pub(crate) const MAX_LOCK_BYTES: u64 = 64 << 20;

#[derive(Clone)]
pub(crate) struct Text {
    /// For messages.
    pub name: String,
    pub text: String,
    pub sha256: String,
}

pub(crate) struct Files {
    /// The project's directory, as a real path.
    pub root: PathBuf,
    pub fence: Option<Fence>,
    read: BTreeMap<String, Text>,
}

impl Text {
    pub fn new(name: &str, text: String) -> Self {
        Self { name: name.into(), sha256: sha256(text.as_bytes()), text }
    }

    pub fn read(path: &Path, name: &str, limit: u64) -> io::Result<Self> {
        let (file, mut bytes) = (open_regular(&path.canonicalize()?)?, Vec::new());
        if file.metadata()?.len() > limit || file.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
            return Err(io::Error::other(format!("it is larger than the limit of {} MiB", limit >> 20)));
        }
        Ok(Self { name: name.into(), sha256: sha256(&bytes), text: text::decode(bytes)? })
    }

    /// `schema` names the format.
    pub fn parse<T: DeserializeOwned>(&self, schema: &str) -> Result<T> {
        document::parse(&self.text, schema).map_err(|(line, refusal)| self.at_line(line, refusal))
    }

    /// Gives a problem the line of the value at a path of keys.
    pub fn at<'a>(&self, keys: impl IntoIterator<Item = &'a str>, problem: Problem) -> Problem {
        self.at_line(document::line_of(&self.text, keys), problem)
    }

    pub fn at_line(&self, line: usize, problem: Problem) -> Problem {
        let problem = Problem { message: format!("{}:{line}: {}", self.name, problem.message), ..problem };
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

    pub fn text(&mut self, name: &str) -> Result<Text> {
        self.text_within(name, text::MAX_FILE_BYTES)
    }

    pub fn text_within(&mut self, name: &str, limit: u64) -> Result<Text> {
        if !self.read.contains_key(name) {
            if let Some(fence) = &self.fence {
                fence.check_file(name, &self.real(name)).map_err(fence.refuse)?;
            }
            let text = Text::read(&self.root.join(name), name, limit).map_err(|error| {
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

    /// Stands in for a file that is about to be written.
    pub fn put(&mut self, text: Text) {
        self.read.insert(text.name.clone(), text);
    }

    /// The real path of a file that need not exist yet.
    pub fn real(&self, name: impl AsRef<Path>) -> PathBuf {
        real_so_far(&self.root.join(name))
    }

    /// How a lock names a real path, so that the project can be moved.
    pub fn name_of(&self, path: &Path) -> Result<String> {
        let name = path.strip_prefix(&self.root).unwrap_or(path).to_str().map(String::from);
        name.ok_or_else(|| {
            RunCode::ProjectInvalid.because(format!("the name of {} is not UTF-8", path.display()), "Rename it.")
        })
    }
}

/// With an indent and a last line break, for files that are kept under version control.
pub(crate) fn pretty(value: &impl serde::Serialize) -> String {
    serde_json::to_string_pretty(value).expect("it has string keys") + "\n"
}
