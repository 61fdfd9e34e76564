//! Real paths in order, compared as bytes. Comparing them name by name is most of the cost of a large inventory.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::ops::Bound;
use std::path::{Path, PathBuf};

/// `path.starts_with(directory)`, for paths that are absolute and have no `.`, `..` or spare slash.
pub fn is_within(path: &Path, directory: &Path) -> bool {
    let (path, directory) = (path.as_os_str().as_encoded_bytes(), directory.as_os_str().as_encoded_bytes());
    path.starts_with(directory) && (directory.len() == 1 || path.get(directory.len()).is_none_or(|byte| *byte == b'/'))
}

/// The order of a [`PathMap`].
pub fn compare(a: &Path, b: &Path) -> Ordering {
    sort_bytes(a).cmp(sort_bytes(b))
}

/// A map whose keys are real paths. In its order, a directory is followed by all that lies beneath it.
#[derive(Clone, Debug, Default)]
pub struct PathMap<T>(BTreeMap<Vec<u8>, (PathBuf, T)>);

/// The separator must sort before every byte of a name.
fn sort_bytes(path: &Path) -> impl Iterator<Item = u8> {
    path.as_os_str().as_encoded_bytes().iter().map(|byte| if *byte == b'/' { 0 } else { *byte })
}

fn key(path: &Path) -> Vec<u8> {
    sort_bytes(path).collect()
}

impl<T: Default> PathMap<T> {
    pub fn get(&self, path: &Path) -> Option<&T> {
        self.0.get(&key(path)).map(|(_, value)| value)
    }

    pub fn get_or_default(&mut self, path: PathBuf) -> &mut T {
        &mut self.0.entry(key(&path)).or_insert_with(|| (path, T::default())).1
    }

    pub fn remove(&mut self, path: &Path) {
        self.0.remove(&key(path));
    }

    pub fn get_mut(&mut self, path: &Path) -> Option<&mut T> {
        self.0.get_mut(&key(path)).map(|(_, value)| value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Path, &T)> {
        self.0.values().map(|(path, value)| (path.as_path(), value))
    }

    /// The entries strictly beneath a directory.
    pub fn beneath<'a>(&'a self, directory: &'a Path) -> impl Iterator<Item = (&'a Path, &'a T)> {
        let later = self.0.range((Bound::Excluded(key(directory)), Bound::Unbounded));
        later.map(|(_, (path, value))| (path.as_path(), value)).take_while(move |(path, _)| is_within(path, directory))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_neighbour_with_a_longer_name_is_not_beneath() {
        let mut map = PathMap::<()>::default();
        for path in ["/ws-other/x", "/ws/a/b", "/ws", "/ws.d", "/ws/a", "/ws0", "/"] {
            map.get_or_default(path.into());
        }
        let beneath =
            |directory| map.beneath(Path::new(directory)).map(|(path, _)| path.to_owned()).collect::<Vec<_>>();
        assert_eq!(beneath("/ws"), ["/ws/a", "/ws/a/b"].map(PathBuf::from));
        assert_eq!(beneath("/").len(), 6);
    }
}
