//! npm packages, found as Node finds them, in the layouts of npm, pnpm and yarn's `node_modules`.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::IgnoredAny;
use touba_base::{RefusalCode, Result};

use super::{PackageStage, native_modules_in};
use crate::host::reader::HostReader;
use crate::refusals::invalid_path;
use crate::show::libraries::Surroundings;
use crate::view::tree::Origin;

const MODULES: &str = "node_modules";

/// The fields of a `package.json` that are needed here.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PackageJson {
    name: String,
    dependencies: BTreeMap<String, IgnoredAny>,
    optional_dependencies: BTreeMap<String, IgnoredAny>,
    peer_dependencies: BTreeMap<String, IgnoredAny>,
}

impl PackageJson {
    fn of(reader: &HostReader, package: &Path) -> Self {
        let text = reader.read_text(&package.join("package.json")).unwrap_or_default();
        serde_json::from_str(&text).unwrap_or_default()
    }

    fn into_dependencies(self) -> impl Iterator<Item = String> {
        let lists = [self.dependencies, self.optional_dependencies, self.peer_dependencies];
        lists.into_iter().flat_map(BTreeMap::into_keys).filter(|name| is_name(name))
    }
}

/// Shows these packages, as code in the directory `start` would find them.
pub(crate) fn show(stage: &mut PackageStage, names: &[String], start: &Path) -> Result<()> {
    let mut queue = Vec::new();
    for name in names {
        if stage.skips_absent && !start.ancestors().any(|above| above.join(MODULES).join(name).exists()) {
            continue;
        }
        if !is_name(name) {
            let hint = "Name it as npm does, without a version: `zod` or `@scope/name`.";
            return Err(RefusalCode::PolicyInvalid.because(format!("{name:?} is not the name of an npm package"), hint));
        }
        let Some(package) = find(stage, name, start)? else {
            let start = start.display();
            let message = format!("the npm package {name} is not installed in a node_modules at or above {start}");
            let hint = "Install it. For a Python package, the handler must be Python.";
            return Err(RefusalCode::PathInvalid.because(message, hint));
        };
        let is_planted = || {
            let mut stores = start.ancestors().map(|above| above.join(MODULES));
            let store = stores.find(|store| store.join(name).exists());
            store.is_some_and(|store| stage.found.tree.is_writable(&store))
                && PackageJson::of(stage.reader, &package).name != *name
        };
        if !(stage.distrusts_the_writable && is_planted()) {
            queue.push(package);
        }
    }
    let mut seen = HashSet::new();
    while let Some(package) = queue.pop() {
        if !seen.insert(package.clone()) {
            continue;
        }
        show_files(stage, &package)?;
        if stage.distrusts_the_writable && stage.found.tree.is_writable(&package.join("package.json")) {
            let note =
                format!("{} can be written, so what it depends on is shown only if you name it.", package.display());
            stage.found.notes.push(note);
            continue;
        }
        for name in PackageJson::of(stage.reader, &package).into_dependencies() {
            queue.extend(find(stage, &name, &package)?);
        }
    }
    Ok(())
}

/// Whether a text is `name` or `@scope/name`. Anything else could lead out of `node_modules`.
fn is_name(text: &str) -> bool {
    let is_part = |part: &str| !part.is_empty() && !part.starts_with('.') && !part.contains(['/', '\0', '@']);
    match text.strip_prefix('@').and_then(|scoped| scoped.split_once('/')) {
        Some((scope, name)) => is_part(scope) && is_part(name),
        None => is_part(text),
    }
}

fn show_files(stage: &mut PackageStage, package: &Path) -> Result<()> {
    let tree = &mut stage.found.tree;
    for entry in stage.reader.list(package)? {
        // What lies in its own `node_modules` is shown only if something depends on it.
        if entry.file_name() != MODULES {
            stage.inventory.show_entry(tree, &entry, Origin::Package)?;
        }
    }
    let outermost = package.ancestors().filter(|directory| directory.ends_with(MODULES)).last().unwrap_or(package);
    let around = Surroundings { roots: vec![outermost.to_owned()], ..Surroundings::default() };
    for module in native_modules_in(tree, package, ".node") {
        stage.libraries.show_for_module(tree, &module, &around);
    }
    Ok(())
}

/// Gives the real path of the package that code in `from` would import, and shows the links that lead there.
fn find(stage: &mut PackageStage, name: &str, from: &Path) -> Result<Option<PathBuf>> {
    for directory in from.ancestors().filter(|directory| !directory.ends_with(MODULES)) {
        let path = directory.join(MODULES).join(name);
        let Ok(route) = stage.reader.follow(&path) else { continue };
        if !route.real.join("package.json").is_file() {
            continue;
        }
        if !is_installed_above(&route.real, from) && !is_workspace_package(stage.reader, name, &route.real, from) {
            let flaw = format!("leads to {}, outside its installation", route.real.display());
            return Err(invalid_path("package", &path, flaw, "Install it as a copy, or grant it with --code."));
        }
        stage.found.tree.show_way(&route);
        return Ok(Some(route.real));
    }
    Ok(None)
}

fn is_installed_above(package: &Path, from: &Path) -> bool {
    let Some(store) = package.parent() else { return false };
    from.ancestors().any(|root| store.starts_with(root.join(MODULES)))
}

/// A workspace links its packages to their sources, which lie in the same project and answer to the same name.
fn is_workspace_package(reader: &HostReader, name: &str, package: &Path, from: &Path) -> bool {
    let is_in_project = from.ancestors().any(|root| package.starts_with(root) && root.join("package.json").is_file());
    is_in_project && !from.starts_with(package) && PackageJson::of(reader, package).name == name
}

#[cfg(test)]
mod tests {
    use super::super::shown_by;
    use super::*;
    use crate::testing::Folder;

    #[test]
    fn a_package_brings_its_dependencies_and_nothing_that_it_only_points_to() {
        let folder = Folder::new();
        folder.write("app/node_modules/a/package.json", r#"{"dependencies": {"b": "1", "../../private": "1"}}"#);
        for name in ["app/node_modules/b", "app/node_modules/a/node_modules/unused", "private"] {
            folder.write(&format!("{name}/package.json"), "{}");
        }
        folder.link("app/node_modules/planted", "../../private");
        let show = |name: &str| shown_by(&folder, |stage| show(stage, &[name.into()], &folder.path("app")));
        assert_eq!(show("a").unwrap(), ["app/node_modules/a/package.json", "app/node_modules/b/package.json"]);
        assert!(show("planted").unwrap_err().message.contains("outside its installation"));
    }
}
