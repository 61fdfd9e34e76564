//! Which places on a host hold software and may be shown for a program's sake, and which may never be shown.

use std::path::Path;

use touba_base::path_map::is_within;
use touba_base::paths::{has_extension, parent};

/// Where distributions install, and nobody keeps a secret.
const DISTRIBUTED: [&str; 7] = ["/usr", "/bin", "/sbin", "/lib", "/lib64", "/nix/store", "/gnu/store"];
/// Where other software for the whole system goes.
const ADDED: [&str; 3] = ["/opt", "/snap", "/home/linuxbrew"];

/// The directory inside a sandbox that holds the files which Touba provides, such as the runners.
pub const OWN_DIRECTORY: &str = "/.touba";

/// The directories that end every handler's `PATH`.
pub(crate) const SYSTEM_PATH: [&str; 3] = ["/usr/local/bin", "/usr/bin", "/bin"];

/// The programs that many developers have, wherever they install them.
#[rustfmt::skip]
pub(crate) const TOOLCHAINS: &[&str] = &[
    "git", "cargo", "go", "ruby", "ninja", "just", "rg", "fd",
    "python3", "python", "uv", "uvx", "poetry", "pdm", "hatch", "tox", "pre-commit", "ruff",
    "node", "npm", "pnpm", "yarn", "corepack", "bun", "bunx", "deno",
    "java", "mvn", "gradle",
];

/// Whether a real path lies where the distribution installs its packages.
pub(crate) fn is_distributed(path: &Path) -> bool {
    DISTRIBUTED.iter().any(|prefix| path.starts_with(prefix)) && !path.starts_with("/usr/src")
}

/// Whether a real path lies among software that is installed for the whole system.
pub fn is_system(path: &Path) -> bool {
    is_distributed(path) || ADDED.iter().any(|prefix| path.starts_with(prefix))
}

/// Whether a real path is, or lies in, a directory of installed Python or npm packages.
pub fn is_installed(path: &Path) -> bool {
    path.iter().any(|name| ["node_modules", "site-packages", "dist-packages"].iter().any(|known| name == *known))
}

/// Whether a file is named like the source of a program that an interpreter runs.
pub(crate) fn is_source_file(path: &Path) -> bool {
    has_extension(path, &["py", "js", "mjs", "cjs", "ts", "mts", "cts", "sh", "pl", "rb"])
}

/// Whether a real path is one that a sandbox provides for itself, so that no host file may be shown there.
pub(crate) fn is_reserved(path: &Path) -> bool {
    let is_in = |directory: &str| is_within(path, directory.as_ref());
    is_in("/dev") && !is_in("/dev/shm") || is_in("/proc") || is_in(OWN_DIRECTORY)
}

/// The directory that a program was installed into: the one above `bin`, or else its own.
pub(crate) fn installation_of(program: &Path) -> &Path {
    let directory = parent(program);
    let is_bin = ["bin", ".bin", "sbin", "libexec"].iter().any(|name| directory.ends_with(name));
    if is_bin { parent(directory) } else { directory }
}

/// Whether a path is part of an installation. A home directory, or one above it, holds too much to be one.
pub(crate) fn is_part_of(installation: &Path, path: &Path) -> bool {
    if !path.starts_with(installation) || installation.parent().is_none() {
        return false;
    }
    !std::env::home_dir().is_some_and(|home| home.starts_with(installation))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_installation_is_the_directory_above_bin_and_never_a_home_or_the_root() {
        assert_eq!(installation_of("/srv/tool/bin/tool".as_ref()), Path::new("/srv/tool"));
        assert_eq!(installation_of("/srv/tool/tool".as_ref()), Path::new("/srv/tool"));
        assert!(is_part_of("/srv/tool".as_ref(), "/srv/tool/lib/a.so".as_ref()));
        assert!(!is_part_of("/".as_ref(), "/srv/tool/lib/a.so".as_ref()));
        let home = std::env::home_dir().unwrap();
        assert!(!is_part_of(&home, &home.join(".ssh/id")));
    }
}
