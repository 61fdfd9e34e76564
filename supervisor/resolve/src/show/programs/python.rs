//! Finds a CPython installation or virtual environment as CPython finds itself, and shows its standard library.

use std::path::{Path, PathBuf};

use touba_base::Result;
use touba_base::paths::parent;
use touba_policies::Rights;

use crate::host::reader::HostReader;
use crate::host::route::Route;
use crate::host::system::{is_installed, is_system};
use crate::python::{Python, is_interpreter_name};
use crate::refusals::invalid_path;
use crate::show::libraries::elf::Needs;
use crate::show::libraries::{Libraries, Surroundings};
use crate::view::tree::{FileTree, Origin};

/// conda's Python is built to look for these in its own prefix. They are all public.
const CONDAS_DATA: [&str; 3] = ["share/zoneinfo", "ssl/cacert.pem", "ssl/cert.pem"];

/// A virtual environment, as its `pyvenv.cfg` describes it.
struct Venv {
    root: PathBuf,
    /// The directory of the interpreter that it was made from.
    home: Option<PathBuf>,
    version: Option<String>,
    includes_system_packages: bool,
}

struct StandardLibrary {
    /// The installation that holds it.
    prefix: PathBuf,
    /// The name of its directory, such as `python3.12`.
    name: String,
    route: Route,
}

/// Shows what the interpreter needs, which is run by `path` and lies at `real`.
pub(super) fn show(
    reader: &HostReader,
    libraries: &mut Libraries,
    tree: &mut FileTree,
    path: &Path,
    real: &Path,
    needs: &Needs,
) -> Result<Python> {
    let venv = show_venv(reader, tree, path)?;
    let own_name = real.file_name().unwrap_or_default().to_string_lossy();
    let version = parse_version(&own_name).or_else(|| parse_version(venv.as_ref()?.version.as_ref()?));

    // A venv's `home` is where CPython starts to look, and may be all that leads from a copied program to its base.
    let home = venv.as_ref().and_then(|venv| venv.checked_home(reader, real, &own_name));
    let starts = home.iter().map(|home| home.real.as_path()).chain([parent(real)]);
    let mut prefixes = starts.flat_map(|start| start.ancestors().take(3));
    let Some(library) = prefixes.find_map(|prefix| StandardLibrary::find(reader, prefix, version, &own_name)) else {
        let flaw = "has no standard library beneath its installation";
        return Err(invalid_path("interpreter", path, flaw, "Repair it, or choose another with --interpreter."));
    };
    if let Some(home) = &home {
        tree.show_way(home);
    }
    let StandardLibrary { prefix, name, route } = library;
    libraries.runtimes.show(tree, &route, ["site-packages", "dist-packages"].map(|name| route.real.join(name)));

    let library_path = if needs.search_path_is_inherited { needs.directories(real) } else { Vec::new() };
    // The distribution's own modules need nothing from outside the system's library directory.
    if prefix != Path::new("/usr")
        && let Some(modules) = follow_within(reader, &route.real.join("lib-dynload"), &prefix)
    {
        let around = Surroundings { roots: vec![prefix.clone()], inherited: library_path.clone() };
        libraries.show_for_modules_in(tree, &modules, &around);
    }
    if prefix.join("conda-meta").exists() {
        show_condas_data(reader, tree, &prefix);
    }
    let site_directories = site_directories(&prefix, &name, venv.as_ref());
    let version = parse_version(&name).unwrap_or_default();
    Ok(Python { version, prefix, standard_library: route.real, library_path, site_directories })
}

/// The first two numbers in a text such as `python3.12` or `3.12.1`.
fn parse_version(text: &str) -> Option<(u32, u32)> {
    let mut numbers = text.split(|c: char| !c.is_ascii_digit()).filter(|number| !number.is_empty());
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}

/// Follows a path that one of the interpreter's files points to, if it stays within `prefix` or the system.
fn follow_within(reader: &HostReader, path: &Path, prefix: &Path) -> Option<Route> {
    let route = reader.follow(path).ok()?;
    let is_inside = prefix != Path::new("/") && route.real.starts_with(prefix);
    (is_inside || is_system(&route.real)).then_some(route)
}

/// Shows the `pyvenv.cfg` beside an interpreter or above it, if there is one, and reads it.
fn show_venv(reader: &HostReader, tree: &mut FileTree, interpreter: &Path) -> Result<Option<Venv>> {
    let mut files = interpreter.ancestors().skip(1).take(2).map(|directory| directory.join("pyvenv.cfg"));
    let Some(file) = files.find(|file| file.exists()) else { return Ok(None) };
    let root = reader.find("virtual environment", parent(&file))?.real;
    let is_plain = |route: &Route| route.real == root.join("pyvenv.cfg") && route.metadata.is_file();
    let Some(route) = reader.follow(&file).ok().filter(is_plain) else {
        return Err(invalid_path("file", &file, "is not a regular file", "Create the virtual environment again."));
    };
    tree.show(&route, Rights::READABLE, Origin::Runtime);

    let text = reader.read_text(&route.real).unwrap_or_default();
    let setting = |key: &str| {
        let mut pairs = text.lines().filter_map(|line| line.split_once('='));
        pairs.find(|(name, _)| name.trim().eq_ignore_ascii_case(key)).map(|(_, value)| value.trim().to_owned())
    };
    let system_packages = setting("include-system-site-packages").unwrap_or_default();
    Ok(Some(Venv {
        root,
        home: setting("home").map(PathBuf::from).filter(|home| home.is_absolute()),
        version: setting("version").or_else(|| setting("version_info")),
        includes_system_packages: system_packages.eq_ignore_ascii_case("true"),
    }))
}

impl Venv {
    /// Follows `home`, which counts only if it holds this interpreter or, for a copied interpreter, some Python.
    fn checked_home(&self, reader: &HostReader, real: &Path, own_name: &str) -> Option<Route> {
        let home = reader.follow(self.home.as_ref()?).ok()?;
        let is_copy = real.starts_with(&self.root);
        for name in [own_name, "python3", "python"] {
            let Ok(python) = reader.follow(&home.real.join(name)) else { continue };
            if python.real == real || is_copy && python.is_program() {
                return Some(home);
            }
        }
        None
    }
}

impl StandardLibrary {
    /// Looks beneath a prefix for `os.py`, which is CPython's own landmark.
    fn find(reader: &HostReader, prefix: &Path, version: Option<(u32, u32)>, program: &str) -> Option<Self> {
        for libraries in [prefix.join("lib64"), prefix.join("lib")] {
            for name in Self::possible_names(reader, &libraries, version, program) {
                let Some(route) = follow_within(reader, &libraries.join(&name), prefix) else { continue };
                if route.real.ends_with(&name) && route.real.join("os.py").is_file() {
                    return Some(Self { prefix: prefix.into(), name, route });
                }
            }
        }
        None
    }

    fn possible_names(
        reader: &HostReader,
        libraries: &Path,
        version: Option<(u32, u32)>,
        program: &str,
    ) -> Vec<String> {
        if let Some((major, minor)) = version {
            let free_threaded = if program.ends_with('t') { "t" } else { "" };
            return vec![format!("python{major}.{minor}{free_threaded}")];
        }
        let entries = reader.list(libraries).unwrap_or_default();
        let names = entries.iter().filter_map(|entry| entry.file_name().into_string().ok());
        names.filter(|name| is_interpreter_name(name) && parse_version(name).is_some()).collect()
    }
}

fn show_condas_data(reader: &HostReader, tree: &mut FileTree, prefix: &Path) {
    for path in CONDAS_DATA.map(|name| prefix.join(name)) {
        if let Some(route) = follow_within(reader, &path, prefix)
            && route.real.starts_with(parent(&path))
        {
            tree.show(&route, Rights::READABLE, Origin::Runtime);
        }
    }
}

/// The real paths of the directories of third-party packages, in the order of `sys.path`.
fn site_directories(prefix: &Path, name: &str, venv: Option<&Venv>) -> Vec<PathBuf> {
    let beneath = |root: &Path| ["lib", "lib64"].map(|lib| root.join(lib).join(name).join("site-packages"));
    let mut directories: Vec<_> = venv.iter().flat_map(|venv| beneath(&venv.root)).collect();
    if venv.is_none_or(|venv| venv.includes_system_packages) {
        directories.extend(std::env::home_dir().iter().flat_map(|home| beneath(&home.join(".local"))));
        if prefix == Path::new("/usr") {
            directories.push(Path::new("/usr/local/lib").join(name).join("dist-packages"));
            directories.extend(beneath(Path::new("/usr/local")));
            directories.push("/usr/lib/python3/dist-packages".into());
        }
        directories.extend(beneath(prefix));
    }
    // A link in its place could lead to a checkout, whose `.egg-info` would pass its sources off as installed.
    let follow = |directory: &PathBuf| directory.canonicalize().ok().filter(|real| is_installed(real));
    let mut real: Vec<_> = directories.iter().filter_map(follow).collect();
    real.dedup();
    real
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Folder;

    #[test]
    fn a_venv_leads_to_its_base_only_if_that_holds_its_interpreter() {
        let (folder, reader) = (Folder::new(), HostReader::default());
        for name in ["base/lib/python3.12/os.py", "decoy/lib/python3.12/os.py", "decoy/bin/x"] {
            folder.write(name, "");
        }
        folder.write("venv/lib/python3.12/site-packages/a.py", "");
        folder.program("base/bin/python3", "");
        let copy = folder.program("venv/bin/python", "");
        let show_with_home = |home: &str| {
            folder.write("venv/pyvenv.cfg", &format!("home = {}\nversion = 3.12.1\n", folder.path(home).display()));
            let mut tree = FileTree::default();
            let mut libraries = Libraries::show_system(&reader, &folder.root, &[], &mut tree);
            show(&reader, &mut libraries, &mut tree, &copy, &copy, &Needs::default())
        };
        let python = show_with_home("base/bin").unwrap();
        assert_eq!((python.version, python.prefix), ((3, 12), folder.path("base")));
        assert_eq!(python.site_directories, [folder.path("venv/lib/python3.12/site-packages")]);
        assert!(show_with_home("decoy/bin").unwrap_err().message.contains("no standard library"));
    }
}
