//! What an outcome says of a change. The comments here become descriptions in the schemas in `contracts`.

use std::collections::BTreeMap;
use std::fmt::{self, Write};
use std::path::Path;

use schemars::JsonSchema;
use serde::Serialize;
use touba_base::Redactor;
use touba_base::redact::Style;
use touba_base::text::shorten;

use super::left_out::is_gits;
use super::node::{Edit, is_same};
use super::store::Counts;

const MAX_PATHS: usize = 10;

/// What changed in the write grants.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct ChangeSummary {
    /// The user can give this to `touba changes show` and `touba undo`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "String", default)]
    pub id: Option<String>,
    /// For a command that was recorded in several steps: the id of the first. `id` is that of the last.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "String", default)]
    pub first_id: Option<String>,
    #[serde(default, skip_serializing_if = "PathGroup::is_empty")]
    pub added: PathGroup,
    #[serde(default, skip_serializing_if = "PathGroup::is_empty")]
    pub changed: PathGroup,
    #[serde(default, skip_serializing_if = "PathGroup::is_empty")]
    pub removed: PathGroup,
    /// These changed too, and cannot be put back: no copy is kept of them.
    #[serde(default, skip_serializing_if = "PathGroup::is_empty")]
    pub left_out: PathGroup,
    /// Why nothing was recorded. Whatever changed cannot be undone.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "String", default)]
    pub not_recorded: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct PathGroup {
    pub count: u64,
    /// The first 10, from the workspace. A directory ends in `/`.
    pub paths: Vec<String>,
}

impl PathGroup {
    fn is_empty(&self) -> bool {
        self.count == 0
    }
}

/// The groups into which edits fall.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Effect {
    Added,
    Changed,
    Removed,
    LeftOut,
}

impl Edit {
    pub fn effect(&self) -> Effect {
        match (self.before, self.after) {
            _ if self.omission().is_some() => Effect::LeftOut,
            (None, _) => Effect::Added,
            (_, None) => Effect::Removed,
            _ => Effect::Changed,
        }
    }

    /// Its path for a person or a model.
    pub fn name(&self, workspace: &Path, redactor: &Redactor) -> String {
        let is_directory = self.after.or(self.before).is_some_and(|node| node.is_directory());
        name_of(&self.path, workspace, redactor) + if is_directory { "/" } else { "" }
    }
}

/// Gives a path from the workspace if it lies there, without secrets, and with each byte that is not UTF-8 as `\xNN`.
pub(super) fn name_of(path: &Path, workspace: &Path, redactor: &Redactor) -> String {
    let path = path.strip_prefix(workspace).unwrap_or(path);
    let mut name = String::new();
    for chunk in redactor.whole(path.as_os_str().as_encoded_bytes(), Style::Mark).utf8_chunks() {
        name += chunk.valid();
        for byte in chunk.invalid() {
            let _ = write!(name, "\\x{byte:02x}");
        }
    }
    if name.is_empty() { ".".into() } else { name }
}

pub(super) fn count(edits: &[Edit]) -> Counts {
    let count = |effect| edits.iter().filter(|edit| edit.effect() == effect).count() as u64;
    let [added, changed, removed, left_out] =
        [Effect::Added, Effect::Changed, Effect::Removed, Effect::LeftOut].map(count);
    Counts { added, changed, removed, left_out }
}

/// Makes one list of the edits of several changes, which come oldest first. Also gives the paths that somebody else
/// changed between two of them.
pub(super) fn merge(changes: impl IntoIterator<Item = Vec<Edit>>) -> (Vec<Edit>, Vec<Edit>) {
    let (mut merged, mut between) = (BTreeMap::<_, Edit>::new(), Vec::new());
    for edit in changes.into_iter().flatten() {
        match merged.get_mut(edit.path.as_os_str()) {
            Some(earlier) => {
                if !is_same(earlier.after, edit.before) {
                    between.push(Edit { path: edit.path, before: earlier.after, after: edit.before });
                }
                earlier.after = edit.after;
            }
            None => drop(merged.insert(edit.path.clone().into_os_string(), edit)),
        }
    }
    (merged.into_values().filter(|edit| !edit.is_void()).collect(), between)
}

impl ChangeSummary {
    pub(super) fn of(id: u64, edits: &[Edit], workspace: &Path, redactor: &Redactor) -> Self {
        let group = |effect| {
            let mut edits: Vec<_> = edits.iter().filter(|edit| edit.effect() == effect).collect();
            // The top of what was removed says more than its first file, and git's own files say least.
            edits.sort_by_cached_key(|edit| {
                (is_gits(&edit.path) && !edit.path.ends_with(".git"), edit.path.iter().count())
            });
            let paths = edits.iter().take(MAX_PATHS).map(|edit| shorten(&edit.name(workspace, redactor))).collect();
            PathGroup { count: edits.len() as u64, paths }
        };
        let [added, changed, removed, left_out] =
            [Effect::Added, Effect::Changed, Effect::Removed, Effect::LeftOut].map(group);
        Self { id: Some(id.to_string()), added, changed, removed, left_out, ..Self::default() }
    }

    pub fn not_recorded(reason: String) -> Self {
        Self { not_recorded: Some(reason), ..Self::default() }
    }

    /// Drops the paths. A handler chooses them, so they can hold its data.
    pub fn drop_paths(&mut self) {
        for group in [&mut self.added, &mut self.changed, &mut self.removed, &mut self.left_out] {
            group.paths.clear();
        }
    }
}

/// The counts, in words. What was left out is named.
impl fmt::Display for ChangeSummary {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let groups = [("added", &self.added), ("changed", &self.changed), ("removed", &self.removed)];
        let groups = groups.iter().filter(|(_, group)| !group.is_empty());
        let mut parts: Vec<_> = groups.map(|(verb, group)| format!("{} {verb}", group.count)).collect();
        let PathGroup { count, paths } = &self.left_out;
        match paths.len() as u64 {
            _ if *count == 0 => {}
            0 => parts.push(format!("{count} left out")),
            named => parts.push(format!(
                "{count} left out ({}{})",
                paths.join(", "),
                if named < *count { ", …" } else { "" }
            )),
        }
        write!(out, "{}", if parts.is_empty() { "nothing changed".into() } else { parts.join(", ") })
    }
}
