//! What presets and agents' profiles have in common. Each is a TOML file: one of Touba's, or one that a user has saved.

use std::path::{Component, Path};

use serde::de::DeserializeOwned;
use touba_base::{Problem, RefusalCode, Result};

pub trait Definition: DeserializeOwned {
    /// What one is called in messages. With an `s`, it is also the name of the directory that holds a user's.
    const KIND: &str;
    /// Where to read about the format.
    const HINT: &str;

    fn built_in_names() -> impl Iterator<Item = &'static str>;

    fn built_in(name: &str) -> Option<Self>;

    /// Whether a name always means the built-in definition. Any other name means the user's own, if there is one, so
    /// that a new built-in definition takes the place of none.
    fn is_reserved(name: &str) -> bool;

    /// Checks a user's definition for what its types cannot rule out. An error says what is wrong.
    fn checked(self) -> std::result::Result<Self, String>;

    /// Reads the text of a user's definition. `file` is only named in a refusal.
    fn parse(source: &str, file: &Path) -> Result<Self> {
        let definition: Self = toml::from_str(source).map_err(|error| {
            let before = &source.as_bytes()[..error.span().map_or(0, |span| span.start)];
            let line = 1 + before.iter().filter(|byte| **byte == b'\n').count();
            Self::flawed_file(file, line, error.message())
        })?;
        definition.checked().map_err(|flaw| Self::flawed_file(file, 1, &flaw))
    }

    /// The refusal of a user's file that cannot be read or is malformed.
    fn flawed_file(file: &Path, line: usize, flaw: &str) -> Problem {
        RefusalCode::PolicyInvalid.because(format!("{}:{line}: {flaw}", file.display()), Self::HINT)
    }
}

/// Whether a path is relative, and cannot lead upwards.
pub(crate) fn is_plain_path(path: &Path) -> bool {
    let has_only_names = path.components().all(|name| matches!(name, Component::Normal(_)));
    has_only_names && !path.as_os_str().as_encoded_bytes().contains(&0)
}

pub(crate) fn is_variable(name: &str, value: &str) -> bool {
    !name.is_empty() && !name.contains(['=', '\0']) && !value.contains('\0')
}
