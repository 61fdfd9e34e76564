//! Finds the name that a model meant, when it cannot see how a file's name is spelt.
//!
//! macOS writes a narrow no-break space into the names of screenshots, and stores `é` as two characters.

use std::path::{Path, PathBuf};

use unicode_normalization::UnicodeNormalization;

use crate::paths::WorkspacePaths;

/// How many entries of one directory are compared.
const MAX_ENTRIES: usize = 50_000;

impl WorkspacePaths {
    /// Gives a path that exists, may be read and looks like this one from the workspace.
    pub(crate) fn near_name(&self, missing: &Path) -> Option<PathBuf> {
        let mut found = PathBuf::from(".");
        for name in missing {
            let directory = self.root.join(self.locate(found.to_str()?).ok()?.path);
            if directory.join(name).symlink_metadata().is_ok() {
                found.push(name);
                continue;
            }
            let wanted = looks_of(name.to_str()?);
            let entries = directory.read_dir().ok()?.flatten().take(MAX_ENTRIES);
            let mut names = entries.filter_map(|entry| entry.file_name().into_string().ok());
            found.push(names.find(|name| looks_of(name) == wanted)?);
        }
        // This applies the rules to each name, so nothing is told of a hidden file or of one outside.
        let location = self.locate(found.to_str()?).ok()?;
        location.stat.map(|_| found.components().skip(1).collect())
    }
}

/// What is left of a name without the differences that cannot be seen, or that a model is apt to lose.
fn looks_of(name: &str) -> String {
    let mut looks = String::new();
    for character in name.nfkd().flat_map(char::to_lowercase) {
        match character {
            '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}' | '\u{ad}' => {}
            '\u{2018}' | '\u{2019}' => looks.push('\''),
            '\u{201c}' | '\u{201d}' => looks.push('"'),
            '\u{2010}'..='\u{2015}' => looks.push('-'),
            _ => looks.push(character),
        }
    }
    looks
}

/// Writes a path as a JSON string in ASCII, which a model can copy as it is.
pub(crate) fn escaped(path: &Path) -> String {
    let mut text = String::new();
    for unit in serde_json::Value::from(path.to_string_lossy()).to_string().encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte) if byte.is_ascii_graphic() || byte == b' ' => text.push(byte.into()),
            _ => text += &format!("\\u{unit:04x}"),
        }
    }
    text
}
