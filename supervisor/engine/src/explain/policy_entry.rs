//! One entry of a policy.

use std::path::PathBuf;

use touba_policies::Destination;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum PolicyEntry {
    Read(PathBuf),
    Write(PathBuf),
    ReadWrite(PathBuf),
    Code(PathBuf),
    /// A package's name, and the path at which it is installed.
    Package(String, PathBuf),
    /// A program as a policy would name it, and its real path.
    Command(PathBuf, PathBuf),
    Preset(String),
    Process,
    /// `--dev`, for what nothing smaller gives.
    Dev,
    Socket(PathBuf),
    Host(Destination),
    /// A secret's name, and perhaps `@HOST`.
    Secret(String),
}

impl PolicyEntry {
    /// The flag, and its value. A path is relative to `base` if it lies beneath it.
    pub fn flag(&self, base: &std::path::Path) -> (&'static str, Option<String>) {
        let short = |path: &PathBuf| match path.strip_prefix(base).unwrap_or(path).to_string_lossy().as_ref() {
            "" => ".".to_owned(),
            text if text.starts_with(['-', '~']) => format!("./{text}"),
            text => text.into(),
        };
        let (flag, value) = match self {
            Self::Read(path) => ("--read", short(path)),
            Self::Write(path) => ("--write", short(path)),
            Self::ReadWrite(path) => ("--rw", short(path)),
            Self::Code(path) => ("--code", short(path)),
            Self::Package(name, _) => ("--package", name.clone()),
            Self::Command(name, _) if base.is_absolute() && name.starts_with(base) => {
                ("--allow-command", format!("./{}", short(name)))
            }
            Self::Command(name, _) => ("--allow-command", name.to_string_lossy().into()),
            Self::Preset(name) => ("--preset", name.clone()),
            Self::Process => return ("--allow-process", None),
            Self::Dev => return ("--dev", None),
            Self::Socket(path) => ("--socket", short(path)),
            Self::Host(destination) => ("--allow-host", destination.to_string()),
            Self::Secret(name) => ("--secret", name.clone()),
        };
        (flag, Some(value))
    }
}
