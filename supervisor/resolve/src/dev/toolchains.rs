//! Shows the toolchains that the caller has installed outside the system's directories, such as by nvm or pyenv.
//!
//! An installation's code is shown, and its settings are not: `etc/npmrc`, `pip.conf` and Maven's `conf/settings.xml`
//! can all hold a token.

use std::path::{Path, PathBuf};

use touba_base::Result;
use touba_base::paths::{absolute_variable, parent};
use touba_policies::Rights;

use crate::host::reader::HostReader;
use crate::host::system::{installation_of, is_part_of, is_reserved};
use crate::show::Findings;
use crate::show::preset_files::npm_package_of;
use crate::show::presets::Presets;
use crate::show::programs::{Program, Programs, Runtime};
use crate::show::search_path::SearchPath;
use crate::view::tree::{FileTree, Origin};

/// The programs that are looked for on the caller's `PATH`.
#[rustfmt::skip]
const TOOLCHAINS: &[&str] = &[
    "git", "cargo", "go", "zig", "ruby", "cmake", "ninja", "just", "rg", "fd",
    "python3", "python", "uv", "uvx", "poetry", "pdm", "hatch", "tox", "pre-commit", "ruff",
    "node", "npm", "pnpm", "yarn", "corepack", "bun", "bunx", "deno",
    "java", "mvn", "gradle",
];

/// The parts of an installation that hold code and public data.
const PARTS: [&str; 9] = ["bin", "lib", "lib64", "libexec", "include", "share", "boot", "jmods", "pyvenv.cfg"];
/// The parts that a JVM, and then Maven, do not start without.
const JVMS_PARTS: [&str; 5] =
    ["release", "conf/security", "conf/logging.properties", "conf/net.properties", "conf/logging"];

/// Shows each toolchain that this host has, and the Python behind the project's virtual environment. It then shows the
/// installation of every program so far, the command's too, and puts the handler's `PATH` in the caller's order.
pub(crate) fn show(
    reader: &HostReader,
    found: &mut Findings,
    programs: &mut Programs,
    presets: &mut Presets,
    project: &Path,
) -> Result<()> {
    let mut names: Vec<PathBuf> = TOOLCHAINS.iter().map(Into::into).collect();
    let environments =
        [project.join(".venv"), project.join("venv")].into_iter().chain(absolute_variable("VIRTUAL_ENV"));
    names.extend(environments.map(|root| root.join("bin/python")).filter(|python| reader.is_program(python)));
    let search = programs.search.in_the_callers_order();
    for name in &names {
        // A version manager may refuse to choose, which must not stop another program.
        if let Ok(Some(path)) = search.locate(name) {
            presets.apply_companion(found, programs, &path)?;
        }
    }
    for program in programs.all() {
        for installation in installations_of(reader, &found.tree, program) {
            show_installation(reader, found, &installation);
        }
    }
    programs.handlers_path = in_the_callers_order(reader, &found.tree, &programs.handlers_path);
    if let Some(active) = absolute_variable("VIRTUAL_ENV")
        && programs.handlers_path.contains(&active.join("bin"))
    {
        found.set_variable("VIRTUAL_ENV", active);
    }
    Ok(())
}

/// The real paths of the installations that a program needs.
fn installations_of(reader: &HostReader, tree: &FileTree, program: &Program) -> Vec<PathBuf> {
    let mut installations = Vec::new();
    // Its standard library vouches for this, however the way to it was chosen.
    if let Runtime::Python(python) = &program.runtime {
        installations.push(python.prefix.clone());
    }
    // A link that a handler can write could lead into any installation.
    let Ok(route) = reader.follow(&program.path) else { return installations };
    if route.links.iter().any(|link| tree.is_writable(&link.path)) {
        return installations;
    }
    if let Some(package) = npm_package_of(&program.real) {
        installations.push(package);
    } else if parent(&program.real).ends_with("bin") {
        installations.push(installation_of(&program.real).into());
    }
    // The Python of a virtual environment is a link out of it.
    if let Ok(named) = reader.follow(installation_of(&program.path))
        && reader.stat(&named.real.join("pyvenv.cfg")).is_ok()
    {
        installations.push(named.real);
    }
    installations
}

fn show_installation(reader: &HostReader, found: &mut Findings, installation: &Path) {
    // These hold the user's own scripts and data, or are shown already.
    let is_shared = !is_part_of(installation, installation) || installation.ends_with(".local");
    if is_shared || found.is_in_a_whole_tree(&installation.join("bin")) {
        return;
    }
    let is_a_package =
        npm_package_of(&installation.join("package.json")).is_some_and(|package| package == installation);
    let parts = PARTS.iter().chain(&JVMS_PARTS).map(|name| installation.join(name));
    for path in if is_a_package { vec![installation.to_owned()] } else { parts.collect() } {
        let Ok(route) = reader.follow(&path) else { continue };
        let is_inside = route.real.starts_with(installation) && !is_reserved(&route.real);
        let is_plain = route.metadata.is_dir() || route.metadata.is_file();
        // A link, such as `lib64`, may lead only to another part.
        if !route.links.is_empty() && found.is_in_a_whole_tree(&route.real) {
            found.tree.show_way(&route);
        } else if route.links.is_empty() && is_inside && is_plain {
            found.tree.show(&route, Rights::RUNNABLE, Origin::Runtime);
            found.whole_trees.push(route.real);
        }
    }
}

/// Gives the directories of the caller's `PATH` that hold something inside, so that a name means the same program in
/// both places. Those in `needed` that the caller lacks stand where a version manager's shims did.
fn in_the_callers_order(reader: &HostReader, tree: &FileTree, needed: &[PathBuf]) -> Vec<PathBuf> {
    let callers = SearchPath::callers_directories();
    let mut behind_shims: Vec<_> = needed.iter().filter(|directory| !callers.contains(directory)).cloned().collect();
    let mut path = Vec::new();
    for directory in &callers {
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
