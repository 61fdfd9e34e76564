//! A CPython installation or virtual environment, found as CPython finds itself.

use std::path::{Path, PathBuf};

use touba_base::paths::parent;

use super::elf::Binary;
use super::{Finder, libraries};
use crate::grants::invalid;
use crate::paths::{Route, read_text};
use crate::view::{Origin, READ};
use crate::{Result, pattern};

#[derive(Clone, Debug)]
pub(crate) struct Python {
    pub version: (u32, u32),
    /// The installation that holds the standard library.
    pub prefix: PathBuf,
    /// Where the interpreter tells the loader to look for the libraries of its modules.
    pub library_path: Vec<PathBuf>,
    /// Where third-party packages are installed, in the order of `sys.path`. None of it is shown by default.
    pub site_directories: Vec<PathBuf>,
}

struct Venv {
    root: PathBuf,
    home: Option<PathBuf>,
    version: Option<String>,
    includes_system: bool,
}

/// `python`, `python3`, `python3.13t` and the like.
pub(super) fn is_interpreter_name(name: &str) -> bool {
    let version = name.strip_prefix("python").map(|rest| rest.trim_end_matches(['d', 'm', 't']));
    version.is_some_and(|version| version.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.'))
}

fn parse_version(text: &str) -> Option<(u32, u32)> {
    let mut numbers = text.split(|c: char| !c.is_ascii_digit()).filter(|number| !number.is_empty());
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}

impl Finder {
    pub(super) fn show_python(&mut self, path: &Path, real: &Path, binary: &Binary) -> Result<Python> {
        let venv = self.show_venv(path)?;
        let own_name = real.file_name().unwrap_or_default().to_string_lossy();
        let version = parse_version(&own_name).or_else(|| parse_version(venv.as_ref()?.version.as_ref()?));

        // A venv's `home` is where CPython starts to look, and may be all that leads from a copied program to its base.
        let home = venv.as_ref().and_then(|venv| self.walker.follow(venv.home.as_ref()?).ok());
        // It counts only if it holds this interpreter or, for a copy, some Python.
        let is_copy = venv.as_ref().is_some_and(|venv| real.starts_with(&venv.root));
        let home = home.filter(|home| {
            let mut pythons = [&*own_name, "python3", "python"]
                .into_iter()
                .filter_map(|name| self.walker.follow(&home.real.join(name)).ok());
            pythons.any(|python| python.real == real || is_copy && super::is_program(&python))
        });
        let starts = home.iter().map(|home| home.real.as_path()).chain([parent(real)]);
        let prefixes: Vec<_> = starts.flat_map(|start| start.ancestors().take(3)).map(Path::to_owned).collect();
        let found =
            prefixes.iter().find_map(|prefix| Some((prefix, self.standard_library(prefix, version, &own_name)?)));
        let Some((prefix, (name, library))) = found else {
            let flaw = "has no standard library beneath its installation";
            return Err(invalid("interpreter", path, flaw, "Repair it, or choose another with --interpreter."));
        };
        if let Some(home) = &home {
            self.view.show_way(home);
        }
        self.show_runtime_tree(&library, ["site-packages", "dist-packages"].map(|name| library.real.join(name)));
        self.apply_baseline("python")?;

        let roots = vec![prefix.clone()];
        let inherited = if binary.search_path_is_inherited { libraries::search_path(real, binary) } else { Vec::new() };
        // The distribution's own modules need nothing from outside the system's library directory.
        if prefix != Path::new("/usr")
            && let Some(modules) = self.follow_within(&library.real.join("lib-dynload"), prefix)
        {
            self.show_libraries_of_modules(&modules, &roots, &inherited);
        }

        // conda's Python is built to look in its own prefix for these, which are all public.
        for name in
            ["share/zoneinfo", "ssl/cacert.pem", "ssl/cert.pem"].iter().filter(|_| prefix.join("conda-meta").exists())
        {
            if let Some(route) = self
                .follow_within(&prefix.join(name), prefix)
                .filter(|route| route.real.starts_with(parent(&prefix.join(name))))
            {
                self.view.show(&route, READ, Origin::Runtime);
            }
        }

        let site_directories = site_directories(prefix, &name, venv.as_ref());
        Ok(Python {
            version: parse_version(&name).unwrap_or_default(),
            prefix: prefix.clone(),
            library_path: inherited,
            site_directories,
        })
    }

    fn show_venv(&mut self, interpreter: &Path) -> Result<Option<Venv>> {
        let files = interpreter.ancestors().skip(1).take(2).map(|directory| directory.join("pyvenv.cfg"));
        let Some(file) = files.into_iter().find(|file| file.exists()) else { return Ok(None) };
        let root = self.find("virtual environment", parent(&file))?.real;
        let route = self.walker.follow(&file).ok().filter(|route| route.real == root.join("pyvenv.cfg"));
        let Some(route) = route.filter(|route| route.metadata.is_file()) else {
            return Err(invalid("file", &file, "is not a regular file", "Create the virtual environment again."));
        };
        self.view.show(&route, READ, Origin::Runtime);

        let text = read_text(&route.real).unwrap_or_default();
        let setting = |key: &str| {
            let mut pairs = text.lines().filter_map(|line| line.split_once('='));
            pairs.find(|(name, _)| name.trim().eq_ignore_ascii_case(key)).map(|(_, value)| value.trim().to_owned())
        };
        Ok(Some(Venv {
            root,
            home: setting("home").map(PathBuf::from).filter(|home| home.is_absolute()),
            version: setting("version").or_else(|| setting("version_info")),
            includes_system: setting("include-system-site-packages")
                .is_some_and(|value| value.eq_ignore_ascii_case("true")),
        }))
    }

    /// The library's directory name, such as `python3.12`, and where it is. `os.py` is CPython's own landmark.
    fn standard_library(
        &mut self,
        prefix: &Path,
        version: Option<(u32, u32)>,
        program: &str,
    ) -> Option<(String, Route)> {
        ["lib64", "lib"].into_iter().find_map(|lib| {
            let names = match version {
                Some((major, minor)) => {
                    vec![format!("python{major}.{minor}{}", if program.ends_with('t') { "t" } else { "" })]
                }
                None => {
                    let entries = pattern::entries(&prefix.join(lib)).unwrap_or_default();
                    let names = entries.iter().filter_map(|entry| entry.file_name().into_string().ok());
                    names.filter(|name| is_interpreter_name(name) && parse_version(name).is_some()).collect()
                }
            };
            names.into_iter().find_map(|name| {
                let route = self.follow_within(&prefix.join(lib).join(&name), prefix)?;
                let is_library = route.real.ends_with(&name) && route.real.join("os.py").is_file();
                is_library.then_some((name, route))
            })
        })
    }
}

fn site_directories(prefix: &Path, name: &str, venv: Option<&Venv>) -> Vec<PathBuf> {
    let of = |root: &Path| ["lib", "lib64"].map(|lib| root.join(lib).join(name).join("site-packages"));
    let mut directories: Vec<_> = venv.iter().flat_map(|venv| of(&venv.root)).collect();
    if venv.is_none_or(|venv| venv.includes_system) {
        directories.extend(std::env::home_dir().iter().flat_map(|home| of(&home.join(".local"))));
        if prefix == Path::new("/usr") {
            directories.push(Path::new("/usr/local/lib").join(name).join("dist-packages"));
            directories.extend(of(Path::new("/usr/local")));
            directories.push("/usr/lib/python3/dist-packages".into());
        }
        directories.extend(of(prefix));
    }
    // A link in its place could lead to a checkout, whose `.egg-info` would pass its sources off as installed.
    let follow = |directory: &PathBuf| directory.canonicalize().ok().filter(|real| crate::paths::is_installed(real));
    let mut real: Vec<_> = directories.iter().filter_map(follow).collect();
    real.dedup();
    real
}
