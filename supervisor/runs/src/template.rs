//! `touba init`: a small project that works as it is.

use std::fs;
use std::path::Path;

use touba_base::durable::{Draft, ORDINARY, directory_of};
use touba_base::{Problem, Result, RunCode};

pub const PROFILE: &str = include_str!("../../../contracts/hardened/profile.json");

macro_rules! files {
    ($($name:literal)*) => {
        [$(($name, include_str!(concat!("../template/", $name)))),*]
    };
}

/// Gives the names of the files that it wrote. If one of them exists, it writes none.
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
    files.extend(Some(("out/.gitkeep", "")).filter(|(name, _)| !exists(name)));
    let draft = |(name, text): &(&str, &str)| {
        let path = directory.join(name);
        fs::create_dir_all(directory_of(&path))
            .map_err(|error| Problem::storage("create", directory_of(&path), &error))?;
        Draft::new(&path, text.as_bytes(), ORDINARY)
    };
    files.iter().map(draft).collect::<Result<Vec<_>>>()?.into_iter().try_for_each(Draft::create)?;
    Ok(files.into_iter().map(|(name, _)| name).collect())
}
