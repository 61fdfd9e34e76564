//! Merges a host's decisions into the manifest, and keeps the `code_paths` that `prepare` looks after.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::RawValue;
use touba_base::json::RawTree;
use touba_base::spelling::hint_for_unknown;
use touba_base::{Result, RunCode};
use touba_engine::Engine;

use crate::files::{Files, TextFile, pretty};
use crate::json::raw;
use crate::project::{AddedCodePaths, MANIFEST_VERSION, Manifest, ProjectFile};
use crate::sdk;

const NAME: &str = "--host-decisions-json";

/// The shape of `--host-decisions-json`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Decisions {
    bindings: BTreeMap<String, touba_policies::Policy>,
    #[serde(rename = "run_limits")]
    _run_limits: crate::budget::Budgets,
}

fn tree(text: &TextFile) -> Result<RawTree> {
    let parsed = serde_json::from_str::<&RawValue>(&text.text).ok().and_then(RawTree::parse);
    parsed
        .ok_or_else(|| RunCode::ProjectInvalid.because(format!("{} cannot be read as JSON", text.name), "Correct it."))
}

fn code_paths(binding: &RawTree) -> Option<Vec<String>> {
    serde_json::from_str(raw(binding.get("sandbox")?.get("code_paths")?).get()).ok()
}

/// Gives the manifest as it is to be, with the decisions merged in. One that needs no change keeps its bytes.
pub(crate) fn apply(
    engine: &Engine,
    files: &mut Files,
    project: &ProjectFile,
    decisions: Option<&str>,
    notes: &mut Vec<String>,
) -> Result<TextFile> {
    let old = match files.text(&project.manifest) {
        Err(_) if decisions.is_some() && !files.root.join(&project.manifest).exists() => {
            TextFile::new(&project.manifest, format!(r#"{{"manifest_version": "{MANIFEST_VERSION}"}}"#))
        }
        read => read?,
    };
    let Manifest { mut prepared, bindings: known, .. } = Manifest::parse(&old)?;
    let mut manifest = tree(&old)?;
    let decisions = TextFile::new(NAME, decisions.unwrap_or("{}").into());
    let unchanged = pretty(&manifest);
    let decided = decisions.parse::<Decisions>("manifest")?.bindings;
    let mut patch = tree(&decisions)?;

    // Only what was written by hand is kept as it is. The rest of each list is made anew below.
    let mut own = BTreeMap::new();
    prepared.retain(|name, _| known.contains_key(name));
    for name in known.keys().chain(decided.keys()) {
        if !prepared.contains_key(name) && !decided.contains_key(name) {
            continue;
        }
        let listed = manifest.get("bindings").and_then(|bindings| code_paths(bindings.get(name)?));
        let added = prepared
            .entry(name.clone())
            .or_insert(AddedCodePaths { sdk: listed.is_none().then(Vec::new), extra: Vec::new() });
        let is_own = |path: &String| !added.sdk.iter().flatten().chain(&added.extra).any(|known| known == path);
        own.entry(name.clone()).or_insert(listed.unwrap_or_default().into_iter().filter(is_own).collect::<Vec<_>>());
    }
    for name in decided.keys() {
        let decision = patch.field_mut("bindings").field_mut(name);
        if !known.contains_key(name) && decision.get("handler").is_none() {
            let hint = hint_for_unknown(name, "bindings", known.keys().map(String::as_str));
            let hint = format!("{hint} To add a binding, give its `handler` too.");
            return Err(
                RunCode::ProjectInvalid.because(format!("{NAME}: the manifest has no binding `{name:.80}`"), hint)
            );
        }
        if let (Some(extra), Some(added)) = (code_paths(decision), prepared.get_mut(name)) {
            added.extra = extra.into_iter().filter(|path| !own[name].contains(path)).collect();
        }
        // Half of one kind of handler and half of another would be neither.
        if decision.get("handler").is_some() {
            manifest.field_mut("bindings").field_mut(name).field_mut("handler").fields_mut().clear();
        }
    }
    manifest.merge(&patch);

    let merged = TextFile::new(&format!("{} with the host's decisions", old.name), pretty(&manifest));
    let parsed = Manifest::parse(&merged)?;
    let directory = project.manifest_directory(files);
    for (name, added) in &mut prepared {
        if let Some(listed) = &mut added.sdk {
            let binding = parsed.binding(if decided.is_empty() { &old } else { &merged }, name)?;
            *listed = sdk::paths(engine, &files.root, name, &binding, &directory, notes)?;
            listed.retain(|path| !own[name].contains(path));
        }
        let paths: indexmap::IndexSet<_> =
            own[name].iter().chain(added.sdk.iter().flatten()).chain(&added.extra).collect();
        *manifest.field_mut("bindings").field_mut(name).field_mut("sandbox").field_mut("code_paths") =
            RawTree::of(&paths);
    }
    prepared.retain(|_, added| added.sdk.is_some() || !added.extra.is_empty());
    if prepared.is_empty() {
        manifest.fields_mut().shift_remove("prepared");
    } else {
        *manifest.field_mut("prepared") = RawTree::of(&prepared);
    }
    let new = pretty(&manifest);
    let is_new = new != unchanged || !files.root.join(&project.manifest).exists();
    Ok(if is_new { TextFile::new(&old.name, new) } else { old })
}
