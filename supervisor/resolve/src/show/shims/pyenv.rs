//! Makes pyenv's choice of a Python.

use std::path::{Component, Path, PathBuf};

use touba_base::paths::parent;
use touba_base::{RefusalCode, Result};

use super::Shim;
use crate::host::reader::HostReader;

pub(super) fn see_through(reader: &HostReader, program: &Path, working_directory: &Path) -> Result<Shim> {
    let shims = parent(program);
    let Some(name) = program.file_name() else { return Ok(Shim::None) };
    if !shims.ends_with("shims") || !reader.read_text(program).is_some_and(|script| script.contains("PYENV_ROOT")) {
        return Ok(Shim::None);
    }
    let root = parent(shims);
    for version in selected_versions(reader, root, working_directory) {
        if version == "system" {
            break;
        }
        let candidate = installation(reader, root, &version)?.join("bin").join(name);
        if candidate.exists() {
            return Ok(Shim::To(candidate));
        }
    }
    Ok(Shim::Passes)
}

/// Looks where pyenv does, in order: at the variable, the nearest `.python-version` and the global choice.
fn selected_versions(reader: &HostReader, root: &Path, working_directory: &Path) -> Vec<String> {
    if let Some(list) = std::env::var("PYENV_VERSION").ok().filter(|list| !list.is_empty()) {
        return list.split(':').map(String::from).collect();
    }
    let files = working_directory.ancestors().map(|directory| directory.join(".python-version"));
    let text = files.chain([root.join("version")]).find_map(|file| reader.read_text(&file)).unwrap_or_default();
    let words = text.lines().filter_map(|line| line.split_whitespace().next());
    words.filter(|word| !word.starts_with('#')).map(String::from).collect()
}

/// The directory of the version of that name or, for a prefix such as `3.12`, of the latest that has it.
fn installation(reader: &HostReader, root: &Path, version: &str) -> Result<PathBuf> {
    let versions = root.join("versions");
    let version = version.strip_prefix("python-").unwrap_or(version);
    // A handler can write `.python-version`, so it may choose among the installed versions and no further.
    let stays_inside = Path::new(version).components().all(|name| matches!(name, Component::Normal(_)));
    if stays_inside && versions.join(version).is_dir() {
        return Ok(versions.join(version));
    }
    let installed = reader.list(&versions).unwrap_or_default();
    let releases = installed.iter().filter_map(|entry| {
        let name = entry.file_name().into_string().ok()?;
        let numbers = name.strip_prefix(version)?.strip_prefix('.')?.split('.').map(|number| number.parse().ok());
        Some((numbers.collect::<Option<Vec<u32>>>()?, entry.path()))
    });
    let Some((_, latest)) = releases.max() else {
        // The name is left out: the file that holds it could be a link to anything.
        let message = format!("the Python version that pyenv selects here is not installed in {}", versions.display());
        let hint = "Run `pyenv version` to see it, or choose with --interpreter.";
        return Err(RefusalCode::ExecutionFailed.because(message, hint));
    };
    Ok(latest)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Folder;

    #[test]
    fn a_prefix_selects_the_latest_release_and_no_name_leads_outside() {
        let folder = Folder::new();
        for name in ["versions/3.12.9/x", "versions/3.12.10/x", "versions/3.13.0/x", "other/x"] {
            folder.write(name, "");
        }
        let select = |version| installation(&HostReader::default(), &folder.root, version).ok();
        assert_eq!(select("3.12"), Some(folder.path("versions/3.12.10")));
        assert_eq!(select("python-3.12.9"), Some(folder.path("versions/3.12.9")));
        assert_eq!(select("../other"), None);
    }
}
