//! Node.js.

use std::path::Path;

use super::Finder;
use super::elf::Binary;
use crate::Result;
use crate::paths::read_text;

impl Finder {
    pub(super) fn show_node(&mut self, binary: &Binary) -> Result<()> {
        // The project's own builds hold everything. Distributions split off libnode and some built-in modules.
        if binary.needed.iter().any(|name| name.as_encoded_bytes().starts_with(b"libnode.")) {
            self.apply_baseline("node-shared")?;
        }
        Ok(())
    }

    /// Node decides by the nearest `package.json` whether a `.js` file is an ES module. That file is a neighbour
    /// like any other, so in its place stands one with only the fields that say how to load code.
    pub fn show_module_type(&mut self, script: &Path) {
        let mut manifests = script.ancestors().skip(1).map(|directory| directory.join("package.json"));
        let Some(manifest) = manifests.find(|file| file.symlink_metadata().is_ok()) else { return };
        if self.view.entries.get(&manifest).is_some() {
            return;
        }
        let parsed = read_text(&manifest).and_then(|text| serde_json::from_str(&text).ok());
        let mut fields: std::collections::BTreeMap<String, Box<serde_json::value::RawValue>> =
            parsed.unwrap_or_default();
        fields.retain(|key, _| ["type", "imports"].contains(&key.as_str()));
        if !fields.is_empty() {
            self.view.text(&manifest, serde_json::to_vec(&fields).unwrap_or_default());
        }
    }
}
