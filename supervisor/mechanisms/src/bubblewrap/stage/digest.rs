//! Names a tree by its entries.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use sha2::{Digest, Sha256};
use touba_base::Stamp;
use touba_resolve::Pins;

use super::Wanted;
use crate::bubblewrap::mounts::Staged;

/// The hash of a list of entries. Each has a name, a letter for its kind and a detail, so no two lists read alike.
#[derive(Default)]
pub(super) struct TreeDigest(Sha256);

/// Names what is wanted without reading it: a file counts by its pin if it has one, and otherwise by its stamp.
pub(super) fn fingerprint(wanted: &[Wanted], pins: &Pins) -> String {
    let mut digest = TreeDigest::default();
    for Wanted { source, name, staged } in wanted {
        if let (Staged::File(stamp), Some(pin)) = (staged, pins.get(*source)) {
            let is_program = stamp.mode & 0o111 != 0;
            digest.add(name, b'p', &[&pin[..], &[u8::from(is_program)]].concat());
        } else {
            digest.add_staged(name, staged);
        }
    }
    digest.finish()
}

impl TreeDigest {
    /// Adds a file by the hash of its bytes, and by what its copy keeps of its stamp.
    pub fn add_copied(&mut self, name: &Path, hash: &[u8], stamp: &Stamp) {
        let kept = numbers(&[stamp.mode.into(), stamp.modified.0, stamp.modified.1]);
        self.add(name, b'f', &[hash, &kept].concat());
    }

    pub fn add_staged(&mut self, name: &Path, staged: &Staged) {
        match staged {
            Staged::File(Stamp { device, inode, size, mode, modified, changed }) => {
                let (device, inode, size) = (*device as i64, *inode as i64, *size as i64);
                let stamp = [device, inode, size, (*mode).into(), modified.0, modified.1, changed.0, changed.1];
                self.add(name, b'f', &numbers(&stamp));
            }
            Staged::Text(text) => self.add(name, b't', text),
            Staged::Link(target) => self.add(name, b'l', target.as_os_str().as_bytes()),
            Staged::Directory => self.add(name, b'd', &[]),
        }
    }

    pub fn finish(self) -> String {
        hex::encode(self.0.finalize())
    }

    fn add(&mut self, name: &Path, kind: u8, detail: &[u8]) {
        for part in [name.as_os_str().as_bytes(), &[0, kind], &detail.len().to_le_bytes(), detail] {
            self.0.update(part);
        }
    }
}

fn numbers(values: &[i64]) -> Vec<u8> {
    values.iter().map(|value| value.to_le_bytes()).collect::<Vec<_>>().into_flattened()
}
