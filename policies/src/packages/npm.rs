//! npm packages, found as Node finds them, in the layouts of npm, pnpm and yarn's `node_modules`.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::IgnoredAny;
use touba_base::RefusalCode;

use crate::Result;
use crate::discover::Finder;
use crate::grants::invalid;
use crate::paths::read_text;
use crate::pattern::entries;
use crate::view::Origin;

const MODULES: &str = "node_modules";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Manifest {
    name: String,
    dependencies: BTreeMap<String, IgnoredAny>,
    optional_dependencies: BTreeMap<String, IgnoredAny>,
    peer_dependencies: BTreeMap<String, IgnoredAny>,
}

impl Manifest {
    fn of(package: &Path) -> Self {
        read_text(&package.join("package.json")).and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default()
    }
}

/// `name` or `@scope/name`. Anything else could lead out of `node_modules`.
fn is_name(name: &str) -> bool {
    let is_part = |part: &str| !part.is_empty() && !part.starts_with('.') && !part.contains(['/', '\0', '@']);
    match name.strip_prefix('@').and_then(|scoped| scoped.split_once('/')) {
        Some((scope, name)) => is_part(scope) && is_part(name),
        None => is_part(name),
    }
}

impl Finder {
    pub(super) fn show_npm_packages(&mut self, names: &[String], start: &Path) -> Result<()> {
        let mut queue = Vec::new();
        for name in names {
            if !is_name(name) {
                let hint = "Name it as npm does, without a version: `zod` or `@scope/name`.";
                return Err(
                    RefusalCode::PolicyInvalid.because(format!("{name:?} is not the name of an npm package"), hint)
                );
            }
            queue.push(self.find_npm_package(name, start)?.ok_or_else(|| {
                let message = format!(
                    "the npm package {name} is not installed in a node_modules at or above {}",
                    start.display()
                );
                RefusalCode::PathInvalid
                    .because(message, "Install it. For a Python package, the handler must be Python.")
            })?);
        }
        let mut seen = HashSet::new();
        while let Some(package) = queue.pop() {
            if !seen.insert(package.clone()) {
                continue;
            }
            // What lies in its own `node_modules` is shown only if something depends on it.
            for entry in entries(&package)?.iter().filter(|entry| entry.file_name() != MODULES) {
                self.show_entry(entry, Origin::Package)?;
            }
            for module in self.native_modules_in(&package, ".node") {
                self.show_libraries_of(&module, &[outermost_modules(&package).unwrap_or(&package).to_owned()], &[]);
            }
            let Manifest { dependencies, optional_dependencies, peer_dependencies, .. } = Manifest::of(&package);
            let needed =
                [dependencies, optional_dependencies, peer_dependencies].into_iter().flat_map(BTreeMap::into_keys);
            for name in needed.filter(|name| is_name(name)) {
                queue.extend(self.find_npm_package(&name, &package)?);
            }
        }
        Ok(())
    }

    /// Gives its real path, having shown the links that lead there.
    fn find_npm_package(&mut self, name: &str, from: &Path) -> Result<Option<PathBuf>> {
        for directory in from.ancestors().filter(|directory| !directory.ends_with(MODULES)) {
            let path = directory.join(MODULES).join(name);
            let Ok(route) = self.walker.follow(&path) else { continue };
            if !route.real.join("package.json").is_file() {
                continue;
            }
            // A workspace links its packages to their sources, which answer to the same name.
            let is_workspace = || {
                let is_in_project = from
                    .ancestors()
                    .filter(|root| root.join("package.json").is_file())
                    .any(|root| route.real.starts_with(root));
                is_in_project && !from.starts_with(&route.real) && Manifest::of(&route.real).name == name
            };
            let is_installed = from
                .ancestors()
                .any(|root| route.real.parent().is_some_and(|above| above.starts_with(root.join(MODULES))));
            if !is_installed && !is_workspace() {
                let flaw = format!("leads to {}, outside its installation", route.real.display());
                return Err(invalid("package", &path, flaw, "Install it as a copy, or grant it with --code."));
            }
            self.view.show_way(&route);
            return Ok(Some(route.real));
        }
        Ok(None)
    }
}

fn outermost_modules(path: &Path) -> Option<&Path> {
    path.ancestors().filter(|directory| directory.ends_with(MODULES)).last()
}
