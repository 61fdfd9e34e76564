//! Applies presets and baselines: named sets of programs and files, kept as data in `policies/data`.

mod definition;
mod git;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use touba_base::RefusalCode;
use touba_base::paths::parent;
use touba_protocol::Rights;

use self::definition::{Cache, Place, Preset};
use crate::Result;
use crate::discover::{Finder, SYSTEM_PATH};
use crate::grants::invalid;
use crate::paths::{Link, Route, installation, is_system};
use crate::pattern::{Pattern, entries};
use crate::scratch::is_reserved;
use crate::view::{Origin, READ, RUN};

pub use self::definition::is_built_in;
pub(crate) use self::definition::{implied_by, settings_directories, users_files};

/// Each takes a few microseconds on every call.
const MAX_CACHE_LINKS: usize = 50_000;

/// A preset, with its places as this host has them.
struct Located<'a> {
    preset: &'a Preset,
    places: BTreeMap<&'a str, Option<PathBuf>>,
}

impl Located<'_> {
    /// Fills in the place that a text begins with, and gives that too. `None` if this host lacks it.
    fn expand(&self, text: &str) -> Result<Option<(OsString, Option<&Path>)>> {
        if let Some(rest) = text.strip_prefix("~/") {
            return Ok(std::env::home_dir()
                .and_then(|home| home.canonicalize().ok())
                .map(|home| (home.join(rest).into(), None)));
        }
        let Some((name, rest)) = text.strip_prefix('{').and_then(|text| text.split_once('}')) else {
            return Ok(Some((text.into(), None)));
        };
        let place = self.places.get(name).ok_or_else(|| {
            RefusalCode::PolicyInvalid.because(format!("a preset uses the place {name:?}"), "Define it under [places].")
        })?;
        Ok(place.as_deref().map(|place| ([place.as_os_str(), rest.as_ref()].join("".as_ref()), Some(place))))
    }
}

impl Finder {
    pub fn apply_preset(&mut self, name: &str) -> Result<()> {
        if self.applied.insert(name.into()) { self.apply(&Preset::named(name)?) } else { Ok(()) }
    }

    /// Applies the preset that belongs to a program, if it has one. What the host lacks of it is passed over.
    pub fn apply_preset_of(&mut self, program: &Path) -> Result<()> {
        let Some(name) = program.file_name().and_then(|name| definition::implied_by(name.to_str()?)) else {
            return Ok(());
        };
        if !self.applied.insert(name.into()) {
            return Ok(());
        }
        // The rest of a toolchain should come from where its program does.
        self.prefer_directory(parent(program));
        let mut preset = Preset::named(name)?;
        let required = std::mem::take(&mut preset.require);
        preset.programs.extend(required);
        self.apply(&preset)
    }

    /// Lets children run a program with its preset, if this host has it.
    pub fn show_companion(&mut self, name: &Path) -> Result<()> {
        // A version manager may refuse to choose, which must not stop another program.
        let Some(path) = self.locate(name).ok().flatten() else { return Ok(()) };
        self.show_optional([path.clone()]);
        self.apply_preset_of(&path)
    }

    pub fn apply_baseline(&mut self, name: &str) -> Result<()> {
        if self.applied.insert(format!("/{name}")) { self.apply(&Preset::baseline(name)) } else { Ok(()) }
    }

    fn apply(&mut self, preset: &Preset) -> Result<()> {
        let mut located = Located { preset, places: BTreeMap::new() };
        for (name, place) in &preset.places {
            located.places.insert(name, self.find_place(place)?);
        }
        // Trees come before programs, whose libraries may lie in them.
        for (patterns, rights) in [(&preset.read, READ), (&preset.run, RUN)] {
            patterns.iter().try_for_each(|pattern| self.show_matches(&located, pattern, rights).map(drop))?;
        }
        preset.linked.iter().try_for_each(|directory| self.show_linked(&located, directory))?;
        preset.caches.iter().try_for_each(|cache| self.show_cache(&located, cache))?;

        for name in &preset.require {
            self.require_program(Path::new(name))
                .map_err(|refusal| touba_base::Refusal { program_missing: false, ..refusal })?;
        }
        for name in &preset.programs {
            let found = self.locate(Path::new(name))?;
            self.show_optional(found);
        }
        preset.utilities.iter().try_for_each(|name| self.show_utility(name))?;

        for (name, value) in &preset.env {
            // The caller's home does not exist inside, so `~` is left for the program to expand.
            let value = if value.starts_with('~') {
                Some(value.into())
            } else {
                located.expand(value)?.map(|(value, _)| value)
            };
            self.environment.extend(value.map(|value| (name.clone(), value)));
        }
        self.has_git |= preset.git_identity;
        self.builds |= preset.builds;
        preset.include.iter().try_for_each(|name| self.apply_preset(name))
    }

    fn find_place(&mut self, place: &Place) -> Result<Option<PathBuf>> {
        for source in &place.from {
            let (head, rest) = source.split_once('/').unwrap_or((source, ""));
            let start = match head.split_once(':') {
                Some((kind, program)) => {
                    let real = self
                        .locate(Path::new(program))?
                        .and_then(|path| self.walker.follow(&path).ok())
                        .map(|route| route.real);
                    real.and_then(
                        |real| if kind == "package" { npm_package(&real) } else { Some(installation(&real).into()) },
                    )
                }
                None if head == "~" => std::env::home_dir(),
                None if head.is_empty() => Some("/".into()),
                None => head.strip_prefix('$').and_then(std::env::var_os).map(PathBuf::from),
            };
            let Some(start) = start.filter(|start| start.is_absolute()) else { continue };
            let Ok(route) = self.walker.follow(&start.join(rest)) else { continue };
            if route.real.join(&place.has).exists() && !route.links.iter().any(|link| self.is_writable(&link.path)) {
                self.view.show_way(&route);
                return Ok(Some(route.real));
            }
        }
        Ok(None)
    }

    /// Gives the real paths that it showed.
    fn show_matches(&mut self, located: &Located, pattern: &str, rights: Rights) -> Result<Vec<PathBuf>> {
        let Some((path, place)) = located.expand(pattern)? else { return Ok(Vec::new()) };
        let path = PathBuf::from(path);
        if !path.is_absolute() {
            return Err(invalid("preset's path", &path, "is relative", "Begin it with /, ~/ or a {place}."));
        }
        let mut shown = Vec::new();
        for path in matches(&path)? {
            let Some(route) = self.follow_sound(&path, place, located.preset.is_users)? else { continue };
            self.view.show(&route, rights, Origin::Runtime);
            if route.metadata.is_dir() {
                self.whole_trees.push(route.real.clone());
            }
            // A toolchain outside the system, such as conda's, keeps the libraries of its helpers to itself.
            if let Some(place) = place.filter(|place| rights == RUN && !place.starts_with("/usr")) {
                let helpers = entries(&route.real).unwrap_or_default();
                helpers.iter().for_each(|helper| self.show_libraries_of(&helper.path(), &[place.to_owned()], &[]));
            }
            shown.push(route.real);
        }
        Ok(shown)
    }

    fn show_linked(&mut self, located: &Located, directory: &str) -> Result<()> {
        let Some((directory, place)) = located.expand(directory)? else { return Ok(()) };
        let Some(route) = self.follow_sound(directory.as_ref(), place, located.preset.is_users)? else { return Ok(()) };
        self.view.show_way(&route);
        for entry in entries(&route.real).unwrap_or_default() {
            if let Some(file) = self.follow_sound(&entry.path(), place, false)?.filter(|file| file.metadata.is_file()) {
                self.view.show(&file, READ, Origin::Runtime);
            }
        }
        Ok(())
    }

    fn show_cache(&mut self, located: &Located, cache: &Cache) -> Result<()> {
        for host in self.show_matches(located, &cache.host, READ)? {
            let found: Vec<_> = cache.entries.iter().map(|glob| matches(&host.join(glob))).collect::<Result<_>>()?;
            let mut found = found.concat();
            if found.len() > MAX_CACHE_LINKS {
                self.notes.push(format!("Only {MAX_CACHE_LINKS} entries of the cache {} are offered.", host.display()));
                found.truncate(MAX_CACHE_LINKS);
            }
            let link = |target: PathBuf| Some(Link { path: cache.own.join(target.strip_prefix(&host).ok()?), target });
            self.home_links.extend(found.into_iter().filter_map(link));
        }
        Ok(())
    }

    /// The system's links may lead anywhere, as `/etc/resolv.conf` does. Others must stay in their place or the system.
    fn follow_sound(&mut self, path: &Path, place: Option<&Path>, must_be_sound: bool) -> Result<Option<Route>> {
        let route = self.walker.follow(path).ok();
        let Some(route) = route.filter(|route| route.metadata.is_file() || route.metadata.is_dir()) else {
            return Ok(None);
        };
        let is_inside =
            is_system(&route.real) || place.is_some_and(|place| route.real.starts_with(place) && route.real != place);
        let is_sound = |link: &Link| !self.is_writable(&link.path) && (is_inside || link.is_trusted());
        if route.links.iter().all(is_sound) && !is_reserved(&route.real) && route.real.parent().is_some() {
            return Ok(Some(route));
        }
        let hint = format!("It leads to {}. Name a real path, outside /proc and /dev.", route.real.display());
        if must_be_sound { Err(invalid("preset's path", path, "cannot be shown safely", hint)) } else { Ok(None) }
    }

    fn show_utility(&mut self, name: &str) -> Result<()> {
        // Scripts name these by either directory.
        let mut paths: Vec<_> = SYSTEM_PATH[1..].iter().map(|directory| Path::new(directory).join(name)).collect();
        paths.retain(|path| self.is_executable(path));
        if paths.is_empty() {
            paths.extend(self.locate(Path::new(name))?);
        }
        self.show_optional(paths);
        Ok(())
    }

    /// One broken program among a hundred must not stop every call.
    fn show_optional(&mut self, programs: impl IntoIterator<Item = PathBuf>) {
        for path in programs {
            match self.show_program(&path) {
                Ok(_) => self.put_on_path(&path),
                Err(refusal) => self.notes.push(format!("A preset's program may not start: {}.", refusal.message)),
            }
        }
    }
}

fn matches(path: &Path) -> Result<Vec<PathBuf>> {
    let Some(pattern) = Pattern::parse(path)? else {
        return Ok(Vec::from_iter(path.exists().then(|| path.to_owned())));
    };
    let mut found = Vec::new();
    pattern.expand(&pattern.base, &|_| true, &mut |entry| {
        found.push(entry.path());
        Ok(())
    })?;
    Ok(found)
}

/// The npm package that a program is a file of. Debian keeps them in `nodejs`.
fn npm_package(program: &Path) -> Option<PathBuf> {
    let is_store =
        |directory: &Path| directory.ends_with("node_modules") || directory == Path::new("/usr/share/nodejs");
    let is_scope =
        |directory: &Path| directory.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"@"));
    let is_package = |path: &&Path| is_store(parent(path)) || is_scope(parent(path)) && is_store(parent(parent(path)));
    program.ancestors().skip(1).find(is_package).map(Path::to_owned)
}
