//! The names of guarded files: git's, Touba's own, and those that `data/guarded-files.toml` lists for clients and hook
//! managers.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};

/// Touba's settings and records, at the top of a tree.
pub(super) const OWN_NAMES: [&str; 6] = [
    "prumo.json",
    "touba.project.json",
    "touba.manifest.json",
    "touba.lock.json",
    "touba.hardened-profile.json",
    ".touba",
];
/// The names in a repository that the scan looks at.
const GITS_NAMES: [&str; 11] = [
    ".git",
    "HEAD",
    "config",
    "config.worktree",
    "commondir",
    "hooks",
    "modules",
    "worktrees",
    "objects",
    "info",
    "alternates",
];

pub(super) static CATALOG: LazyLock<Catalog> =
    LazyLock::new(|| toml::from_str(include_str!("../../data/guarded-files.toml")).expect("a test reads it"));

/// Each path that is closed to commands, and whether it has a placeholder.
static CLOSED: LazyLock<Vec<(&Path, bool)>> = LazyLock::new(|| {
    let clients = CATALOG.clients.iter();
    let mut closed: Vec<_> = clients.filter_map(|it| Some((it.closed.as_deref()?, it.has_placeholder))).collect();
    closed.dedup();
    closed
});

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Catalog {
    #[serde(rename = "client")]
    pub clients: Vec<CatalogEntry>,
    #[serde(rename = "manager")]
    pub managers: Vec<CatalogEntry>,
}

/// Files that one program obeys for one reason. The data file explains each key.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct CatalogEntry {
    /// These two are for the reader of the list. An entry without them is refused.
    #[serde(rename = "owner")]
    _owner: IgnoredAny,
    #[serde(rename = "reason")]
    _reason: IgnoredAny,
    #[serde(deserialize_with = "alternatives")]
    pub paths: Vec<PathBuf>,
    pub closed: Option<PathBuf>,
    #[serde(default)]
    pub has_placeholder: bool,
    #[serde(default)]
    pub signs: Vec<String>,
    #[serde(default)]
    pub command_keys: Vec<String>,
    #[serde(default)]
    pub path_keys: Vec<String>,
    #[serde(default)]
    pub path_flags: Vec<String>,
}

impl Catalog {
    /// The files and directories of all clients, from the top of a project.
    pub fn client_paths(&self) -> impl Iterator<Item = &Path> {
        self.clients.iter().flat_map(|client| &client.paths).map(PathBuf::as_path)
    }

    /// The paths that are closed to commands, from the top of a project.
    pub fn closed_paths(&self) -> impl Iterator<Item = &Path> {
        CLOSED.iter().map(|(path, _)| *path)
    }

    /// Whether a closed path gets a placeholder when it is absent.
    pub fn has_placeholder(&self, closed: &Path) -> bool {
        CLOSED.contains(&(closed, true))
    }

    /// Where a project may have placeholders. A directory comes before what it holds.
    pub fn placeholder_places(&self, project: &Path) -> Vec<PathBuf> {
        let closed = self.closed_paths().filter(|path| self.has_placeholder(path));
        let names = closed.flat_map(Path::ancestors).filter(|name| !name.as_os_str().is_empty());
        let mut places: Vec<_> = names.map(|name| project.join(name)).collect();
        places.sort();
        places.dedup();
        places
    }
}

/// The files of Touba and of clients, from the top of a tree.
pub fn fixed_paths() -> impl Iterator<Item = &'static Path> {
    OWN_NAMES.iter().map(Path::new).chain(CATALOG.client_paths())
}

/// Whether a path has the name of a placeholder, in whatever project.
pub(crate) fn may_be_a_placeholder(path: &Path) -> bool {
    CATALOG.placeholder_places("".as_ref()).iter().any(|name| path.ends_with(name))
}

/// Whether a name is one that git, Touba or a client has fixed, and so says nothing that a handler chose.
pub(super) fn is_fixed_name(name: &str) -> bool {
    fixed_paths().flatten().any(|fixed| fixed == name) || GITS_NAMES.contains(&name)
}

fn alternatives<'de, D: Deserializer<'de>>(reader: D) -> Result<Vec<PathBuf>, D::Error> {
    Ok(expand(&String::deserialize(reader)?).into_iter().map(PathBuf::from).collect())
}

/// Expands `{a,b}`, innermost first.
fn expand(pattern: &str) -> Vec<String> {
    let Some((before, tail)) = pattern.split_once('}') else { return vec![pattern.into()] };
    let (head, choices) = before.rsplit_once('{').expect("the braces are balanced");
    let mut paths: Vec<_> = choices.split(',').flat_map(|choice| expand(&format!("{head}{choice}{tail}"))).collect();
    paths.sort();
    paths.dedup();
    paths
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn braces_expand_inside_and_beside_each_other() {
        assert_eq!(expand("{a{,.b},c}{1,2}"), ["a.b1", "a.b2", "a1", "a2", "c1", "c2"]);
    }

    /// Whatever else is in a closed directory may stay writable, so a file must not lie deeper.
    #[test]
    fn a_clients_file_is_closed_itself_or_lies_directly_in_what_is() {
        for client in &CATALOG.clients {
            assert!(client.closed.is_some() || !client.has_placeholder);
            for (path, closed) in client.paths.iter().filter_map(|path| Some((path, client.closed.as_deref()?))) {
                assert!(path == closed || path.parent() == Some(closed), "{path:?}");
            }
        }
        assert!(CATALOG.managers.iter().all(|manager| !manager.signs.is_empty()));
    }
}
