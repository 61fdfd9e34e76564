//! Which paths a recording is about.

use std::collections::{BTreeSet, HashMap};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use touba_base::Result;
use touba_resolve::{Denials, Restriction, View};

/// The paths of one recording. An open change stores this, so the fields keep their names.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Scope {
    /// What holds for a path and, unless the scope is exact, for all beneath it. The nearest entry decides.
    #[serde(with = "as_pairs")]
    places: HashMap<OsString, Place>,
    /// Whether it is about the listed paths alone, and not about what they hold.
    pub is_exact: bool,
    /// Paths and globs whose content is never copied.
    denied: Vec<OsString>,
    /// The guarded settings of repositories, of which a command can change only those of branches.
    brokered: BTreeSet<OsString>,
    /// The paths that are guarded for a command which is not recorded. Whatever is new there cannot pass for the user's.
    #[serde(skip)]
    pub suspects: Vec<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Place {
    Recorded,
    /// It is looked at, and not copied.
    LeftOut,
    /// The command cannot write there, so whatever changes is somebody else's doing.
    Skipped,
}

impl Scope {
    /// All that lies in these trees, but for the `skipped` ones.
    pub fn trees(roots: &[PathBuf], skipped: &[PathBuf]) -> Self {
        let is_outermost = |root: &&PathBuf| !roots.iter().any(|other| other != *root && root.starts_with(other));
        let mut scope = Self::default();
        scope.places.extend(roots.iter().filter(is_outermost).map(|root| (root.into(), Place::Recorded)));
        scope.places.extend(skipped.iter().map(|path| (path.into(), Place::Skipped)));
        scope
    }

    /// All that a handler can see in these trees.
    pub fn visible(view: &View, roots: &[PathBuf]) -> Self {
        let hidden: Vec<_> = view.hidden().map(Path::to_owned).collect();
        let is_shown = |root: &&PathBuf| !hidden.iter().any(|path| root.starts_with(path));
        let roots: Vec<_> = roots.iter().filter(is_shown).cloned().collect();
        let denied = view.policy.sandbox.deny_paths.iter().map(OsString::from).collect();
        Self { denied, ..Self::trees(&roots, &hidden) }
    }

    /// All that a handler can write in these trees.
    pub fn writable(view: &View, roots: &[PathBuf]) -> Self {
        let mut scope = Self::visible(view, roots);
        scope.places.extend(view.protected().map(|path| (path.into(), Place::Skipped)));
        for closed in view.tree.restricted(Restriction::Closed) {
            for (path, entry) in view.tree.beneath(closed) {
                let is_left_open = entry.restriction <= Restriction::Pinned && !view.is_protected(path);
                if is_left_open && roots.iter().any(|root| path.starts_with(root)) && !scope.covers(path) {
                    scope.places.insert(path.into(), Place::Recorded);
                }
            }
        }
        for config in view.git_configs.iter().filter(|config| roots.iter().any(|root| config.starts_with(root))) {
            scope.places.remove(config.as_os_str());
            scope.brokered.insert(config.into());
        }
        scope
    }

    /// These paths alone.
    pub fn exact(paths: impl IntoIterator<Item = (PathBuf, Place)>) -> Self {
        let places = paths.into_iter().map(|(path, place)| (path.into(), place)).collect();
        Self { places, is_exact: true, ..Self::default() }
    }

    /// Leaves out the files that are mounted read-only for the handler. Replacing one would lift its mount.
    pub fn without_the_brokered(mut self) -> Self {
        self.places.extend(self.brokered.iter().map(|path| (path.clone(), Place::Skipped)));
        self
    }

    /// The paths at which a walk begins. A directory comes before what it holds.
    pub fn roots(&self) -> Vec<&Path> {
        let mut roots: Vec<&OsStr> =
            self.places.iter().filter(|(_, place)| **place != Place::Skipped).map(|(path, _)| &**path).collect();
        roots.sort_unstable();
        roots.into_iter().map(Path::new).collect()
    }

    /// What is said of this very path, if anything is.
    pub fn place_at(&self, path: &Path) -> Option<Place> {
        self.places.get(path.as_os_str()).copied()
    }

    /// Whether anything is said of a path beneath this directory.
    pub fn has_places_in(&self, directory: &Path) -> bool {
        self.places.keys().any(|path| path.as_encoded_bytes().starts_with(directory.as_os_str().as_encoded_bytes()))
    }

    pub fn covers(&self, path: &Path) -> bool {
        self.place_of(path).is_some_and(|place| place != Place::Skipped)
    }

    pub fn is_suspect(&self, path: &Path) -> bool {
        self.suspects.iter().any(|it| path.starts_with(it) || it.starts_with(path)) && !self.is_brokered(path)
    }

    pub fn is_brokered(&self, path: &Path) -> bool {
        self.brokered.contains(path.as_os_str())
    }

    /// Whether a mount keeps the handler from a path.
    pub fn is_kept_from(&self, path: &Path) -> bool {
        self.place_of(path) == Some(Place::Skipped) || self.is_brokered(path)
    }

    /// Whether a path is, or lies in, one that the policy denies.
    pub fn is_hidden(&self, path: &Path) -> bool {
        let Ok(denials) = self.denials() else { return true };
        let denials = denials.now();
        path.ancestors().any(|above| denials.covers(above))
    }

    pub fn denials(&self) -> Result<Denials> {
        Denials::new(self.denied.iter().map(PathBuf::from).collect())
    }

    fn place_of(&self, path: &Path) -> Option<Place> {
        if self.is_exact { self.place_at(path) } else { path.ancestors().find_map(|above| self.place_at(above)) }
    }
}

/// JSON has only text as keys, and a path need not be text.
mod as_pairs {
    use serde::{Deserializer, Serializer};

    use super::*;

    pub fn serialize<S: Serializer>(places: &HashMap<OsString, Place>, writer: S) -> Result<S::Ok, S::Error> {
        writer.collect_seq(places)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(reader: D) -> Result<HashMap<OsString, Place>, D::Error> {
        Vec::<(OsString, Place)>::deserialize(reader).map(HashMap::from_iter)
    }
}
