//! As much of git's settings files as Touba needs: who the caller is, and which other files git would obey.

mod syntax;

use std::io::Read;
use std::path::{Path, PathBuf};

pub(crate) use self::syntax::{Setting, settings};
use crate::paths::{open_regular, parent};
use crate::witness;

const MAX_FILE_BYTES: u64 = 1 << 20;

/// The system's file and the caller's own, in git's order.
pub(crate) fn global_files() -> Vec<PathBuf> {
    let home = std::env::home_dir().unwrap_or_default();
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let settings = variable("XDG_CONFIG_HOME").unwrap_or_else(|| home.join(".config"));
    let own = variable("GIT_CONFIG_GLOBAL")
        .map_or_else(|| vec![settings.join("git/config"), home.join(".gitconfig")], |file| vec![file]);
    [PathBuf::from("/etc/gitconfig")].into_iter().chain(own).collect()
}

/// The text of a file at a real path. git takes any encoding.
pub(crate) fn text(real: &Path) -> Option<String> {
    witness::reading(real);
    let mut bytes = Vec::new();
    let length = open_regular(real).ok()?.take(MAX_FILE_BYTES).read_to_end(&mut bytes).ok()?;
    ((length as u64) < MAX_FILE_BYTES).then(|| String::from_utf8_lossy(&bytes).into_owned())
}

impl Setting {
    /// The value as a path, which starts at `base` if it is relative.
    pub fn path(&self, base: &Path) -> PathBuf {
        let in_home = self.value.strip_prefix("~/").and_then(|rest| Some(std::env::home_dir()?.join(rest)));
        in_home.unwrap_or_else(|| base.join(&self.value))
    }

    /// The file that this setting of `file` includes, under some condition or none.
    pub fn included(&self, file: &Path) -> Option<PathBuf> {
        (self.section.starts_with("include") && self.key == "path").then(|| self.path(parent(file)))
    }
}
