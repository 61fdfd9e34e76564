//! Version managers. Their shims are scripts that would need half the host, so Touba makes their choice itself.

use std::path::{Path, PathBuf};

use touba_base::RefusalCode;
use touba_base::paths::parent;

use crate::Result;
use crate::paths::read_text;

pub(super) enum Shim {
    Not,
    To(PathBuf),
    /// The shim would run the next program of its name on `PATH`.
    Passes,
}

pub(super) fn see_through(program: &Path, working_directory: &Path) -> Result<Shim> {
    let shims = parent(program);
    let (root, Some(name)) = (parent(shims), program.file_name()) else { return Ok(Shim::Not) };
    if !shims.ends_with("shims") {
        return Ok(Shim::Not);
    }
    if !read_text(program).is_some_and(|script| script.contains("PYENV_ROOT")) {
        return Ok(Shim::Not);
    }
    for version in pyenv_versions(root, working_directory) {
        if version == "system" {
            break;
        }
        let candidate = pyenv_installation(root, &version)?.join("bin").join(name);
        if candidate.exists() {
            return Ok(Shim::To(candidate));
        }
    }
    Ok(Shim::Passes)
}

/// In pyenv's order: the variable, the nearest `.python-version`, the global choice.
fn pyenv_versions(root: &Path, working_directory: &Path) -> Vec<String> {
    if let Some(list) = std::env::var("PYENV_VERSION").ok().filter(|list| !list.is_empty()) {
        return list.split(':').map(String::from).collect();
    }
    let files = working_directory.ancestors().map(|directory| directory.join(".python-version"));
    let text = files.chain([root.join("version")]).find_map(|file| read_text(&file)).unwrap_or_default();
    let words = text.lines().filter_map(|line| line.split_whitespace().next());
    words.filter(|word| !word.starts_with('#')).map(String::from).collect()
}

/// The version of that name or, for a prefix such as `3.12`, the latest that has it.
fn pyenv_installation(root: &Path, version: &str) -> Result<PathBuf> {
    let versions = root.join("versions");
    let version = version.strip_prefix("python-").unwrap_or(version);
    // A handler can write `.python-version`, so it may choose among the installed versions and no further.
    let stays_inside = Path::new(version).components().all(|name| matches!(name, std::path::Component::Normal(_)));
    if stays_inside && versions.join(version).is_dir() {
        return Ok(versions.join(version));
    }
    let installed = crate::pattern::entries(&versions).unwrap_or_default();
    let releases = installed.iter().filter_map(|entry| {
        let name = entry.file_name().into_string().ok()?;
        let rest = name.strip_prefix(version)?.strip_prefix('.')?.split('.').map(|number| number.parse().ok());
        Some((rest.collect::<Option<Vec<u32>>>()?, entry.path()))
    });
    releases.max().map(|(_, path)| path).ok_or_else(|| {
        // The name is left out: the file that holds it could be a link to anything.
        let message = format!("the Python version that pyenv selects here is not installed in {}", versions.display());
        RefusalCode::ExecutionFailed.because(message, "Run `pyenv version` to see it, or choose with --interpreter.")
    })
}
