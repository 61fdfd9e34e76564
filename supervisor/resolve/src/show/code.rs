//! The code inventory: the user's own files, shown one by one so that what is added beside them later is not.

use std::fs::{self, DirEntry};
use std::path::{Path, PathBuf};

use touba_base::{Result, Stamp};
use touba_policies::{MAX_PATHS, Rights, too_many_paths};

use crate::host::glob::Glob;
use crate::host::reader::HostReader;
use crate::host::route::{Link, Route};
use crate::host::system::is_reserved;
use crate::refusals::invalid_path;
use crate::view::tree::{FileTree, Node, Origin};

const LABEL: &str = "code path";

/// Shows code and packages file by file, and counts those files against the limit.
pub(crate) struct Inventory<'a> {
    reader: &'a HostReader,
    /// The write-only grants, which a directory of code does not include.
    write_only: Vec<PathBuf>,
    count: usize,
    /// The real paths that are named as code: files, directories, and where globs begin.
    pub roots: Vec<PathBuf>,
}

impl<'a> Inventory<'a> {
    pub fn new(reader: &'a HostReader, granted: &FileTree) -> Self {
        let write_only = granted.write_only().map(|(path, _)| path.to_owned()).collect();
        Self { reader, write_only, count: 0, roots: Vec::new() }
    }

    /// Shows one of the policy's `code_paths`: a file, a directory or a glob.
    pub fn show_path(&mut self, tree: &mut FileTree, path: &Path) -> Result<()> {
        let glob = Glob::parse(path)?;
        let route = self.reader.find_granted(LABEL, glob.as_ref().map_or(path, |glob| &glob.base))?;
        if route.metadata.is_dir() && self.write_only.contains(&route.real) {
            let hint = "Name the files one by one, or grant reading too, with --rw.";
            return Err(invalid_path(LABEL, path, "would make whatever is put in a write-only grant readable", hint));
        }
        if glob.is_none() && route.metadata.is_file() {
            self.show_file(tree, &route);
            return Ok(());
        }
        tree.show_way(&route);
        self.roots.push(route.real.clone());
        match glob {
            Some(glob) => self.show_matches(tree, path, &glob, &route.real),
            None if route.metadata.is_dir() => self.show_directory(tree, &route.real, Origin::Code),
            None => Err(invalid_path(LABEL, path, "is not a regular file", "Name a file, a directory or a glob.")),
        }
    }

    /// Shows one file of the user's that was named by itself.
    pub fn show_file(&mut self, tree: &mut FileTree, route: &Route) {
        self.roots.push(route.real.clone());
        tree.show(route, Rights::READABLE, Origin::Code);
    }

    fn show_matches(&mut self, tree: &mut FileTree, path: &Path, glob: &Glob, base: &Path) -> Result<()> {
        let write_only = self.write_only.clone();
        let may_enter = |directory: &Path| !write_only.iter().any(|grant| grant == directory);
        let mut has_matched = false;
        glob.expand(self.reader, base, &may_enter, &mut |entry| {
            has_matched = true;
            self.show_entry(tree, entry, Origin::Code)
        })?;
        if !has_matched {
            return Err(invalid_path(LABEL, path, "matches no file", "Correct the glob. `**` crosses directories."));
        }
        Ok(())
    }

    /// Shows each file that a directory holds now.
    pub fn show_directory(&mut self, tree: &mut FileTree, directory: &Path, origin: Origin) -> Result<()> {
        let entries = self.reader.list(directory)?;
        if entries.is_empty() {
            tree.add_directory(directory);
        }
        for entry in &entries {
            self.show_entry(tree, entry, origin)?;
        }
        Ok(())
    }

    /// Shows one entry of a directory. A link is shown as a link, and grants nothing.
    pub fn show_entry(&mut self, tree: &mut FileTree, entry: &DirEntry, origin: Origin) -> Result<()> {
        let path = entry.path();
        let Ok(metadata) = entry.metadata() else { return Ok(()) };
        let is_write_only = self.write_only.iter().any(|grant| grant.as_os_str() == path.as_os_str());
        if is_write_only || is_reserved(&path) {
            return Ok(());
        }
        if metadata.is_dir() {
            return self.show_directory(tree, &path, origin);
        }
        self.count_file()?;
        if metadata.is_file() {
            tree.show_node(path, Node::File(Stamp::from(&metadata)), Rights::READABLE, origin);
        } else if let Ok(target) = fs::read_link(&path) {
            tree.add_link(Link { path, target });
        }
        Ok(())
    }

    pub fn count_file(&mut self) -> Result<()> {
        self.count += 1;
        if self.count > MAX_PATHS { Err(too_many_paths()) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Folder;

    fn code_of(folder: &Folder, write: &[&str], path: &str) -> Result<Vec<String>> {
        let (reader, mut tree) = (HostReader::default(), folder.granted(&[], write).tree);
        Inventory::new(&reader, &tree).show_path(&mut tree, &folder.path(path))?;
        Ok(folder.names(tree.code()).into_iter().map(String::from).collect())
    }

    #[test]
    fn a_directory_of_code_leaves_out_write_only_grants_and_what_links_lead_to() {
        let folder = Folder::new();
        for name in ["src/a.py", "src/out/b.py", "private"] {
            folder.write(name, "");
        }
        folder.link("src/link.py", "../private");
        assert_eq!(code_of(&folder, &[], "src").unwrap(), ["src/a.py", "src/out/b.py"]);
        assert_eq!(code_of(&folder, &["src/out"], "src").unwrap(), ["src/a.py"]);
        assert_eq!(
            code_of(&folder, &["src/out"], "src/*/*.py").unwrap_err().hint,
            "Correct the glob. `**` crosses directories."
        );
        assert!(code_of(&folder, &["src"], "src").unwrap_err().message.contains("write-only"));
    }
}
