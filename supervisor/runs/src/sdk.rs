//! Finds Touba's SDK where a handler would import it from, if it is byte for byte one that has been released.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use touba_base::files::read_file;
use touba_engine::Engine;
use touba_policies::{Binding, Policy};
use touba_resolve::{Origin, Request};

use crate::Result;

/// No file of an SDK is larger.
const MAX_FILE_BYTES: u64 = 1 << 20;

/// One SDK: the SHA-256 of each of its files, by its path from the directory of packages.
type Release = BTreeMap<String, String>;

/// A project keeps its SDK when Touba is upgraded, so no entry is ever taken from this list.
static RELEASES: LazyLock<Vec<Release>> =
    LazyLock::new(|| serde_json::from_str(include_str!("../released-sdks.json")).expect("a test reads it"));

/// The files of the SDK that a binding would import, as its `code_paths` would name them.
pub(crate) fn paths(
    engine: &Engine,
    project: &Path,
    name: &str,
    binding: &Binding,
    directory: &Path,
    notes: &mut Vec<String>,
) -> Result<Vec<String>> {
    let request = Request::for_binding(binding, directory).map_err(|refusal| refusal.about(name))?;
    let Some(found) = verified(engine, request.clone()) else {
        notes.push(format!("{name}: the installed SDK is not this release's or an earlier one's, so it is left out."));
        return Ok(Vec::new());
    };
    let mut code_paths = Vec::new();
    for mut path in found {
        // A path inside the project is written relative, so that the project can be moved.
        if path.starts_with(project)
            && let Some(relative) = pathdiff::diff_paths(&path, &request.base)
        {
            path = relative;
        }
        code_paths.push(path.to_string_lossy().into_owned());
    }
    Ok(code_paths)
}

/// The files of the installed SDK, which are none if none is installed. Returns `None` if it is no released one.
fn verified(engine: &Engine, mut trial: Request) -> Option<Vec<PathBuf>> {
    let interpreter = trial.policy.sandbox.interpreter.take();
    trial.policy = Policy::default();
    trial.policy.sandbox.interpreter = interpreter;
    trial.policy.sandbox.packages = vec!["touba".into()];
    let Ok(spec) = engine.resolve(&trial) else { return Some(Vec::new()) };
    let installed: Vec<_> =
        spec.view.shown().filter(|shown| shown.origin == Origin::Package).map(|shown| shown.path).collect();
    RELEASES.iter().find_map(|release| {
        let find = |(name, digest): (&String, &String)| {
            let path = installed.iter().find(|path| path.ends_with(name))?;
            holds(path, digest).then(|| path.to_path_buf())
        };
        release.iter().map(find).collect()
    })
}

/// Whether a file is one of a released SDK.
pub(crate) fn is_released(path: &Path) -> bool {
    RELEASES.iter().flatten().any(|(name, digest)| path.ends_with(name) && holds(path, digest))
}

/// Whether a file's content has this SHA-256.
fn holds(path: &Path, digest: &str) -> bool {
    path.metadata().is_ok_and(|stat| stat.len() <= MAX_FILE_BYTES)
        && read_file(path).is_ok_and(|bytes| touba_records::sha256(&bytes) == digest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sdks_of_this_checkout_are_listed() {
        let sdks = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../sdk");
        for (package, sources, others) in [("python/src/touba", "", None), ("js", "src", Some("package.json"))] {
            let package = sdks.join(package);
            let files = std::fs::read_dir(package.join(sources)).unwrap().map(|entry| entry.unwrap().path());
            let files = files.filter(|file| file.extension().is_some_and(|it| it == "py" || it == "js"));
            let entry = |file: PathBuf| {
                let name = format!("touba/{}", file.strip_prefix(&package).unwrap().display());
                (name, touba_records::sha256(&read_file(&file).unwrap()))
            };
            let release: Release = files.chain(others.map(|name| package.join(name))).map(entry).collect();
            let listing = serde_json::to_string_pretty(&release).unwrap();
            assert!(RELEASES.contains(&release), "add this to released-sdks.json:\n{listing}");
        }
    }
}
