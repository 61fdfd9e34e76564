//! Small questions about paths.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::unistd::geteuid;

/// Whether one of two paths is, or lies in, the other.
pub fn overlap(a: &Path, b: &Path) -> bool {
    a.starts_with(b) || b.starts_with(a)
}

/// Whether this account owns what a path leads to.
pub fn is_own(path: &Path) -> bool {
    path.metadata().is_ok_and(|stat| stat.uid() == geteuid().as_raw())
}

/// Whether a program is named without a directory, and so is to be looked for on `PATH`.
pub fn is_bare_name(program: &Path) -> bool {
    !program.as_os_str().as_encoded_bytes().contains(&b'/')
}

/// The directory that holds a path. The root is its own parent, as it is to the kernel.
pub fn parent(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

/// Follows the links of an absolute path as far as it exists.
pub fn real_so_far(path: &Path) -> PathBuf {
    for above in path.ancestors() {
        if let Ok(real) = above.canonicalize()
            && let Ok(rest) = path.strip_prefix(above)
        {
            return real.components().chain(rest.components()).collect();
        }
    }
    path.to_owned()
}

/// The path in one of the supervisor's variables, such as `XDG_CACHE_HOME`. A relative one counts as not set.
pub fn absolute_variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute())
}

/// Whether the last name of a path has one of these extensions.
pub fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|extension| extensions.iter().any(|known| extension == *known))
}
