//! Shows the toolchains that the caller has installed outside the system's directories, such as by nvm or pyenv.
//!
//! An installation's code is shown, and its settings are not: `etc/npmrc`, `pip.conf` and Maven's `conf/settings.xml`
//! can all hold a token.

use std::path::{Path, PathBuf};

use touba_base::Result;
use touba_base::paths::{absolute_variable, parent, real_so_far};
use touba_policies::Rights;

use super::homes;
use crate::host::reader::HostReader;
use crate::host::system::{TOOLCHAINS, is_reserved};
use crate::show::Findings;
use crate::show::preset_files::npm_package_of;
use crate::show::presets::Presets;
use crate::show::programs::{Program, Programs, Runtime};
use crate::show::project::show_python_of;
use crate::show::search_path::SearchPath;
use crate::show::shims::tool_versions;
use crate::view::tree::{FileTree, Origin};

/// These also get their presets, for the sake of what the caller has downloaded.
const WITH_THEIR_PRESETS: [&str; 9] = ["git", "cargo", "go", "uv", "npm", "pnpm", "yarn", "corepack", "java"];

/// A project may start these through a wrapper of its own. Their caches are large, so only such a project gets them.
const PRESETS_BY_FILE: [(&str, &str); 5] = [
    ("pom.xml", "maven"),
    ("build.gradle", "gradle"),
    ("build.gradle.kts", "gradle"),
    ("settings.gradle", "gradle"),
    ("settings.gradle.kts", "gradle"),
];

/// Any directory can have a `bin`. It is taken for an installation only if it has one of these too: the marks of a
/// virtual environment, conda, Node, a JVM, Maven, Gradle and Ruby.
const LANDMARKS: [&str; 7] =
    ["pyvenv.cfg", "conda-meta", "lib/node_modules", "release", "boot", "lib/plugins", "lib/ruby"];

/// The parts of an installation that hold code and public data. A JVM and Maven do not start without the last ones.
#[rustfmt::skip]
const PARTS: &[&str] = &[
    "bin", "lib", "lib64", "libexec", "include", "share", "boot", "jmods", "pyvenv.cfg",
    "release", "conf/security", "conf/logging.properties", "conf/net.properties", "conf/logging",
];

/// Shows each toolchain that this host has, with the installations of those and of the programs that the user has
/// `named`. It then puts the handler's `PATH` in the caller's order.
///
/// Nobody has asked for the toolchains, so nothing that a handler could have planted has a say in what is shown.
pub(crate) fn show(
    reader: &HostReader,
    found: &mut Findings,
    programs: &mut Programs,
    presets: &mut Presets,
    named: Vec<Program>,
    project: &Path,
) -> Result<()> {
    let search = programs.search.in_the_callers_order().without_plants(&found.tree);
    let usual_search = std::mem::replace(&mut programs.search, search.clone());
    let mut chosen = named;
    for name in TOOLCHAINS {
        // A version manager may refuse to choose, and a program may be broken. Neither must stop another program.
        if let Ok(Some(path)) = search.locate(name.as_ref()) {
            chosen.extend(programs.show(&mut found.tree, &path));
            programs.put_on_path(&path);
            if WITH_THEIR_PRESETS.contains(name) {
                presets.apply_implied(found, programs, &path)?;
            }
        }
    }
    for (file, preset) in PRESETS_BY_FILE {
        if reader.stat(&project.join(file)).is_ok() {
            presets.apply_built_in(found, programs, preset)?;
        }
    }
    let active = absolute_variable("VIRTUAL_ENV");
    for root in [project.join(".venv"), project.join("venv")].iter().chain(&active) {
        chosen.extend(show_python_of(reader, found, programs, root));
    }
    programs.search = usual_search;

    let mut installations: Vec<_> =
        chosen.iter().flat_map(|program| installations_of(reader, &search, program)).collect();
    // If one that the caller has activated were left out, a name would quietly mean the system's program.
    let callers = callers_directories(reader, project);
    for directory in callers.iter().filter(|directory| !search.is_planted(directory)) {
        if let Some(installation) = installation_above(reader, directory) {
            installations.push((installation, PARTS));
        } else if tool_versions::is_installed(reader, directory) {
            // Many tools are one program, without a `bin`.
            installations.extend(reader.follow(directory).map(|route| (route.real, &[""][..])));
        }
    }
    let personal = personal_places();
    for (installation, parts) in installations {
        if !personal.iter().any(|place| place.starts_with(&installation)) {
            show_parts(reader, found, &installation, parts);
        }
    }
    programs.handlers_path = in_the_callers_order(reader, &found.tree, &callers, &programs.handlers_path);
    if let Some(active) = active
        && programs.handlers_path.contains(&active.join("bin"))
    {
        found.set_variable("VIRTUAL_ENV", active);
    }
    Ok(())
}

/// The directories of the caller's `PATH`, with those that the shims of mise and asdf stand for in their place.
fn callers_directories(reader: &HostReader, project: &Path) -> Vec<PathBuf> {
    let mut directories = Vec::new();
    for directory in SearchPath::callers_directories() {
        directories.extend(tool_versions::behind(reader, &directory, project).unwrap_or_else(|| vec![directory]));
    }
    directories
}

/// The real paths where a user keeps scripts and data of their own. What holds one of these is no installation.
fn personal_places() -> Vec<PathBuf> {
    let mut places = Vec::from_iter(absolute_variable("XDG_DATA_HOME"));
    for home in homes() {
        places.extend(["", "bin", ".local", ".local/bin", ".local/share"].map(|name| home.join(name)));
    }
    places.iter().map(|place| real_so_far(place)).collect()
}

/// The real paths of the installations that a program needs, each with the parts to show.
fn installations_of(
    reader: &HostReader,
    search: &SearchPath,
    program: &Program,
) -> Vec<(PathBuf, &'static [&'static str])> {
    let python = match &program.runtime {
        Runtime::Python(python) => Some(python.prefix.clone()),
        Runtime::Node | Runtime::Other => None,
    };
    // A project's own environment may lead to any Python. It has the standard library already, and gets the headers.
    if search.is_planted(&program.path) {
        return Vec::from_iter(python.map(|prefix| (prefix, &["include"][..])));
    }
    let mut installations = Vec::from_iter(python.map(|prefix| (prefix, PARTS)));
    installations.extend(npm_package_of(&program.real).map(|package| (package, &[""][..])));
    // The second differs from the first for the Python of a virtual environment, which is a link out of it.
    for path in [&program.real, &program.path] {
        installations.extend(installation_above(reader, parent(path)).map(|installation| (installation, PARTS)));
    }
    installations
}

/// The real path of the installation whose `bin` this is, if it is one's.
fn installation_above(reader: &HostReader, directory: &Path) -> Option<PathBuf> {
    if !directory.ends_with("bin") {
        return None;
    }
    let above = reader.follow(parent(directory)).ok()?.real;
    let has_a_landmark = LANDMARKS.iter().any(|name| reader.stat(&above.join(name)).is_ok());
    if has_a_landmark || tool_versions::is_installed(reader, &above) { Some(above) } else { None }
}

fn show_parts(reader: &HostReader, found: &mut Findings, installation: &Path, parts: &[&str]) {
    for name in parts {
        let Ok(route) = reader.follow(&installation.join(name)) else { continue };
        let is_shown = found.is_in_a_whole_tree(&route.real);
        let is_plain = (route.metadata.is_dir() || route.metadata.is_file()) && !is_reserved(&route.real);
        // A link, such as `lib64`, may lead only to what is shown anyway.
        if is_shown {
            found.tree.show_way(&route);
        } else if route.links.is_empty() && is_plain {
            found.tree.show(&route, Rights::RUNNABLE, Origin::Runtime);
            found.whole_trees.push(route.real);
        }
    }
}

/// Gives the directories of the caller's `PATH` that hold something inside, so that a name means the same program in
/// both places. Those in `needed` that the caller lacks stand where pyenv's shims did.
fn in_the_callers_order(reader: &HostReader, tree: &FileTree, callers: &[PathBuf], needed: &[PathBuf]) -> Vec<PathBuf> {
    let mut behind_shims: Vec<_> = needed.iter().filter(|directory| !callers.contains(directory)).cloned().collect();
    let mut path = Vec::new();
    for directory in callers {
        let is_shown = || reader.follow(directory).is_ok_and(|route| tree.is_in_a_readable_tree(&route.real));
        if directory.ends_with("shims") {
            // A project's virtual environment is on PATH only if the caller has it there.
            path.extend(behind_shims.extract_if(.., |directory| !tree.is_writable(directory)));
        } else if !path.contains(directory) && (needed.contains(directory) || is_shown()) {
            path.push(directory.clone());
        }
    }
    path
}
