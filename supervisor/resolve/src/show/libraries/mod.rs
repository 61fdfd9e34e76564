//! Shared libraries, and the other trees that a runtime needs whole.
//!
//! The system's library directory is shown whole, because programs load libraries by name at run time. From
//! anywhere else, only the libraries that a program names are shown.

pub mod elf;
mod memo;

use std::collections::{BTreeMap, BTreeSet, HashSet, VecDeque};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use touba_base::paths::{is_bare_name, parent};
use touba_base::{Problem, RefusalCode, Result};
use touba_policies::Rights;

use self::elf::{Binary, Needs};
use crate::host::cache;
use crate::host::reader::HostReader;
use crate::host::route::Route;
use crate::host::system::{installation_of, is_part_of, is_system};
use crate::refusals::invalid_path;
use crate::view::tree::{FileTree, Origin};

/// Where some distributions install the packages of other languages, inside the library directory.
const PACKAGE_DIRECTORIES: [&str; 7] = ["node_modules", "nodejs", "perl5", "ruby", "php", "lua", "R"];

const MAX_LIBRARIES: usize = 4096;

/// The trees that are shown for a runtime's sake, such as the system's libraries and Python's standard library.
#[derive(Default)]
pub(crate) struct RuntimeTrees {
    pub trees: Vec<PathBuf>,
    /// The directories of third-party packages inside those trees, which a later stage hides.
    pub package_directories: Vec<PathBuf>,
}

impl RuntimeTrees {
    pub fn show(&mut self, tree: &mut FileTree, route: &Route, package_directories: impl IntoIterator<Item = PathBuf>) {
        tree.show(route, Rights::READABLE, Origin::Runtime);
        self.trees.push(route.real.clone());
        self.package_directories.extend(package_directories);
    }

    pub fn contain(&self, real: &Path) -> bool {
        self.trees.iter().any(|tree| real.starts_with(tree))
    }
}

/// Finds libraries as the dynamic loader would, and shows them.
pub(crate) struct Libraries<'a> {
    reader: &'a HostReader,
    /// The caller's working directory.
    base: &'a Path,
    caches: &'a [PathBuf],
    pub runtimes: RuntimeTrees,
    /// The loader's built-in directories that exist.
    default_directories: Vec<PathBuf>,
    /// The directories of `/etc/ld.so.conf`, once they have been needed.
    configured_directories: Option<Vec<PathBuf>>,
    /// The real paths of the loaders and libraries that have been shown.
    shown: HashSet<PathBuf>,
    /// The names that have been looked for in the system's directories.
    system_names: HashSet<OsString>,
}

/// Where the libraries of one program or module may lie, beside the system's directories and the grants.
#[derive(Clone, Default)]
pub(crate) struct Surroundings {
    /// The installations that it belongs to.
    pub roots: Vec<PathBuf>,
    /// The directories to search that it inherits from whatever loads it.
    pub inherited: Vec<PathBuf>,
}

/// A file whose needs are still to be met.
struct Pending {
    real: PathBuf,
    needs: Needs,
    inherited: Vec<PathBuf>,
}

impl<'a> Libraries<'a> {
    /// Shows the system's library directory: the first of the loader's built-in ones that holds the C library.
    pub fn show_system(reader: &'a HostReader, base: &'a Path, caches: &'a [PathBuf], tree: &mut FileTree) -> Self {
        let mut runtimes = RuntimeTrees::default();
        let mut default_directories = Vec::new();
        let mut has_libc = false;
        for name in [&format!("lib/{}-linux-gnu", std::env::consts::ARCH), "lib64", "lib"] {
            let spellings = ["/", "/usr"].map(|prefix| Path::new(prefix).join(name));
            let is_main = !has_libc && spellings.iter().any(|directory| directory.join("libc.so.6").exists());
            has_libc |= is_main;
            for directory in spellings {
                let Ok(route) = reader.follow(&directory) else { continue };
                if is_main && runtimes.trees.contains(&route.real) {
                    tree.show_way(&route);
                } else if is_main {
                    runtimes.show(tree, &route, package_directories(reader, &route.real));
                }
                default_directories.push(directory);
            }
        }
        Self {
            reader,
            base,
            caches,
            runtimes,
            default_directories,
            configured_directories: None,
            shown: HashSet::new(),
            system_names: HashSet::new(),
        }
    }

    /// Shows what the launcher needs, since it starts inside the sandbox.
    pub fn show_for_launcher(&mut self, tree: &mut FileTree, launcher: &Path) -> Result<()> {
        let Some(binary) = elf::read_path(launcher) else {
            let message = format!("the launcher {} is not a program for this machine", launcher.display());
            let hint = "Install touba-sandbox from the same release as touba.";
            return Err(RefusalCode::Unavailable.because(message, hint));
        };
        self.show_for_program(tree, launcher, &binary)
    }

    /// Shows a program's loader and libraries. It is refused if one of them lies out of bounds.
    pub fn show_for_program(&mut self, tree: &mut FileTree, program: &Path, binary: &Binary) -> Result<()> {
        let mut around = Surroundings { roots: vec![installation_of(program).to_owned()], inherited: Vec::new() };
        if let Some(loader) = &binary.loader {
            let real = self.show_loader(tree, program, loader)?;
            // A loader outside the system's directory, such as Nix's, has its C library beside it.
            if !self.runtimes.contain(&real) {
                around.roots.push(parent(&real).to_owned());
                around.inherited.push(parent(&real).to_owned());
            }
        }
        match self.show_needs(tree, program, binary.needs.clone(), &around) {
            Some(stray) => Err(out_of_bounds(program, &stray)),
            None => Ok(()),
        }
    }

    /// Shows the libraries of an extension module. It may never be loaded, so one that is out of bounds is left out.
    pub fn show_for_module(&mut self, tree: &mut FileTree, module: &Path, around: &Surroundings) {
        if let Some(binary) = elf::read_path(module) {
            self.show_needs(tree, module, binary.needs, around);
        }
    }

    /// Shows the libraries of each module in a directory.
    ///
    /// Reading them all takes milliseconds, so their needs are remembered in the cache. Those are only names: where
    /// they lead is looked up and checked on every call.
    pub fn show_for_modules_in(&mut self, tree: &mut FileTree, directory: &Route, around: &Surroundings) {
        let read_all = || {
            let mut by_search_path = BTreeMap::<_, BTreeSet<_>>::new();
            for module in self.reader.list(&directory.real).unwrap_or_default() {
                let Some(Binary { needs, .. }) = elf::read_path(&module.path()) else { continue };
                let names = needs.libraries.into_iter().filter_map(|name| name.into_string().ok());
                by_search_path.entry((needs.search_path, needs.search_path_is_inherited)).or_default().extend(names);
            }
            Vec::from_iter(by_search_path)
        };
        let remembered = memo::remembered(cache::open_first(self.caches).ok().as_deref(), directory, read_all);
        for ((search_path, search_path_is_inherited), names) in remembered {
            let libraries = names.into_iter().map(OsString::from).collect();
            let needs = Needs { libraries, search_path, search_path_is_inherited };
            self.show_needs(tree, &directory.real.join("module"), needs, around);
        }
    }

    /// Shows a program's loader, and gives its real path.
    fn show_loader(&mut self, tree: &mut FileTree, program: &Path, loader: &Path) -> Result<PathBuf> {
        let Ok(route) = self.reader.follow(&self.base.join(loader)) else {
            let message = format!("cannot run {}: its loader {} does not exist", program.display(), loader.display());
            return Err(RefusalCode::ExecutionFailed.because(message, "Install the C library that it was built for."));
        };
        let is_elf = || self.shown.contains(&route.real) || elf::read_path(&route.real).is_some();
        if !is_system(&route.real) && !is_part_of(installation_of(program), &route.real) {
            // A loader may lie in any prefix, so its name and its format have to vouch for it.
            let name = route.real.file_name().unwrap_or_default().to_string_lossy();
            if !(name.starts_with("ld") && name.contains(".so") && is_elf()) {
                return Err(out_of_bounds(program, &route.real));
            }
        } else if !is_elf() {
            return Err(invalid_path("loader", loader, "is not an ELF file", "Build the program again."));
        }
        tree.show(&route, Rights::RUNNABLE, Origin::Runtime);
        self.shown.insert(route.real.clone());
        Ok(route.real)
    }

    /// Shows the libraries that a file needs, and theirs. Gives the first that is out of bounds, and so not shown.
    fn show_needs(&mut self, tree: &mut FileTree, real: &Path, needs: Needs, around: &Surroundings) -> Option<PathBuf> {
        let mut stray = None;
        let mut queue = VecDeque::from([Pending { real: real.into(), needs, inherited: around.inherited.clone() }]);
        while let Some(Pending { real, needs, inherited }) = queue.pop_front() {
            let directories = [needs.directories(&real), inherited.clone()].concat();
            let passed_on = if needs.search_path_is_inherited { &directories } else { &inherited };
            for name in &needs.libraries {
                let Some(route) = self.find_library(tree, name, &directories) else { continue };
                let is_granted = tree.rights_at(&route.real).contains(Rights::READABLE);
                let is_inside = |root: &PathBuf| is_part_of(root, &route.real) || route.real.parent() == Some(root);
                if !is_granted && !is_system(&route.real) && !around.roots.iter().any(is_inside) {
                    stray = stray.or(Some(route.real));
                    continue;
                }
                tree.show_way(&route);
                if self.shown.contains(&route.real) || self.shown.len() >= MAX_LIBRARIES {
                    continue;
                }
                let Some(library) = elf::read_path(&route.real) else { continue };
                let will_be_hidden = self.runtimes.package_directories.iter().any(|it| route.real.starts_with(it));
                if !is_granted || will_be_hidden {
                    tree.show(&route, Rights::READABLE, Origin::Runtime);
                }
                self.shown.insert(route.real.clone());
                queue.push_back(Pending { real: route.real, needs: library.needs, inherited: passed_on.clone() });
            }
        }
        stray
    }

    /// Searches in the loader's order. It also gives `None` for a system library that has been looked for before.
    fn find_library(&mut self, tree: &mut FileTree, name: &OsStr, directories: &[PathBuf]) -> Option<Route> {
        let reader = self.reader;
        if !is_bare_name(Path::new(name)) {
            return reader.follow(&self.base.join(name)).ok();
        }
        if let Some(route) = find_in(reader, name, directories) {
            return Some(route);
        }
        if !self.system_names.insert(name.into()) {
            return None;
        }
        if let Some(route) = find_in(reader, name, &self.default_directories) {
            return Some(route);
        }
        let configured = self.configured_directories.get_or_insert_with(|| configured_directories(reader));
        let route = find_in(reader, name, configured)?;
        // Only its cache tells the loader of these directories.
        let loaders_cache = reader.follow(Path::new("/etc/ld.so.cache")).ok()?;
        tree.show(&loaders_cache, Rights::READABLE, Origin::Runtime);
        Some(route)
    }
}

fn find_in(reader: &HostReader, name: &OsStr, directories: &[PathBuf]) -> Option<Route> {
    let mut routes = directories.iter().filter_map(|directory| reader.follow(&directory.join(name)).ok());
    routes.find(|route| route.metadata.is_file())
}

/// Where third-party packages may lie inside the system's library directory.
fn package_directories(reader: &HostReader, libraries: &Path) -> Vec<PathBuf> {
    let mut directories: Vec<_> = PACKAGE_DIRECTORIES.iter().map(|name| libraries.join(name)).collect();
    // Debian's multiarch directory holds no Python, and is too long to list on every call.
    if libraries.as_os_str().as_encoded_bytes().ends_with(b"-linux-gnu") {
        return directories;
    }
    for entry in reader.list(libraries).unwrap_or_default() {
        if entry.file_name().as_encoded_bytes().starts_with(b"python") {
            directories.extend(["site-packages", "dist-packages"].map(|name| entry.path().join(name)));
        }
    }
    directories
}

/// The directories of `/etc/ld.so.conf`, which every distribution extends through `ld.so.conf.d`.
fn configured_directories(reader: &HostReader) -> Vec<PathBuf> {
    let parts = reader.list(Path::new("/etc/ld.so.conf.d")).unwrap_or_default();
    let mut files: Vec<_> = parts.iter().map(|entry| entry.path()).collect();
    files.sort();
    files.push("/etc/ld.so.conf".into());
    let text = files.iter().filter_map(|file| reader.read_text(file)).collect::<Vec<_>>().join("\n");
    text.lines().map(str::trim).filter(|line| line.starts_with('/')).map(PathBuf::from).collect()
}

fn out_of_bounds(program: &Path, library: &Path) -> Problem {
    let flaw = format!("needs {}, which lies outside its installation and the system's directories", library.display());
    invalid_path("program", program, flaw, format!("If that is right, add --code {}.", library.display()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Folder;

    #[test]
    fn a_library_is_shown_from_the_programs_installation_and_refused_from_elsewhere() {
        let (folder, reader, mut tree) = (Folder::new(), HostReader::default(), FileTree::default());
        for name in ["tool/lib/libown.so", "private/libother.so"] {
            std::fs::copy("/usr/bin/true", folder.write(name, "")).unwrap();
        }
        folder.write("tool/bin/tool", "");
        let mut libraries = Libraries::show_system(&reader, &folder.root, &[], &mut tree);
        let mut show = |library: &str, directory: &str| {
            let needs =
                Needs { libraries: vec![library.into()], search_path: vec![directory.into()], ..Needs::default() };
            libraries.show_for_program(&mut tree, &folder.path("tool/bin/tool"), &Binary { loader: None, needs })
        };
        show("libown.so", "$ORIGIN/../lib").unwrap();
        assert!(
            show("libother.so", "${ORIGIN}/../../private").unwrap_err().message.contains("outside its installation")
        );
        assert!(tree.get(&folder.path("tool/lib/libown.so")).is_some());
        assert!(tree.get(&folder.path("private/libother.so")).is_none());
    }
}
