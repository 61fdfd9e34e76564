//! Whether git tracks a file. The answer is only ever used for advice, since a handler can write the index.

use std::path::Path;

use crate::host::reader::HostReader;

/// A repository's index, or `None` if it has a form in which names cannot be searched for.
pub(crate) struct Index(Option<Vec<u8>>);

impl Index {
    /// `directory` is the real path of a git directory.
    pub fn read(reader: &HostReader, directory: &Path) -> Self {
        let file = directory.join("index");
        if !file.exists() {
            return Self(Some(Vec::new()));
        }
        // Version 4 leaves out the start of each name.
        Self(reader.read_bytes(&file).filter(|bytes| bytes.starts_with(b"DIRC\0\0\0") && bytes.get(7) < Some(&4)))
    }

    /// `name` starts at the top of the work tree. Gives `None` if the index cannot be searched.
    pub fn tracking(&self, name: &Path) -> Option<Tracking> {
        const ASSUME_UNCHANGED: u16 = 1 << 15;
        const EXTENDED: u16 = 1 << 14;
        // An entry has flags that end in its name's length, perhaps two more bytes of flags, the name and a zero byte.
        let (index, name) = (self.0.as_ref()?, name.as_os_str().as_encoded_bytes());
        for start in memchr::memmem::find_iter(index, &[name, b"\0"].concat()) {
            let Some([a, b, c, d]) = index[..start].last_chunk().copied() else { continue };
            let (earlier, last) = (u16::from_be_bytes([a, b]), u16::from_be_bytes([c, d]));
            let has_its_length = |flags: u16| usize::from(flags & 0xfff) == name.len();
            if has_its_length(last) {
                return Some(if last & ASSUME_UNCHANGED == 0 { Tracking::Compared } else { Tracking::Flagged });
            }
            if has_its_length(earlier) && earlier & EXTENDED != 0 {
                return Some(Tracking::Flagged);
            }
        }
        Some(Tracking::Untracked)
    }
}

#[derive(Debug, PartialEq)]
pub(crate) enum Tracking {
    Untracked,
    /// git tracks the file, and looks at it.
    Compared,
    /// git tracks it under a flag such as `assume-unchanged`.
    Flagged,
}
