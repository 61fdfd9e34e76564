//! What programs look for as a matter of course, and do well without. A denial of these is not reported, or
//! only as routine.

use std::path::{Path, PathBuf};

/// Reading in these is never reported.
#[rustfmt::skip]
const TREES: &[&str] = &[
    // The machine, which runtimes size themselves by.
    "/proc", "/sys", "/dev", "/.touba",
    // The loader and the C library.
    "/etc/ld.so.cache", "/etc/ld.so.preload", "/etc/nsswitch.conf", "/etc/host.conf", "/etc/gai.conf",
    "/etc/resolv.conf", "/run/nscd", "/var/run/nscd", "/run/systemd/userdb",
    // Languages.
    "/usr/share/locale", "/usr/lib/locale", "/etc/locale.alias", "/etc/inputrc",
    // The system's settings for libraries and toolchains, all of which have defaults.
    "/etc/gnutls", "/etc/gcrypt", "/etc/crypto-policies", "/etc/selinux", "/etc/gitconfig", "/etc/gitattributes",
    "/etc/pip.conf", "/etc/npmrc", "/etc/bash.bashrc", "/etc/timezone",
];

/// Many programs read in these, and a few cannot do without.
#[rustfmt::skip]
const SELDOM_NEEDED: &[&str] = &[
    "/etc/terminfo", "/usr/share/terminfo", "/lib/terminfo", "/usr/lib/terminfo",
    "/etc/ssl/openssl.cnf", "/usr/lib/ssl", "/etc/ssl/certs", "/etc/mime.types",
];

/// Each directory in one of these holds the public files of one program or kind.
const SHARED: [&str; 6] = ["/usr/share", "/usr/lib", "/usr/libexec", "/usr/local/share", "/usr/local/lib", "/lib"];
/// These are public as a whole.
const PUBLIC: [&str; 4] = ["/usr/include", "/etc/fonts", "/var/cache/fontconfig", "/etc/alternatives"];

/// The C library reads these for a look-up, after `/etc/nsswitch.conf`.
const DATABASES: [&str; 5] = ["/etc/passwd", "/etc/group", "/etc/hosts", "/etc/services", "/etc/protocols"];

/// Interpreters look for these in every directory on their way.
const NAMES: [&str; 7] = [
    "__pycache__",
    "pyvenv.cfg",
    "pybuilddir.txt",
    "sitecustomize.py",
    "usercustomize.py",
    "node_modules",
    "package.json",
];

/// In these, asking whether a path exists is a search. Opening it is not.
const SYSTEM: [&str; 9] = ["/usr", "/etc", "/lib", "/lib64", "/bin", "/sbin", "/opt", "/run", "/nix"];

/// Whether any program does well without reading this path.
pub(super) fn is_always(path: &Path) -> bool {
    TREES.iter().any(|tree| path.starts_with(tree))
}

/// Whether most programs do well without reading this path.
pub(super) fn is_mostly(path: &Path) -> bool {
    SELDOM_NEEDED.iter().any(|tree| path.starts_with(tree))
}

/// Gives the directory of public files that holds a path, if there is one.
pub(super) fn public_directory(path: &Path) -> Option<PathBuf> {
    let is_one = |above: &&Path| {
        PUBLIC.map(Path::new).contains(above) || above.parent().is_some_and(|it| SHARED.map(Path::new).contains(&it))
    };
    if path.iter().any(|name| name == "..") { None } else { path.ancestors().find(is_one).map(Path::to_owned) }
}

/// Whether a path lies in one of the directories where Python keeps compiled modules.
pub(super) fn is_bytecode_cache(path: &Path) -> bool {
    path.iter().any(|name| name == "__pycache__")
}

/// Whether the C library reads this file to look a name up.
pub(super) fn is_a_database(path: &Path) -> bool {
    DATABASES.iter().any(|database| path == Path::new(database))
}

/// Whether an interpreter looks for this path while it starts or imports.
pub(super) fn is_an_interpreters(path: &Path) -> bool {
    NAMES.iter().any(|name| path.ends_with(name)) || is_installed_for_python(path)
}

fn is_installed_for_python(path: &Path) -> bool {
    path.iter().any(|name| name == "site-packages" || name == "dist-packages")
}

/// Whether a path is one of the directories that hold all the Python packages of the system's.
pub(super) fn is_a_store_of_the_system(path: &Path) -> bool {
    is_systems(path) && (path.ends_with("site-packages") || path.ends_with("dist-packages"))
}

/// Whether a path lies in the system's own directories.
pub(super) fn is_systems(path: &Path) -> bool {
    SYSTEM.iter().any(|tree| path.starts_with(tree)) && !path.starts_with("/usr/src")
}
