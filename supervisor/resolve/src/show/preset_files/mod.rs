//! Finds the places of one preset on this host, and shows the files, trees and caches that it lists.

mod caches;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use touba_base::paths::parent;
use touba_base::{RefusalCode, Result};
use touba_policies::Rights;
use touba_policies::preset::{Place, Preset};

use super::Findings;
use super::libraries::{Libraries, Surroundings};
use super::search_path::SearchPath;
use crate::host::glob::Glob;
use crate::host::reader::HostReader;
use crate::host::route::{Link, Route};
use crate::host::system::{installation_of, is_reserved, is_system};
use crate::refusals::invalid_path;
use crate::view::tree::{FileTree, Origin};

const LABEL: &str = "preset's path";

/// A preset, with its places as this host has them.
pub(super) struct PresetFiles<'a> {
    reader: &'a HostReader,
    preset: &'a Preset,
    /// The real path of each place, or `None` if this host lacks it.
    places: BTreeMap<&'a str, Option<PathBuf>>,
}

/// A text of the preset's, with the `~` or `{place}` at its start filled in.
struct Expanded<'a> {
    text: OsString,
    place: Option<&'a Path>,
}

impl<'a> PresetFiles<'a> {
    pub fn locate(
        reader: &'a HostReader,
        tree: &mut FileTree,
        search: &SearchPath,
        preset: &'a Preset,
    ) -> Result<Self> {
        let mut places = BTreeMap::new();
        for (name, place) in &preset.places {
            places.insert(name.as_str(), find_place(reader, tree, search, place)?);
        }
        Ok(Self { reader, preset, places })
    }

    /// Shows what the preset lists under `read`, `run` and `linked`.
    pub fn show(&self, found: &mut Findings, libraries: &mut Libraries) -> Result<()> {
        for pattern in &self.preset.read {
            if let Some(expanded) = self.expand(pattern)? {
                self.show_matches(found, &expanded, Rights::READABLE)?;
            }
        }
        for pattern in &self.preset.run {
            let Some(expanded) = self.expand(pattern)? else { continue };
            let shown = self.show_matches(found, &expanded, Rights::RUNNABLE)?;
            // A toolchain outside the system, such as conda's, keeps the libraries of its helpers to itself.
            let Some(place) = expanded.place.filter(|place| !place.starts_with("/usr")) else { continue };
            let around = Surroundings { roots: vec![place.to_owned()], ..Surroundings::default() };
            for helper in shown.iter().flat_map(|directory| self.reader.list(directory).unwrap_or_default()) {
                libraries.show_for_module(&mut found.tree, &helper.path(), &around);
            }
        }
        for directory in &self.preset.linked {
            if let Some(expanded) = self.expand(directory)? {
                self.show_linked(&mut found.tree, &expanded)?;
            }
        }
        Ok(())
    }

    pub fn set_variables(&self, found: &mut Findings) -> Result<()> {
        for (name, value) in &self.preset.env {
            // The caller's home does not exist inside, so `~` is left for the program to expand.
            if value.starts_with('~') {
                found.set_variable(name, value);
            } else if let Some(expanded) = self.expand(value)? {
                found.set_variable(name, expanded.text);
            }
        }
        Ok(())
    }

    /// Gives `None` if the text begins with a place that this host lacks.
    fn expand(&self, text: &str) -> Result<Option<Expanded<'_>>> {
        if let Some(rest) = text.strip_prefix("~/") {
            let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
            return Ok(home.map(|home| Expanded { text: home.join(rest).into(), place: None }));
        }
        let Some((name, rest)) = text.strip_prefix('{').and_then(|text| text.split_once('}')) else {
            return Ok(Some(Expanded { text: text.into(), place: None }));
        };
        let Some(place) = self.places.get(name) else {
            let message = format!("a preset uses the place {name:?}");
            return Err(RefusalCode::PolicyInvalid.because(message, "Define it under [places]."));
        };
        let Some(place) = place else { return Ok(None) };
        let mut text = OsString::from(place);
        text.push(rest);
        Ok(Some(Expanded { text, place: Some(place) }))
    }

    /// Shows a path or what a glob matches, and gives the real paths.
    fn show_matches(&self, found: &mut Findings, pattern: &Expanded, rights: Rights) -> Result<Vec<PathBuf>> {
        let path = Path::new(&pattern.text);
        if !path.is_absolute() {
            return Err(invalid_path(LABEL, path, "is relative", "Begin it with /, ~/ or a {place}."));
        }
        let mut shown = Vec::new();
        for path in self.matches(path)? {
            let Some(route) = self.follow_listed(&found.tree, &path, pattern.place)? else { continue };
            found.tree.show(&route, rights, Origin::Runtime);
            if route.metadata.is_dir() {
                found.whole_trees.push(route.real.clone());
            }
            shown.push(route.real);
        }
        Ok(shown)
    }

    /// Shows each link in a directory with the file that it leads to, but not that file's neighbours.
    fn show_linked(&self, tree: &mut FileTree, directory: &Expanded) -> Result<()> {
        let Some(route) = self.follow_listed(tree, directory.text.as_ref(), directory.place)? else { return Ok(()) };
        tree.show_way(&route);
        for entry in self.reader.list(&route.real).unwrap_or_default() {
            if let Ok(file) = self.reader.follow(&entry.path())
                && file.metadata.is_file()
                && is_safe_to_show(tree, &file, directory.place)
            {
                tree.show(&file, Rights::READABLE, Origin::Runtime);
            }
        }
        Ok(())
    }

    /// Follows a path that the preset lists. One that is not safe is passed over, or refused in a user's own preset.
    fn follow_listed(&self, tree: &FileTree, path: &Path, place: Option<&Path>) -> Result<Option<Route>> {
        let Ok(route) = self.reader.follow(path) else { return Ok(None) };
        if !route.metadata.is_file() && !route.metadata.is_dir() {
            return Ok(None);
        }
        if is_safe_to_show(tree, &route, place) {
            return Ok(Some(route));
        }
        if !self.preset.is_users {
            return Ok(None);
        }
        let hint = format!("It leads to {}. Name a real path, outside /proc and /dev.", route.real.display());
        Err(invalid_path(LABEL, path, "cannot be shown safely", hint))
    }

    /// The paths that exist of those that a path or glob stands for.
    fn matches(&self, path: &Path) -> Result<Vec<PathBuf>> {
        let mut found = Vec::new();
        if let Some(glob) = Glob::parse(path)? {
            glob.expand(self.reader, &glob.base, &|_| true, &mut |entry| {
                found.push(entry.path());
                Ok(())
            })?;
        } else if path.exists() {
            found.push(path.to_owned());
        }
        Ok(found)
    }
}

/// The system's links may lead anywhere, as `/etc/resolv.conf` does. Others must stay in their place or the system.
fn is_safe_to_show(tree: &FileTree, route: &Route, place: Option<&Path>) -> bool {
    let is_in_its_place = place.is_some_and(|place| route.real.starts_with(place) && route.real != place);
    let stays_inside = is_in_its_place || is_system(&route.real);
    let is_safe = |link: &Link| !tree.is_writable(&link.path) && (stays_inside || link.is_trusted());
    route.links.iter().all(is_safe) && !is_reserved(&route.real) && route.real.parent().is_some()
}

/// Gives the real path of the first of a place's sources that this host has, and shows the way there.
fn find_place(reader: &HostReader, tree: &mut FileTree, search: &SearchPath, place: &Place) -> Result<Option<PathBuf>> {
    for source in &place.from {
        let (first, rest) = source.split_once('/').unwrap_or((source, ""));
        let Some(start) = start_of(reader, tree, search, first)?.filter(|start| start.is_absolute()) else { continue };
        // Following an absent path would log its first absent name, such as `.cache`, which any program may make.
        let path = start.join(rest);
        let Ok(route) = reader.stat(&path).and_then(|_| reader.follow(&path)) else { continue };
        if route.real.join(&place.has).exists() && !route.links.iter().any(|link| tree.is_writable(&link.path)) {
            tree.show_way(&route);
            return Ok(Some(route.real));
        }
    }
    Ok(None)
}

/// The directory that the first name of a place's source stands for.
fn start_of(reader: &HostReader, tree: &FileTree, search: &SearchPath, first: &str) -> Result<Option<PathBuf>> {
    let Some((kind, program)) = first.split_once(':') else {
        return Ok(match first {
            "" => Some("/".into()),
            "~" => std::env::home_dir(),
            _ => first.strip_prefix('$').and_then(std::env::var_os).map(PathBuf::from),
        });
    };
    let Some(route) = search.locate(program.as_ref())?.and_then(|path| reader.follow(&path).ok()) else {
        return Ok(None);
    };
    // A link that a handler can write could lead to any private package.
    let is_planted = route.links.iter().any(|link| tree.is_writable(&link.path));
    if is_planted && !tree.is_writable(&route.real) && !is_system(&route.real) {
        return Ok(None);
    }
    Ok(if kind == "package" { npm_package_of(&route.real) } else { Some(installation_of(&route.real).into()) })
}

/// The npm package that a program is a file of. Debian keeps its packages in `/usr/share/nodejs`.
pub(crate) fn npm_package_of(program: &Path) -> Option<PathBuf> {
    let is_store = |path: &Path| path.ends_with("node_modules") || path == Path::new("/usr/share/nodejs");
    let is_scope = |path: &Path| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"@"));
    let is_package = |path: &&Path| is_store(parent(path)) || is_scope(parent(path)) && is_store(parent(parent(path)));
    program.ancestors().skip(1).find(is_package).map(Path::to_owned)
}
