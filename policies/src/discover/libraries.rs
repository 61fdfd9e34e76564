//! Shared libraries.
//!
//! The system's library directory is shown whole, because programs load libraries by name at run time. From
//! anywhere else, only the libraries that a program names are shown.

use std::collections::{BTreeMap, BTreeSet, HashSet, VecDeque};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use touba_base::RefusalCode;
use touba_base::files::open_regular;
use touba_base::paths::{is_bare_name, parent};

use super::elf::Binary;
use super::{Finder, elf, memo};
use crate::grants::invalid;
use crate::paths::{Route, installation, is_part_of, is_system, read_text};
use crate::view::{Origin, READ, RUN};
use crate::{Result, pattern};

/// Where some distributions install the packages of other languages, inside the library directory.
const PACKAGE_DIRECTORIES: [&str; 7] = ["node_modules", "nodejs", "perl5", "ruby", "php", "lua", "R"];

const MAX_LIBRARIES: usize = 4096;

#[derive(Default)]
pub(super) struct Libraries {
    /// The loader's built-in directories that exist.
    default_directories: Vec<PathBuf>,
    configured_directories: Option<Vec<PathBuf>>,
    /// Real paths that have been shown, and names that have been found in a default directory.
    shown: HashSet<PathBuf>,
    system_names: HashSet<OsString>,
}

/// A file whose needs are still to be met.
struct Pending {
    real: PathBuf,
    binary: Binary,
    inherited: Vec<PathBuf>,
}

impl Finder {
    /// Shows what the launcher itself needs, since it starts inside the sandbox.
    pub fn show_system_libraries(&mut self, launcher: &Path) -> Result<()> {
        let multiarch = format!("lib/{}-linux-gnu", std::env::consts::ARCH);
        let candidates =
            [&multiarch, "lib64", "lib"].map(|name| ["/", "/usr"].map(|prefix| Path::new(prefix).join(name)));
        let mut found_libc = false;
        for pair in candidates {
            let is_main = !found_libc && pair.iter().any(|directory| directory.join("libc.so.6").exists());
            found_libc |= is_main;
            for directory in pair {
                let Ok(route) = self.walker.follow(&directory) else { continue };
                if is_main && self.runtime_trees.contains(&route.real) {
                    self.view.show_way(&route);
                } else if is_main {
                    self.show_runtime_tree(&route, package_directories(&route.real));
                }
                self.libraries.default_directories.push(directory);
            }
        }
        let binary = open_regular(launcher).ok().and_then(elf::read).ok_or_else(|| {
            let message = format!("the launcher {} is not a program for this machine", launcher.display());
            RefusalCode::Unavailable.because(message, "Install touba-sandbox from the same release as touba.")
        })?;
        self.show_loader_and_libraries(launcher, &binary)
    }

    pub(super) fn show_loader_and_libraries(&mut self, program: &Path, binary: &Binary) -> Result<()> {
        let mut roots = vec![installation(program).to_owned()];
        let mut inherited = Vec::new();
        if let Some(loader) = &binary.loader {
            let route = self.walker.follow(&self.base.join(loader)).map_err(|_| {
                let message =
                    format!("cannot run {}: its loader {} does not exist", program.display(), loader.display());
                RefusalCode::ExecutionFailed.because(message, "Install the C library that it was built for.")
            })?;
            // A loader may lie in any prefix, so its name and its format have to vouch for it.
            let name = route.real.file_name().unwrap_or_default().to_string_lossy();
            let is_loader = || name.starts_with("ld") && name.contains(".so") && read(&route).is_some();
            if !is_system(&route.real) && !is_part_of(&roots[0], &route.real) && !is_loader() {
                return Err(outside(program, &route.real));
            }
            if !self.libraries.shown.contains(&route.real) && read(&route).is_none() {
                return Err(invalid("loader", loader, "is not an ELF file", "Build the program again."));
            }
            self.view.show(&route, RUN, Origin::Runtime);
            self.libraries.shown.insert(route.real.clone());
            if !self.runtime_trees.iter().any(|tree| route.real.starts_with(tree)) {
                roots.push(parent(&route.real).to_owned());
                inherited.push(parent(&route.real).to_owned());
            }
        }
        let binary =
            Binary { needed: binary.needed.clone(), search_path: binary.search_path.clone(), loader: None, ..*binary };
        match self.show_needs(Pending { real: program.into(), binary, inherited }, &roots) {
            Some(stray) => Err(outside(program, &stray)),
            None => Ok(()),
        }
    }

    /// Shows the libraries of an extension module. It may never be loaded, so one that is out of bounds is left out.
    pub fn show_libraries_of(&mut self, module: &Path, roots: &[PathBuf], inherited: &[PathBuf]) {
        if let Some(binary) = open_regular(module).ok().and_then(elf::read) {
            self.show_needs(Pending { real: module.into(), binary, inherited: inherited.into() }, roots);
        }
    }

    /// The same for each module in a directory. Reading them all takes milliseconds, so their needs are remembered.
    /// They are only names: where those lead is looked up and checked on every call.
    pub(super) fn show_libraries_of_modules(&mut self, directory: &Route, roots: &[PathBuf], inherited: &[PathBuf]) {
        let read_all = || {
            let modules = pattern::entries(&directory.real).unwrap_or_default();
            let mut merged = BTreeMap::<_, BTreeSet<_>>::new();
            for binary in modules.iter().filter_map(|module| elf::read(open_regular(&module.path()).ok()?)) {
                let needed = binary.needed.into_iter().filter_map(|name| name.into_string().ok());
                merged.entry((binary.search_path, binary.search_path_is_inherited)).or_default().extend(needed);
            }
            Vec::from_iter(merged)
        };
        for ((search_path, search_path_is_inherited), needed) in
            memo::remembered(self.open_cache.and_then(|open| open()).as_deref(), directory, read_all)
        {
            let needed = needed.into_iter().map(OsString::from).collect();
            let binary = Binary { loader: None, needed, search_path, search_path_is_inherited };
            self.show_needs(
                Pending { real: directory.real.join("module"), binary, inherited: inherited.into() },
                roots,
            );
        }
    }

    /// Gives the first library that lies outside `roots`, the system and the grants, which is not shown.
    fn show_needs(&mut self, first: Pending, roots: &[PathBuf]) -> Option<PathBuf> {
        let mut stray = None;
        let mut queue = VecDeque::from([first]);
        while let Some(Pending { real, binary, inherited }) = queue.pop_front() {
            let own = search_path(&real, &binary);
            let directories = [&own[..], &inherited].concat();
            for name in &binary.needed {
                let Some(route) = self.find_library(name, &directories) else { continue };
                let is_granted = self.view.rights_at(&route.real).contains(READ);
                let is_inside = |root: &PathBuf| is_part_of(root, &route.real) || route.real.parent() == Some(root);
                if !is_granted && !is_system(&route.real) && !roots.iter().any(is_inside) {
                    stray = stray.or(Some(route.real));
                    continue;
                }
                self.view.show_way(&route);
                if self.libraries.shown.contains(&route.real) || self.libraries.shown.len() >= MAX_LIBRARIES {
                    continue;
                }
                let Some(library) = read(&route) else { continue };
                if !is_granted || self.package_directories.iter().any(|hidden| route.real.starts_with(hidden)) {
                    self.view.show(&route, READ, Origin::Runtime);
                }
                self.libraries.shown.insert(route.real.clone());
                let inherited = if binary.search_path_is_inherited { &directories } else { &inherited }.clone();
                queue.push_back(Pending { real: route.real, binary: library, inherited });
            }
        }
        stray
    }

    /// Searches in the loader's order. `None` also stands for a system library that is already shown.
    fn find_library(&mut self, name: &OsStr, directories: &[PathBuf]) -> Option<Route> {
        if !is_bare_name(Path::new(name)) {
            return self.walker.follow(&self.base.join(name)).ok();
        }
        if let Some(route) = self.find_in(name, directories) {
            return Some(route);
        }
        if !self.libraries.system_names.insert(name.into()) {
            return None;
        }
        if let Some(route) = self.find_in(name, &self.libraries.default_directories.clone()) {
            return Some(route);
        }
        let configured = self.libraries.configured_directories.get_or_insert_with(configured_directories).clone();
        let route = self.find_in(name, &configured)?;
        // Only its cache tells the loader of these directories.
        let cache = self.walker.follow(Path::new("/etc/ld.so.cache")).ok()?;
        self.view.show(&cache, READ, Origin::Runtime);
        Some(route)
    }

    fn find_in(&mut self, name: &OsStr, directories: &[PathBuf]) -> Option<Route> {
        let mut routes = directories.iter().filter_map(|directory| self.walker.follow(&directory.join(name)).ok());
        routes.find(|route| route.metadata.is_file())
    }
}

fn read(route: &Route) -> Option<Binary> {
    elf::read(open_regular(&route.real).ok()?)
}

pub(super) fn search_path(real: &Path, binary: &Binary) -> Vec<PathBuf> {
    let origin = parent(real).to_string_lossy();
    let expanded =
        binary.search_path.iter().map(|entry| entry.replace("${ORIGIN}", &origin).replace("$ORIGIN", &origin));
    expanded.map(PathBuf::from).filter(|directory| directory.is_absolute()).collect()
}

fn package_directories(libraries: &Path) -> Vec<PathBuf> {
    let mut directories: Vec<_> = PACKAGE_DIRECTORIES.iter().map(|name| libraries.join(name)).collect();
    // Debian's multiarch directory holds no Python, and is too long to list on every call.
    if !libraries.as_os_str().as_encoded_bytes().ends_with(b"-linux-gnu") {
        let entries = pattern::entries(libraries).unwrap_or_default();
        let pythons = entries.iter().filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"python"));
        directories
            .extend(pythons.flat_map(|entry| ["site-packages", "dist-packages"].map(|name| entry.path().join(name))));
    }
    directories
}

/// The directories of `/etc/ld.so.conf`, which every distribution extends through `ld.so.conf.d`.
fn configured_directories() -> Vec<PathBuf> {
    let parts = pattern::entries(Path::new("/etc/ld.so.conf.d")).unwrap_or_default();
    let mut files: Vec<_> = parts.iter().map(|entry| entry.path()).collect();
    files.sort();
    files.push("/etc/ld.so.conf".into());
    let text = files.iter().filter_map(|file| read_text(file)).collect::<Vec<_>>().join("\n");
    text.lines().map(str::trim).filter(|line| line.starts_with('/')).map(PathBuf::from).collect()
}

fn outside(program: &Path, library: &Path) -> touba_base::Refusal {
    let flaw = format!("needs {}, which lies outside its installation and the system's directories", library.display());
    invalid("program", program, flaw, format!("If that is right, add --code {}.", library.display()))
}
