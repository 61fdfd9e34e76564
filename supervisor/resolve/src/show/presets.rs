//! Applies presets and baselines: named sets of programs and files.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use touba_base::Result;
use touba_base::paths::parent;
use touba_policies::Definition;
use touba_policies::preset::{self, Baseline, Preset};

use super::Findings;
use super::preset_files::PresetFiles;
use super::programs::Programs;
use super::search_path::SearchPath;
use crate::host::definitions::load;
use crate::host::reader::HostReader;
use crate::host::route::Link;

/// Scripts name a utility by either of these directories, so it is shown in both.
const UTILITY_DIRECTORIES: [&str; 2] = ["/usr/bin", "/bin"];

/// What presets ask for that is no path and no variable.
#[derive(Default)]
pub(crate) struct PresetEffects {
    /// The names of the built-in ones that have been applied.
    pub applied: HashSet<String>,
    /// Whether the handler may run what it builds.
    pub builds: bool,
    /// Whether git is among the programs, and so needs settings.
    pub has_git: bool,
    /// Links to make, with paths beneath the handler's `HOME`.
    pub home_links: Vec<Link>,
}

/// Applies each preset once.
pub(crate) struct Presets<'a> {
    reader: &'a HostReader,
    users_applied: HashSet<String>,
    pub effects: PresetEffects,
}

impl<'a> Presets<'a> {
    pub fn new(reader: &'a HostReader) -> Self {
        Self { reader, users_applied: HashSet::new(), effects: PresetEffects::default() }
    }

    /// Applies a preset that the policy, or a preset of the user's, names.
    pub fn apply_named(&mut self, found: &mut Findings, programs: &mut Programs, name: &str) -> Result<()> {
        if self.users_applied.contains(name) {
            return Ok(());
        }
        let preset: Preset = load(self.reader, name)?;
        if !preset.is_users {
            return self.apply_built_in(found, programs, name);
        }
        self.users_applied.insert(name.into());
        self.apply(found, programs, &preset)
    }

    /// Applies one of Touba's presets, even if the user has one of that name. Nobody has asked for theirs.
    pub fn apply_built_in(&mut self, found: &mut Findings, programs: &mut Programs, name: &str) -> Result<()> {
        if !self.effects.applied.insert(name.into()) {
            return Ok(());
        }
        self.apply(found, programs, &built_in(name))
    }

    /// Applies the preset that a program belongs to, if there is one. What the host lacks of it is passed over.
    pub fn apply_implied(&mut self, found: &mut Findings, programs: &mut Programs, program: &Path) -> Result<()> {
        let Some(name) = preset::preset_of(program) else { return Ok(()) };
        if !self.effects.applied.insert(name.into()) {
            return Ok(());
        }
        // The rest of a toolchain should come from where its program does.
        programs.search.prefer(parent(program));
        let mut preset = built_in(name);
        preset.programs.append(&mut preset.require);
        self.apply(found, programs, &preset)
    }

    /// Lets children run a program with its preset, if this host has it.
    pub fn apply_companion(&mut self, found: &mut Findings, programs: &mut Programs, name: &Path) -> Result<()> {
        // A version manager may refuse to choose, which must not stop another program.
        let Ok(Some(path)) = programs.search.locate(name) else { return Ok(()) };
        show_optional(found, programs, &path);
        self.apply_implied(found, programs, &path)
    }

    /// Applies what every lasting sandbox has.
    pub fn apply_lasting(&mut self, found: &mut Findings, programs: &mut Programs) -> Result<()> {
        self.apply(found, programs, &Preset::lasting())
    }

    pub fn apply_baseline(&mut self, found: &mut Findings, programs: &mut Programs, baseline: Baseline) -> Result<()> {
        // A baseline names no program, so no search is made for it.
        let preset = Preset::baseline(baseline);
        let files = PresetFiles::locate(self.reader, &mut found.tree, &programs.search, &preset)?;
        files.show(found, &mut programs.libraries)?;
        self.effects.builds |= preset.builds;
        files.set_variables(found)
    }

    fn apply(&mut self, found: &mut Findings, programs: &mut Programs, preset: &Preset) -> Result<()> {
        // A built-in preset asks for many programs that the user never thought of. One that a handler had planted could
        // lead, by a link or a `#!` line, to any installation.
        let search =
            if preset.is_users { programs.search.clone() } else { programs.search.without_plants(&found.tree) };
        // Trees come before programs, whose libraries may lie in them.
        let files = PresetFiles::locate(self.reader, &mut found.tree, &programs.search, preset)?;
        files.show(found, &mut programs.libraries)?;
        self.effects.home_links.extend(files.show_caches(found)?);

        for name in &preset.require {
            programs.require_for_children(&mut found.tree, name.as_ref())?;
        }
        for name in &preset.programs {
            if let Some(path) = search.locate(name.as_ref())? {
                show_optional(found, programs, &path);
            }
        }
        for name in &preset.utilities {
            for path in self.locate_utility(&search, name)? {
                show_optional(found, programs, &path);
            }
        }

        files.set_variables(found)?;
        self.effects.has_git |= preset.git_identity;
        self.effects.builds |= preset.builds;
        for name in &preset.include {
            if preset.is_users {
                self.apply_named(found, programs, name)?;
            } else {
                self.apply_built_in(found, programs, name)?;
            }
        }
        Ok(())
    }

    fn locate_utility(&self, search: &SearchPath, name: &str) -> Result<Vec<PathBuf>> {
        let mut paths: Vec<_> = UTILITY_DIRECTORIES.iter().map(|directory| Path::new(directory).join(name)).collect();
        paths.retain(|path| self.reader.is_program(path));
        if paths.is_empty() {
            paths.extend(search.locate(name.as_ref())?);
        }
        Ok(paths)
    }
}

fn built_in(name: &str) -> Preset {
    Preset::built_in(name).expect("Touba names only its own presets")
}

/// Shows a program if it can. One broken program among a hundred must not stop every call.
fn show_optional(found: &mut Findings, programs: &mut Programs, path: &Path) {
    match programs.show(&mut found.tree, path) {
        Ok(_) => programs.put_on_path(path),
        Err(problem) => found.notes.push(format!("A preset's program may not start: {}.", problem.message)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Folder;

    fn apply(folder: &Folder, source: &str) -> Result<(Findings, PresetEffects)> {
        let (reader, mut found) = (HostReader::default(), folder.granted(&[], &[]));
        let mut programs = folder.programs(&reader, &mut found.tree);
        let mut presets = Presets::new(&reader);
        presets.apply(&mut found, &mut programs, &Preset::parse(source, "test.toml".as_ref())?)?;
        Ok((found, presets.effects))
    }

    #[test]
    fn a_broken_program_is_noted_unless_it_is_required() {
        let folder = Folder::new();
        folder.program("bin/broken", "no script");
        let (found, _) = apply(&folder, "programs = ['broken', 'absent']").unwrap();
        assert!(found.notes.len() == 1 && found.notes[0].contains("broken"));
        assert!(apply(&folder, "require = ['broken']").is_err());
        assert!(!apply(&folder, "require = ['absent']").err().unwrap().program_missing);
    }

    #[test]
    fn a_place_is_filled_in_for_paths_caches_and_variables() {
        let folder = Folder::new();
        folder.program("bin/tool", "#!/bin/sh\n");
        for name in ["share/a.txt", "share/b.bin", "cache/v1/entry"] {
            folder.write(name, "");
        }
        let source = "read = ['{top}/share/*.txt', '{absent}/x']
            env = { TOP = '{top}', ABSENT = '{absent}' }
            places = { top = { from = ['installation:tool'] }, absent = { from = ['installation:absent'] } }
            caches = [{ host = '{top}/cache', own = '.cache', entries = ['*/*'] }]";
        let (found, effects) = apply(&folder, source).unwrap();
        assert_eq!(folder.shown(&found), ["cache", "share/a.txt"]);
        assert_eq!(Vec::from_iter(found.variables), [("TOP".into(), folder.root.clone().into())]);
        assert_eq!(effects.home_links[0].path, Path::new(".cache/v1/entry"));
    }

    #[test]
    fn a_link_out_of_a_place_is_refused() {
        let folder = Folder::new();
        folder.link("tool/data", folder.write("private", ""));
        let source = format!("read = ['{{top}}/data']\nplaces.top.from = ['{}']", folder.path("tool").display());
        assert!(apply(&folder, &source).err().unwrap().message.contains("cannot be shown safely"));
    }
}
