//! Presets and baselines: named sets of programs and files, kept as data in `policies/data`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use touba_protocol::Rights;

use crate::discover::{Finder, SYSTEM_PATH};
use crate::paths::{Route, is_system};
use crate::pattern::{Pattern, entries};
use crate::refusal::nearest;
use crate::view::{Origin, READ, RUN};
use crate::{RefusalCode, Result};

/// A name, the programs that imply it when they are the command, and the definition.
const PRESETS: [(&str, &[&str], &str); 2] = [
    ("shell", &["sh", "bash", "dash"], include_str!("../data/presets/shell.toml")),
    ("system", &[], include_str!("../data/presets/system.toml")),
];

const BASELINES: [(&str, &str); 4] = [
    ("base", include_str!("../data/baseline/base.toml")),
    ("network", include_str!("../data/baseline/network.toml")),
    ("node-shared", include_str!("../data/baseline/node-shared.toml")),
    ("python", include_str!("../data/baseline/python.toml")),
];

/// Whatever a preset lists and the host lacks is passed over.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Preset {
    /// Programs from the system's directories, else from `PATH`.
    utilities: Vec<String>,
    /// Files and trees to read. The last names may be a glob.
    read: Vec<String>,
    /// The same, to execute as well.
    run: Vec<String>,
    /// Directories of links. Each link is shown with the file that it leads to, but not that file's neighbours.
    linked: Vec<PathBuf>,
    env: BTreeMap<String, String>,
}

impl Finder {
    pub fn apply_preset(&mut self, name: &str) -> Result<()> {
        let Some((_, _, definition)) = PRESETS.iter().find(|(known, ..)| *known == name) else {
            let names = PRESETS.map(|(name, ..)| name);
            let hint = format!(
                "Did you mean `{}`? The presets are {}.",
                nearest(name, names).unwrap_or_default(),
                names.join(", ")
            );
            return Err(RefusalCode::PolicyInvalid.because(format!("there is no preset named {name:?}"), hint));
        };
        self.apply(name, definition)
    }

    /// Applies the preset that belongs to a program, if it has one.
    pub fn apply_preset_of(&mut self, program: &Path) -> Result<()> {
        let name = program.file_name().and_then(|name| name.to_str()).unwrap_or_default();
        let own = PRESETS.iter().find(|(_, programs, _)| programs.contains(&name));
        own.map_or(Ok(()), |(preset, ..)| self.apply_preset(preset))
    }

    pub fn apply_baseline(&mut self, name: &str) -> Result<()> {
        let (_, definition) = BASELINES.iter().find(|(known, _)| *known == name).expect("a built-in baseline");
        self.apply(&format!("baseline/{name}"), definition)
    }

    fn apply(&mut self, name: &str, definition: &str) -> Result<()> {
        if !self.applied.insert(name.into()) {
            return Ok(());
        }
        let preset: Preset = toml::from_str(definition).expect("a built-in preset is well formed");
        for (patterns, rights) in [(&preset.read, READ), (&preset.run, RUN)] {
            patterns.iter().try_for_each(|pattern| self.show_matches(Path::new(pattern), rights))?;
        }
        for directory in &preset.linked {
            let Some(route) = self.follow_system(directory) else { continue };
            self.view.show_way(&route);
            for entry in entries(&route.real).unwrap_or_default() {
                if let Some(file) = self.follow_system(&entry.path()).filter(|file| file.metadata.is_file()) {
                    self.view.show(&file, READ, Origin::Runtime);
                }
            }
        }
        for utility in &preset.utilities {
            self.show_utility(utility)?;
        }
        self.environment.extend(preset.env.into_iter().map(|(name, value)| (name, value.into())));
        Ok(())
    }

    fn show_matches(&mut self, path: &Path, rights: Rights) -> Result<()> {
        let mut matches = Vec::new();
        match Pattern::parse(path)? {
            Some(pattern) => pattern.expand(&pattern.base, &mut |entry| {
                matches.push(entry.path());
                Ok(())
            })?,
            None => matches.push(path.to_owned()),
        }
        for path in matches {
            let Some(route) = self.follow_system(&path) else { continue };
            self.view.show(&route, rights, Origin::Runtime);
            if route.metadata.is_dir() {
                self.whole_trees.push(route.real);
            }
        }
        Ok(())
    }

    /// The system's links may lead anywhere, as `/etc/resolv.conf` does, unless this handler could change them.
    fn follow_system(&mut self, path: &Path) -> Option<Route> {
        let route = self.walker.follow(path).ok()?;
        let is_kind = route.metadata.is_file() || route.metadata.is_dir();
        let is_sound = is_system(&route.real) || route.links.iter().all(|link| link.is_trusted());
        (is_kind && is_sound && !route.links.iter().any(|link| self.is_writable(&link.path))).then_some(route)
    }

    fn show_utility(&mut self, name: &str) -> Result<()> {
        // Scripts name these by either directory.
        let mut paths: Vec<_> = SYSTEM_PATH[1..].iter().map(|directory| Path::new(directory).join(name)).collect();
        paths.retain(|path| self.is_executable(path));
        if paths.is_empty() {
            paths.extend(self.locate(Path::new(name))?);
        }
        for path in paths {
            self.show_program(&path)?;
            self.put_on_path(&path);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_built_in_definition_parses() {
        for (name, definition) in PRESETS.map(|(name, _, definition)| (name, definition)).into_iter().chain(BASELINES) {
            assert!(toml::from_str::<Preset>(definition).is_ok(), "{name}");
        }
    }
}
