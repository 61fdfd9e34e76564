//! As much of git's settings files as Touba needs: what the caller has chosen, and which other files git would obey.

mod syntax;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::unistd::User;
use touba_base::paths::parent;

pub use self::syntax::{Setting, settings};

/// The system's file and the caller's own, in git's order.
pub fn global_files() -> Vec<PathBuf> {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let mut files = vec![PathBuf::from("/etc/gitconfig")];
    if let Some(chosen) = variable("GIT_CONFIG_GLOBAL") {
        files.push(chosen);
    } else {
        let home = std::env::home_dir().unwrap_or_default();
        let settings = variable("XDG_CONFIG_HOME").unwrap_or_else(|| home.join(".config"));
        files.extend([settings.join("git/config"), home.join(".gitconfig")]);
    }
    files
}

impl Setting {
    pub fn is_true(&self) -> bool {
        !["", "false", "no", "off", "0"].iter().any(|word| self.value.eq_ignore_ascii_case(word))
    }

    /// The value as a path, expanded as git does. It starts at `base` if it is relative.
    pub fn path(&self, base: &Path) -> PathBuf {
        let value = self.value.as_bytes();
        let value = value.strip_prefix(b":(optional)").unwrap_or(value);
        if let Some(rest) = value.strip_prefix(b"%(prefix)/") {
            return Path::new("/usr").join(OsStr::from_bytes(rest));
        }
        let path = Path::new(OsStr::from_bytes(value));
        let mut names = path.components();
        let home = match names.next().and_then(|first| first.as_os_str().to_str()?.strip_prefix('~')) {
            Some("") => std::env::home_dir(),
            Some(account) => User::from_name(account).ok().flatten().map(|user| user.dir),
            None => None,
        };
        match home {
            Some(home) => home.join(names.as_path()),
            None => base.join(path),
        }
    }

    /// The file that this setting of `file` includes, under some condition or none.
    pub fn included(&self, file: &Path) -> Option<PathBuf> {
        let is_include = self.section.starts_with("include") && self.key == "path";
        is_include.then(|| self.path(parent(file)))
    }
}
