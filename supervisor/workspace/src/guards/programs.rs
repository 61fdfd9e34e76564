//! The part of the scan that follows other programs than git: clients, hook managers, and the scripts that they start.

use std::fs::Metadata;
use std::io;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use touba_base::files::open_regular;
use touba_base::paths::parent;
use touba_resolve::HostReader;

use super::catalog::{CATALOG, CatalogEntry};
use super::scan::{Kind, Scan, read_text};
use super::shell_words::{self, SOMEWHERE, Script};

/// A larger file is a compiled program, or data.
const MAX_READ_BYTES: u64 = 1 << 20;

/// How many files may lie between a hook or a listed file and a script that is still found.
const MAX_DEPTH: usize = 8;
/// A package manager replaces what is in these at will, so it cannot be held still.
const INSTALLED: [&str; 4] = ["node_modules", "site-packages", ".venv/bin", "venv/bin"];

impl Scan<'_> {
    /// Visits what clients obey in a project. A client's directory that is granted by its own name is left out.
    pub(super) fn clients(&mut self, project: &Path, roots: &[PathBuf]) {
        for client in &CATALOG.clients {
            if client.closed.as_ref().is_some_and(|closed| roots.contains(&project.join(closed))) {
                continue;
            }
            for path in &client.paths {
                self.listed(project, path, client, 0);
            }
        }
    }

    /// Visits what a hook or a shell script, at a real path, leads to. It is run in `tree`.
    pub(super) fn hook(&mut self, tree: &Path, file: &Path, depth: usize) {
        if let Some(text) = self.read_once(tree, file, depth) {
            self.command(tree, parent(file), &text, depth + 1);
        }
    }

    /// Visits what lines of shell lead to. They stand in a file in `directory`.
    pub(super) fn command(&mut self, tree: &Path, directory: &Path, text: &str, depth: usize) {
        let words = shell_words::words(text);
        for manager in CATALOG.managers.iter().filter(|manager| manager.signs.iter().any(|sign| text.contains(sign))) {
            let chosen = shell_words::after_flags(&words, &manager.path_flags).into_iter().map(Path::new);
            for path in manager.paths.iter().map(PathBuf::as_path).chain(chosen) {
                if self.is_new_lead(&tree.join(path), tree) {
                    self.listed(tree, path, manager, depth);
                }
            }
        }
        for script in shell_words::scripts(&words) {
            self.script(tree, directory, &script, depth);
        }
    }

    /// Visits a file or directory of the catalog, and what its keys name.
    fn listed(&mut self, tree: &Path, path: &Path, entry: &CatalogEntry, depth: usize) {
        let Some((real, stat)) = self.follow(tree, path, Kind::Other) else { return };
        let files = if stat.is_dir() { self.files_in(&real) } else { vec![real] };
        if entry.command_keys.is_empty() {
            return;
        }
        for file in files {
            let words = shell_words::words(&self.read_once(tree, &file, depth).unwrap_or_default());
            self.command(
                tree,
                parent(&file),
                &shell_words::values_of(&words, &entry.command_keys).join(" "),
                depth + 1,
            );
            for named in shell_words::paths_in(&shell_words::values_of(&words, &entry.path_keys)) {
                if !tree.starts_with(tree.join(named)) && self.is_new_lead(&tree.join(named), tree) {
                    self.listed(tree, named.as_ref(), entry, depth + 1);
                }
            }
        }
    }

    fn script(&mut self, tree: &Path, directory: &Path, script: &Script, depth: usize) {
        // An earlier command may have shut a directory on the way, to hide the script.
        let is_runnable = |stat: io::Result<Metadata>| match stat {
            Ok(stat) => stat.is_file() && (script.is_interpreted || stat.mode() & 0o111 != 0),
            Err(error) => error.kind() == io::ErrorKind::PermissionDenied,
        };
        // A bare word is usually a program on `PATH`, and a variable may be anything. Those count only if they exist.
        let (starts, path, is_surely_a_path) = match script.path.strip_prefix(SOMEWHERE) {
            Some(path) => (vec![tree, directory], path, false),
            None => (vec![tree], script.path.as_str(), script.path.contains('/') || is_a_scripts_name(script)),
        };
        let from_the_tree = Path::new(path).strip_prefix(tree).unwrap_or(path.as_ref());
        if from_the_tree.ancestors().any(|above| INSTALLED.iter().any(|name| above.ends_with(name))) {
            return;
        }
        for start in starts {
            let full = start.join(path);
            // A pool must notice when a script appears here, or when what a link leads to becomes one.
            let _ = self.reader.stat(&full);
            let _ = full.canonicalize().and_then(|real| self.reader.stat(&real));
            let is_script = if is_surely_a_path { !full.is_dir() } else { is_runnable(full.metadata()) };
            if !is_script || !self.is_new_lead(&full, tree) {
                continue;
            }
            let Some((real, _)) = self.follow(start, path.as_ref(), Kind::Other) else { continue };
            if real.starts_with(tree) && is_shell(self.reader, &real) {
                self.hook(tree, &real, depth);
            }
        }
    }

    /// A cloned project may hold a long chain of scripts, or one that names itself in many spellings.
    fn read_once(&mut self, tree: &Path, real: &Path, depth: usize) -> Option<String> {
        // A pool must notice a change even to a file that is not read now, since it may then lead to others.
        self.reader.note_read(real);
        let is_small = real.metadata().is_ok_and(|stat| stat.len() <= MAX_READ_BYTES);
        if !is_small || depth > MAX_DEPTH || !self.read.insert((real.into(), tree.into())) {
            return None;
        }
        read_text(self.reader, real).filter(|text| !text.contains('\0'))
    }
}

fn is_a_scripts_name(script: &Script) -> bool {
    script.is_interpreted && Path::new(&script.path).extension().is_some()
}

fn is_shell(reader: &HostReader, file: &Path) -> bool {
    reader.note_read(file);
    let mut start = Vec::new();
    let _ = open_regular(file).and_then(|file| file.take(100).read_to_end(&mut start));
    let first_line = String::from_utf8_lossy(start.split(|byte| *byte == b'\n').next().unwrap_or_default());
    file.extension().is_some_and(|extension| extension == "sh")
        || first_line.starts_with("#!") && first_line.contains("sh")
}
