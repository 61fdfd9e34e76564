//! Tells Node whether each `.js` file of the user's is an ES module, without showing the file that says so.
//!
//! Node decides by the nearest `package.json`. That file is a neighbour like any other, and may hold more than a
//! handler should read. So in its place stands one with only the fields that say how to load code.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::value::RawValue;

use crate::host::reader::HostReader;
use crate::view::tree::FileTree;

const KEPT_FIELDS: [&str; 2] = ["type", "imports"];

/// Does so for the code inventory, and for the script that is run.
pub(super) fn show(reader: &HostReader, tree: &mut FileTree, entry: Option<&Path>) {
    let mut scripts: Vec<PathBuf> = tree.code().chain(entry).map(Path::to_owned).collect();
    scripts.retain(|script| script.extension().is_none_or(|extension| extension == "js"));
    scripts.dedup_by(|a, b| a.parent() == b.parent());
    for script in &scripts {
        show_nearest_manifest(reader, tree, script);
    }
}

fn show_nearest_manifest(reader: &HostReader, tree: &mut FileTree, script: &Path) {
    let mut manifests = script.ancestors().skip(1).map(|directory| directory.join("package.json"));
    let Some(manifest) = manifests.find(|file| reader.stat(file).is_ok()) else { return };
    if tree.get(&manifest).is_some() {
        return;
    }
    let Some(text) = reader.read_text(&manifest) else { return };
    let mut fields: BTreeMap<String, &RawValue> = serde_json::from_str(&text).unwrap_or_default();
    fields.retain(|key, _| KEPT_FIELDS.contains(&key.as_str()));
    if !fields.is_empty() {
        tree.add_text(&manifest, serde_json::to_vec(&fields).unwrap_or_default());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Node;
    use crate::testing::Folder;

    #[test]
    fn only_the_fields_that_load_code_are_shown() {
        let (folder, mut tree) = (Folder::new(), FileTree::default());
        let manifest = folder.write("package.json", r#"{"type": "module", "config": {"token": "private"}}"#);
        show(&HostReader::default(), &mut tree, Some(&folder.write("src/a.js", "")));
        assert!(matches!(&tree.get(&manifest).unwrap().node, Node::Text(text) if text == br#"{"type":"module"}"#));
    }
}
