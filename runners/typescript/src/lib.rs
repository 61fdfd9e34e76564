//! Turns a TypeScript handler into JavaScript, and then becomes Node. Node 20 cannot do that by itself.
//!
//! This runs inside the handler's sandbox, as its first program, because nothing that a handler could have written is
//! parsed outside. It starts no child. `runners/typescript.cjs` has Node load the result. Types are not checked.
//!
//! This crate is internal to Touba.
#![forbid(unsafe_code)]

mod strip;

use std::collections::{BTreeMap, VecDeque};
use std::convert::Infallible;
use std::ffi::OsString;
use std::io::{self, Seek, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use serde::Serialize;
use touba_base::paths::{has_extension, parent};

use self::strip::{Imports, JavaScript, strip};

/// Each ending of TypeScript, with the one by which its compiler has it imported.
const ENDINGS: [(&str, &str); 3] = [("ts", "js"), ("mts", "mjs"), ("cts", "cjs")];

/// All that Node is given.
#[derive(Default, Serialize)]
struct Stripped {
    /// The entry, and each file of TypeScript that it leads to, by their real paths.
    files: BTreeMap<PathBuf, JavaScript>,
    /// The file that each import means, by the importer's directory with the specifier after it.
    imports: BTreeMap<String, PathBuf>,
    /// A file that has a syntax error, if the entry cannot be loaded without it.
    malformed: Option<PathBuf>,
}

/// Strips `entry` and what it imports, and runs the command with the result. It returns only if that fails.
pub fn run(entry: &Path, command: &[OsString]) -> io::Result<Infallible> {
    let (program, arguments) = command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let mut file = tempfile::tempfile()?;
    file.write_all(&serde_json::to_vec(&strip_all(entry)?)?)?;
    file.rewind()?;
    fcntl(&file, FcntlArg::F_SETFD(FdFlag::empty()))?;
    Err(Command::new(program).args(arguments).env("TOUBA_STRIPPED", file.as_raw_fd().to_string()).exec())
}

fn strip_all(entry: &Path) -> io::Result<Stripped> {
    let mut stripped = Stripped::default();
    // Each file comes with whether it is loaded before the entry runs. Those that are come first.
    let mut unread = VecDeque::from([(entry.to_owned(), true)]);
    while let Some((path, is_loaded_first)) = unread.pop_front() {
        if stripped.files.contains_key(&path) {
            continue;
        }
        let source = touba_base::text::read(&touba_base::files::open_file(&path)?)?;
        let (javascript, imports) = strip(&path, &source).unwrap_or_else(|thrower| {
            if is_loaded_first {
                stripped.malformed.get_or_insert(path.clone());
            }
            (thrower, Imports::default())
        });
        for specifier in imports.declared.iter().chain(&imports.called_for).filter(|name| name.starts_with('.')) {
            let Some(meant) = file_meant(&parent(&path).join(specifier)) else { continue };
            stripped.imports.insert(format!("{}/{specifier}", parent(&path).display()), meant.clone());
            if !has_extension(&meant, &ENDINGS.map(|(ending, _)| ending)) {
                continue;
            }
            if is_loaded_first && imports.declared.contains(specifier) {
                unread.push_front((meant, true));
            } else {
                unread.push_back((meant, false));
            }
        }
        stripped.files.insert(path, javascript);
    }
    Ok(stripped)
}

/// Finds what an import names, as TypeScript does: with its own ending, with that of its output, or with none.
fn file_meant(named: &Path) -> Option<PathBuf> {
    let mut candidates = vec![named.to_owned()];
    for (ending, of_the_output) in ENDINGS {
        if has_extension(named, &[of_the_output]) {
            candidates.push(named.with_extension(ending));
        }
    }
    for ending in ["ts", "js"] {
        candidates.extend([named.with_added_extension(ending), named.join("index").with_extension(ending)]);
    }
    candidates.into_iter().find(|path| path.is_file())?.canonicalize().ok()
}
