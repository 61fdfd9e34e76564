//! As much of git's settings files as Touba needs: who the caller is, and which other files git would obey.

mod syntax;

use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::unistd::User;
use touba_base::files::open_regular;
use touba_base::paths::parent;
use touba_base::text::MAX_FILE_BYTES;

use crate::witness;

pub(crate) use self::syntax::{Setting, settings};

/// The system's file and the caller's own, in git's order.
pub(crate) fn global_files() -> Vec<PathBuf> {
    let home = std::env::home_dir().unwrap_or_default();
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let settings = variable("XDG_CONFIG_HOME").unwrap_or_else(|| home.join(".config"));
    let own = variable("GIT_CONFIG_GLOBAL")
        .map_or_else(|| vec![settings.join("git/config"), home.join(".gitconfig")], |file| vec![file]);
    [PathBuf::from("/etc/gitconfig")].into_iter().chain(own).collect()
}

/// A file at a real path.
pub(crate) fn bytes(real: &Path) -> Option<Vec<u8>> {
    witness::reading(real);
    let mut bytes = Vec::new();
    let length = open_regular(real).ok()?.take(MAX_FILE_BYTES).read_to_end(&mut bytes).ok()?;
    ((length as u64) < MAX_FILE_BYTES).then_some(bytes)
}

pub(crate) fn text(real: &Path) -> Option<String> {
    bytes(real).map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

impl Setting {
    /// The value as a path, expanded as git does. It starts at `base` if it is relative.
    pub fn path(&self, base: &Path) -> PathBuf {
        let value = self.value.as_bytes();
        let value = value.strip_prefix(b":(optional)").unwrap_or(value);
        if let Some(rest) = value.strip_prefix(b"%(prefix)/") {
            return Path::new("/usr").join(OsStr::from_bytes(rest));
        }
        let mut names = Path::new(OsStr::from_bytes(value)).components();
        let home = match names.next().and_then(|first| first.as_os_str().to_str()?.strip_prefix('~')) {
            Some("") => std::env::home_dir(),
            Some(account) => User::from_name(account).ok().flatten().map(|user| user.dir),
            None => None,
        };
        home.map_or_else(|| base.join(OsStr::from_bytes(value)), |home| home.join(names.as_path()))
    }

    /// The file that this setting of `file` includes, under some condition or none.
    pub fn included(&self, file: &Path) -> Option<PathBuf> {
        (self.section.starts_with("include") && self.key == "path").then(|| self.path(parent(file)))
    }
}
