//! Compiled code for a locked Python, which is not shown the compiled files that lie beside its sources.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use sha2::{Digest, Sha256};
use touba_base::Stamp;
use touba_base::paths::{has_extension, parent};
use touba_policies::Rights;

use super::View;
use super::tree::{Node, Origin};
use crate::runners::{PYTHON_BYTECODE, PYTHON_COMPILER};

/// Less source than this compiles about as fast as its bytecode is found.
const FEW_BYTES: u64 = 4096;

/// The locked sources that are worth compiling ahead of the calls.
pub struct Compilation<'a> {
    /// A digest of the sources and of all that compiles them.
    pub key: String,
    pub interpreter: std::path::PathBuf,
    /// Each with the SHA-256 that it must have.
    pub sources: Vec<(&'a Path, [u8; 32])>,
}

impl View {
    /// Says what to compile, if the handler runs Python and has enough that is locked. A Python that is part of the
    /// project compiles nothing, since it would run before it has been verified.
    pub fn compilation(&self, project: &Path) -> Option<Compilation<'_>> {
        let (python, interpreter) = (self.python.as_ref()?, self.own_python.as_deref()?.canonicalize().ok()?);
        if !self.is_foreign(&interpreter, project) {
            return None;
        }
        let (mut sources, mut bytes) = (Vec::new(), 0);
        for (path, entry) in self.tree.iter().filter(|(path, entry)| entry.is_locked && has_extension(path, &["py"])) {
            // A package's own tests can be most of it, and no handler imports them.
            let is_a_test = entry.origin == Some(Origin::Package) && path.iter().any(|name| name == "tests");
            if let (Node::File(stamp), Some(pin), false) = (&entry.node, self.pins.get(path), is_a_test) {
                sources.push((path, *pin));
                bytes += stamp.size;
            }
        }
        if bytes < FEW_BYTES {
            return None;
        }
        let version = Stamp::from(&interpreter.metadata().ok()?);
        let mut key = Sha256::new_with_prefix(format!("{PYTHON_COMPILER:?} {interpreter:?} {version:?} {python:?}"));
        for (_, pin) in &sources {
            key.update(pin);
        }
        Some(Compilation { key: hex::encode(key.finalize()), interpreter, sources })
    }

    /// Shows the file that was made of [`Self::compilation`], unless it lies where the handler is to see nothing.
    pub fn show_bytecode(&mut self, file: &Path) -> io::Result<()> {
        if self.hidden().any(|hidden| file.starts_with(hidden)) {
            return Ok(());
        }
        let stamp = Stamp::from(&file.symlink_metadata()?);
        self.tree.show_node(file.into(), Node::File(stamp), Rights::READABLE, Origin::Runtime);
        let hook = PYTHON_BYTECODE.show(&mut self.tree);
        self.tree.add_text(&hook.with_file_name("path"), file.as_os_str().as_bytes());
        if !self.is_function {
            let others = self.environment.remove("PYTHONPATH");
            let list: Vec<_> = [parent(&hook).into()].into_iter().chain(others).collect();
            self.environment.insert("PYTHONPATH".into(), list.join(":".as_ref()));
        }
        self.bytecode = Some(file.into());
        Ok(())
    }
}
