//! `touba init`: a small project that works as it is.

use std::path::Path;

use touba_base::{Result, RunCode};

use crate::files::draft_in_project;

/// The hardened profile that a new project starts with.
pub const PROFILE: &str = include_str!("../../../contracts/hardened/profile.json");

macro_rules! files {
    ($($name:literal)*) => {
        [$(($name, include_str!(concat!("../template/", $name)))),*]
    };
}

/// Writes the template into a directory, and gives the names of its files. If one of them exists, none is written.
pub fn init(directory: &Path) -> Result<Vec<&'static str>> {
    let mut files = Vec::from(files!(
        "touba.project.json" "touba.manifest.json" "src/main.tb" "agent.py" "tools/read_order.py"
        "tools/assess_order.mjs" "tools/issue_refund.py" "providers/scripted_example.py" "data/orders.json"
    ));
    files.push(("touba.hardened-profile.json", PROFILE));
    let exists = |name: &str| directory.join(name).symlink_metadata().is_ok();
    if let Some((name, _)) = files.iter().find(|(name, _)| exists(name)) {
        let message = format!("{} exists", directory.join(name).display());
        return Err(RunCode::ProjectInvalid.because(message, "Name a new directory, as in `touba init orders`."));
    }
    if !exists("out/.gitkeep") {
        files.push(("out/.gitkeep", ""));
    }
    let mut drafts = Vec::new();
    for (name, text) in &files {
        drafts.push(draft_in_project(&directory.join(name), text)?);
    }
    for draft in drafts {
        draft.create()?;
    }
    Ok(files.into_iter().map(|(name, _)| name).collect())
}
