//! The code inventory: the user's own files, one by one.

use std::fs;
use std::fs::DirEntry;
use std::io::Read;
use std::path::{Path, PathBuf};

use touba_base::Stamp;
use touba_base::files::open_regular;

use crate::Result;
use crate::discover::Finder;
use crate::grants::invalid;
use crate::paths::Link;
use crate::pattern::{Pattern, entries};
use crate::policy::{MAX_PATHS, too_many_paths};
use crate::view::{Node, Origin, READ};

const SOURCE_EXTENSIONS: [&str; 10] = ["py", "js", "mjs", "cjs", "ts", "mts", "cts", "sh", "pl", "rb"];

impl Finder {
    pub fn show_code(&mut self, paths: &[PathBuf]) -> Result<()> {
        const ROLE: &str = "code path";
        self.write_only = self.view.write_only().map(|(path, _)| path.to_owned()).collect();
        let write_only = self.write_only.clone();
        for path in paths {
            let pattern = Pattern::parse(path)?;
            let route = self.find_granted(ROLE, pattern.as_ref().map_or(path, |pattern| &pattern.base))?;
            self.view.show_way(&route);
            self.code_roots.push(route.real.clone());
            if write_only.contains(&route.real) && route.metadata.is_dir() {
                let hint = "Name the files one by one, or grant reading too, with --rw.";
                return Err(invalid(ROLE, path, "would make whatever is put in a write-only grant readable", hint));
            }
            if let Some(pattern) = pattern {
                let mut matched = false;
                pattern.expand(
                    &route.real,
                    &|directory| !write_only.iter().any(|grant| grant == directory),
                    &mut |entry| {
                        matched = true;
                        self.show_entry(entry, Origin::Code)
                    },
                )?;
                if !matched {
                    return Err(invalid(ROLE, path, "matches no file", "Correct the glob. `**` crosses directories."));
                }
            } else if route.metadata.is_dir() {
                self.show_files_in(&route.real, Origin::Code)?;
            } else if route.metadata.is_file() {
                self.view.show(&route, READ, Origin::Code);
            } else {
                return Err(invalid(ROLE, path, "is not a regular file", "Name a file, a directory or a glob."));
            }
        }
        Ok(())
    }

    /// Shows each file that a directory holds now. A link is shown as a link, and grants nothing.
    pub fn show_files_in(&mut self, directory: &Path, origin: Origin) -> Result<()> {
        let entries = entries(directory)?;
        if entries.is_empty() {
            self.view.directory(directory);
        }
        entries.iter().try_for_each(|entry| self.show_entry(entry, origin))
    }

    pub fn show_entry(&mut self, entry: &DirEntry, origin: Origin) -> Result<()> {
        let (path, Ok(metadata)) = (entry.path(), entry.metadata()) else { return Ok(()) };
        // A directory of code does not include the write-only grants in it.
        let is_write_only = self.write_only.iter().any(|grant| grant.as_os_str() == path.as_os_str());
        if is_write_only || crate::scratch::is_reserved(&path) {
            return Ok(());
        }
        if metadata.is_dir() {
            return self.show_files_in(&path, origin);
        }
        self.count_file()?;
        if metadata.is_file() {
            self.view.put(path, Node::File(Stamp::from(&metadata)), READ, origin);
        } else if let Ok(target) = fs::read_link(&path) {
            self.view.link(Link { path, target });
        }
        Ok(())
    }

    pub fn count_file(&mut self) -> Result<()> {
        self.files += 1;
        if self.files > MAX_PATHS { Err(too_many_paths()) } else { Ok(()) }
    }

    /// Shows the file of a function or a script, and gives its real path.
    ///
    /// Installers make links to scripts, so these are followed. But an interpreter prints the lines of a file
    /// that it cannot run, so a link that a handler could have planted must lead to something that is a script.
    pub fn show_script(&mut self, role: &str, path: &Path) -> Result<PathBuf> {
        let mut route = self.find(role, path)?;
        if !route.metadata.is_file() {
            return Err(invalid(role, path, "is not a regular file", "Name the source file itself."));
        }
        self.check_links(role, path, &route)?;
        if !self.is_readable_tree(&route.real) && !is_script(&route.real) {
            route = self.find_granted(role, path)?;
        }
        self.code_roots.push(route.real.clone());
        self.view.show(&route, READ, Origin::Code);
        Ok(route.real)
    }
}

pub(crate) fn has_source_extension(path: &Path) -> bool {
    path.extension().is_some_and(|extension| SOURCE_EXTENSIONS.iter().any(|known| extension == *known))
}

fn is_script(path: &Path) -> bool {
    let mut start = [0; 2];
    has_source_extension(path)
        || open_regular(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == *b"#!"
}
