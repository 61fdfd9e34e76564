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

    /// `name` starts at the top of the work tree.
    pub fn lists(&self, name: &Path) -> Option<bool> {
        // An entry has the length of its name just before the name, which ends with a zero byte.
        let name = name.as_os_str().as_encoded_bytes();
        let entry = [&(name.len() as u16).to_be_bytes(), name, b"\0"].concat();
        Some(memchr::memmem::find(self.0.as_ref()?, &entry).is_some())
    }
}
