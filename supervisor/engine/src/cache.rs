//! Where Touba keeps what it can make again. No handler can see it.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::geteuid;

const SHARED_PARENT: &str = "/var/tmp";

/// In order of preference. The last is for accounts that have no home.
pub(crate) fn places() -> Vec<PathBuf> {
    let variable = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let bases = [variable("XDG_CACHE_HOME"), variable("HOME").map(|home| home.join(".cache"))];
    let last = Path::new(SHARED_PARENT).join(format!("touba-{}", geteuid()));
    bases.into_iter().flatten().map(|base| base.join("touba")).chain([last]).collect()
}

/// Creates the cache if need be, and gives its real path if it is fit to run code from.
fn open(place: &Path) -> io::Result<PathBuf> {
    let unfit = |flaw: &str| Err(io::Error::other(format!("{} {flaw}", place.display())));
    let is_own = |stat: &fs::Metadata| stat.uid() == geteuid().as_raw();
    if fs::symlink_metadata(place).is_err() {
        // Root must not leave a directory in the home of whoever ran sudo, or make a home that does not exist.
        let nearest = place.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(place);
        if nearest != Path::new(SHARED_PARENT) && (nearest == Path::new("/") || !is_own(&nearest.metadata()?)) {
            return unfit("would lie in another account's directory");
        }
        DirBuilder::new().recursive(true).mode(0o700).create(place)?;
    }
    let stat = fs::symlink_metadata(place)?;
    if !stat.is_dir() || !is_own(&stat) || stat.mode() & 0o022 != 0 {
        return unfit("is not a directory that only this account can write");
    }
    if statvfs(place)?.flags().intersects(FsFlags::ST_NOEXEC | FsFlags::ST_RDONLY) {
        return unfit("is on a read-only or noexec file system");
    }
    place.canonicalize()
}

pub(crate) fn open_first(places: &[PathBuf]) -> io::Result<PathBuf> {
    let mut attempts = places.iter().map(|place| open(place));
    let first = attempts.next().unwrap_or_else(|| Err(io::ErrorKind::NotFound.into()));
    first.or_else(|error| attempts.find_map(Result::ok).ok_or(error))
}
