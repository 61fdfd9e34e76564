//! Python distributions, with the extras that are asked for.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Component, Path, PathBuf};

use touba_base::paths::{has_extension, parent};
use touba_base::spelling::hint_for_unknown;
use touba_base::{Problem, RefusalCode, Result};
use touba_policies::Rights;

use super::{PackageStage, native_modules_in};
use crate::host::reader::HostReader;
use crate::host::system::is_distributed;
use crate::python::Python;
use crate::python::distributions::{Distribution, Requirement};
use crate::python::marker::{Environment, normalise};
use crate::refusals::invalid_path;
use crate::show::libraries::Surroundings;
use crate::view::tree::Origin;

type Installed = BTreeMap<String, Distribution>;

/// Shows these distributions, as they are installed for an interpreter.
pub(crate) fn show(stage: &mut PackageStage, names: &[String], python: &Python) -> Result<()> {
    let installed = Distribution::all_in(stage.reader, &python.site_directories);
    let mut queue = Vec::new();
    for name in names {
        let (requirement, rest) = Requirement::parse(name);
        if stage.skips_absent && !installed.contains_key(&requirement.name) {
            continue;
        }
        if requirement.name.is_empty() || !rest.is_empty() {
            let message = format!("{name:?} is not the name of a Python distribution");
            let hint = "Name it as pip does, without a version: `pandas` or `pandas[excel]`.";
            return Err(RefusalCode::PolicyInvalid.because(message, hint));
        }
        let Some(distribution) = installed.get(&requirement.name) else {
            return Err(not_installed(stage.reader, &requirement.name, python, &installed));
        };
        check_extras(&requirement, &distribution.extras(stage.reader))?;
        queue.push(requirement);
    }

    let mut seen = HashSet::new();
    while let Some(Requirement { name, extras }) = queue.pop() {
        // A dependency that is not installed is missing outside too.
        let Some(distribution) = installed.get(&name) else { continue };
        // The empty extra stands for the distribution itself.
        for extra in extras.into_iter().chain([String::new()]) {
            if !seen.insert((name.clone(), extra.clone())) {
                continue;
            }
            if extra.is_empty() {
                show_distribution(stage, distribution, python)?;
            }
            let environment = Environment { python: python.version, extra: &extra };
            queue.extend(distribution.dependencies(stage.reader, &environment));
        }
    }
    Ok(())
}

fn show_distribution(stage: &mut PackageStage, distribution: &Distribution, python: &Python) -> Result<()> {
    // A site directory is `lib/python3.x/site-packages` in its installation.
    let installation = distribution.site().ancestors().nth(3).unwrap_or(distribution.site());
    let mut files = claimed_files(stage.reader, distribution, installation)?;
    files.extend(compiled_files(&files, python));
    let native_modules = show_files(stage, distribution, &files)?;

    let roots = vec![installation.to_owned(), python.prefix.clone()];
    let around = Surroundings { roots, inherited: python.library_path.clone() };
    for module in &native_modules {
        stage.libraries.show_for_module(&mut stage.found.tree, module, &around);
    }
    if distribution.is_editable(stage.reader) {
        let name = &distribution.name;
        let note = format!("{name} is an editable install. Its source is visible only through --code or --read.");
        stage.found.notes.push(note);
    }
    // Python finds what `pip install --user` installed by `HOME`, which inside is elsewhere.
    let users_base = std::env::home_dir().and_then(|home| home.join(".local").canonicalize().ok());
    if users_base.as_deref() == Some(installation) {
        stage.found.set_variable("PYTHONUSERBASE", installation);
    }
    Ok(())
}

/// The paths in the site directory that a distribution claims. It is refused if it claims any outside its installation.
fn claimed_files(reader: &HostReader, distribution: &Distribution, installation: &Path) -> Result<BTreeSet<PathBuf>> {
    let mut files = BTreeSet::from([distribution.record.clone()]);
    for file in distribution.files(reader) {
        let path = without_parent_steps(&file);
        if !path.starts_with(installation) {
            return Err(stray(distribution, &path));
        }
        // Scripts and manual pages lie outside, among files that are nobody's business.
        if path.starts_with(distribution.site()) && path != distribution.site() {
            files.insert(path);
        }
    }
    Ok(files)
}

/// uv and Debian do not list the compiled files, and without them every call would compile the package again.
fn compiled_files(files: &BTreeSet<PathBuf>, python: &Python) -> Vec<PathBuf> {
    let (major, minor) = python.version;
    let tag = format!("cpython-{major}{minor}.pyc");
    let compiled =
        |source: &PathBuf| Some(parent(source).join("__pycache__").join(source.file_name()?).with_extension(&tag));
    files.iter().filter(|file| has_extension(file, &["py"])).filter_map(compiled).collect()
}

/// Shows those of the files that exist, and gives the native modules among them.
fn show_files(
    stage: &mut PackageStage,
    distribution: &Distribution,
    files: &BTreeSet<PathBuf>,
) -> Result<Vec<PathBuf>> {
    let (site, tree) = (distribution.site(), &mut stage.found.tree);
    let has_a_list = distribution.has_a_list();
    let mut native_modules = Vec::new();
    for path in files {
        let Ok(route) = stage.reader.follow(path) else { continue };
        // The packages of a Linux distribution link to each other's files.
        let is_inside = route.real.starts_with(site) || is_distributed(site) && is_distributed(&route.real);
        if !is_inside || route.real == site {
            return Err(stray(distribution, &route.real));
        }
        if route.metadata.is_file() {
            stage.inventory.count_file()?;
            tree.show(&route, Rights::READABLE, Origin::Package);
            if has_extension(&route.real, &["so"]) {
                native_modules.push(route.real);
            }
        } else if route.metadata.is_dir() && (*path == distribution.record || !has_a_list) {
            tree.show_way(&route);
            stage.inventory.show_directory(tree, &route.real, Origin::Package)?;
            native_modules.extend(native_modules_in(tree, &route.real, ".so"));
        }
    }
    Ok(native_modules)
}

/// Refuses an extra that is not `declared`. Some distributions declare none, and then any is taken.
fn check_extras(requirement: &Requirement, declared: &[String]) -> Result<()> {
    for extra in &requirement.extras {
        if !declared.is_empty() && !declared.contains(extra) {
            let message = format!("{} has no extra named {extra:?}", requirement.name);
            let hint = hint_for_unknown(extra, "extras", declared.iter().map(String::as_str));
            return Err(RefusalCode::PolicyInvalid.because(message, hint));
        }
    }
    Ok(())
}

/// Resolves each `..` by the names alone, as an installer means it.
fn without_parent_steps(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for component in path.components() {
        if component == Component::ParentDir {
            plain.pop();
        } else {
            plain.push(component);
        }
    }
    plain
}

fn not_installed(reader: &HostReader, name: &str, python: &Python, installed: &Installed) -> Problem {
    // People know `yaml` and `PIL` by what they import.
    let provides_it = |distribution: &&Distribution| {
        distribution.top_level_names(reader).iter().any(|top| normalise(top.trim_end_matches(".py")) == name)
    };
    let hint = match installed.values().find(provides_it) {
        Some(owner) => format!("That module belongs to the distribution `{}`. Name that.", owner.name),
        None => "Install it, or choose the environment that has it with --interpreter.".into(),
    };
    let place = python.site_directories.first().unwrap_or(&python.prefix).display();
    RefusalCode::PathInvalid.because(format!("the Python distribution {name} is not installed in {place}"), hint)
}

fn stray(distribution: &Distribution, path: &Path) -> Problem {
    let flaw = format!("is claimed by the package {}, but lies outside its installation", distribution.name);
    invalid_path("file", path, flaw, "Install the package again, as a copy and not as links.")
}

#[cfg(test)]
mod tests {
    use super::super::shown_by;
    use super::*;
    use crate::testing::Folder;

    const SITE: &str = "venv/lib/python3.12/site-packages";

    fn install(folder: &Folder, name: &str, file: &str, metadata: &str) {
        folder.write(&format!("{SITE}/{name}-1.dist-info/RECORD"), &format!("{file},,\n"));
        folder.write(&format!("{SITE}/{name}-1.dist-info/METADATA"), metadata);
        folder.write(&format!("{SITE}/{file}"), "");
    }

    /// The modules that are shown for a name.
    fn modules(folder: &Folder, name: &str) -> Result<String> {
        let (prefix, site_directories) = (folder.path("base"), vec![folder.path(SITE)]);
        let python = Python {
            version: (3, 12),
            prefix,
            standard_library: PathBuf::new(),
            library_path: Vec::new(),
            site_directories,
        };
        let shown = shown_by(folder, |stage| show(stage, &[name.into()], &python))?;
        let modules = shown.iter().filter_map(|path| path.strip_suffix(".py")?.rsplit('/').next());
        Ok(modules.collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn dependencies_follow_markers_and_extras() {
        let folder = Folder::new();
        let metadata = "Requires-Dist: b\nRequires-Dist: c ; extra == 'more'\nRequires-Dist: d ; os_name == 'nt'\n";
        install(&folder, "a", "a.py", &format!("{metadata}Provides-Extra: more\n"));
        for name in ["b", "c", "d"] {
            install(&folder, name, &format!("{name}.py"), "");
        }
        assert_eq!(modules(&folder, "A").unwrap(), "a b");
        assert_eq!(modules(&folder, "a[more]").unwrap(), "a b c");
        assert_eq!(modules(&folder, "a[mor]").unwrap_err().hint, "Did you mean `more`?");
    }

    #[test]
    fn a_claim_outside_the_installation_is_refused_and_a_modules_name_leads_to_its_distribution() {
        let folder = Folder::new();
        install(&folder, "greedy", "../../../../private.py", "");
        install(&folder, "PyYAML", "yaml.py", "");
        assert!(modules(&folder, "greedy").unwrap_err().message.contains("outside its installation"));
        assert!(modules(&folder, "yaml").unwrap_err().hint.contains("`pyyaml`"));
    }
}
