//! Where Touba keeps what it can make again. No handler can see it.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::geteuid;
use touba_base::paths::{absolute_variable, is_own};

const SHARED_PARENT: &str = "/var/tmp";

/// The places for the cache, in order of preference. The last is for accounts that have no home.
pub fn places() -> Vec<PathBuf> {
    let bases = [absolute_variable("XDG_CACHE_HOME"), absolute_variable("HOME").map(|home| home.join(".cache"))];
    let last = Path::new(SHARED_PARENT).join(format!("touba-{}", geteuid()));
    bases.into_iter().flatten().map(|base| base.join("touba")).chain([last]).collect()
}

/// Gives the real path of the first place that is fit, or else what is wrong with the preferred one.
pub fn open_first(places: &[PathBuf]) -> io::Result<PathBuf> {
    let mut first_error = None;
    for place in places {
        match open(place) {
            Ok(real) => return Ok(real),
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    Err(first_error.unwrap_or_else(|| io::ErrorKind::NotFound.into()))
}

/// Creates the cache if need be, and gives its real path if it is fit to run code from.
fn open(place: &Path) -> io::Result<PathBuf> {
    let unfit = |flaw: &str| Err(io::Error::other(format!("{} {flaw}", place.display())));
    if fs::symlink_metadata(place).is_err() {
        // Root must not leave a directory in the home of whoever ran sudo, or make a home that does not exist.
        let nearest = place.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(place);
        if nearest != Path::new(SHARED_PARENT) && (nearest == Path::new("/") || !is_own(nearest)) {
            return unfit("would lie in another account's directory");
        }
        DirBuilder::new().recursive(true).mode(0o700).create(place)?;
    }
    let stat = fs::symlink_metadata(place)?;
    if !stat.is_dir() || stat.uid() != geteuid().as_raw() || stat.mode() & 0o022 != 0 {
        return unfit("is not a directory that only this account can write");
    }
    if statvfs(place)?.flags().intersects(FsFlags::ST_NOEXEC | FsFlags::ST_RDONLY) {
        return unfit("is on a read-only or noexec file system");
    }
    place.canonicalize()
}
