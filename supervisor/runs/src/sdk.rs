//! Finds Touba's SDK where a handler would import it from, if it is byte for byte the one of this release.

use std::path::{Path, PathBuf};

use touba_engine::Engine;
use touba_policies::{Binding, Origin, Policy, Request};

use crate::Result;
use crate::files::Files;
use crate::project::of;

macro_rules! release {
    ($directory:literal: $($name:literal)*) => {
        &[$((concat!("touba/", $name), include_bytes!(concat!("../../../sdk/", $directory, "/", $name)))),*]
    };
}

type Release = &'static [(&'static str, &'static [u8])];

const PYTHON: Release = release!("python/src/touba": "__init__.py" "_confine.py" "_errors.py" "_inside.py" "_opening.py" "_policy.py" "_run.py" "_server.py" "_window.py");
const JAVASCRIPT: Release =
    release!("js": "package.json" "src/index.js" "src/opening.js" "src/policy.js" "src/server.js");

/// As the binding's `code_paths` would name them.
pub(crate) fn paths(
    engine: &Engine,
    files: &Files,
    name: &str,
    binding: &Binding,
    directory: &Path,
    notes: &mut Vec<String>,
) -> Result<Vec<String>> {
    let request = binding.request(directory).map_err(|refusal| of(name, refusal))?;
    let found = verified(engine, request.clone());
    notes.extend(
        found.is_none().then(|| format!("{name}: the installed SDK is not this release's, so it is left out.")),
    );
    let from_base = |path: PathBuf| {
        pathdiff::diff_paths(&path, &request.base).filter(|_| path.starts_with(&files.root)).unwrap_or(path)
    };
    Ok(found.into_iter().flatten().map(|path| from_base(path).to_string_lossy().into_owned()).collect())
}

/// Nothing if none is installed. `None` if one is, and is not this release's.
fn verified(engine: &Engine, mut trial: Request) -> Option<Vec<PathBuf>> {
    let interpreter = trial.policy.sandbox.interpreter.take();
    trial.policy = Policy::default();
    (trial.policy.sandbox.interpreter, trial.policy.sandbox.packages) = (interpreter, vec!["touba".into()]);
    let Ok(resolved) = engine.resolve(&trial) else { return Some(Vec::new()) };
    let installed: Vec<_> =
        resolved.shown().filter(|shown| shown.origin == Origin::Package).map(|shown| shown.path).collect();
    [PYTHON, JAVASCRIPT].into_iter().find_map(|release| {
        let find = |(name, bytes): &(&str, &[u8])| {
            let path = installed.iter().find(|path| path.ends_with(name))?;
            holds(path, bytes).then(|| path.to_path_buf())
        };
        release.iter().map(find).collect()
    })
}

/// Whether a file is one of this release's SDKs.
pub(crate) fn is_released(path: &Path) -> bool {
    PYTHON.iter().chain(JAVASCRIPT).any(|(name, bytes)| path.ends_with(name) && holds(path, bytes))
}

fn holds(path: &Path, bytes: &[u8]) -> bool {
    path.metadata().is_ok_and(|stat| stat.len() == bytes.len() as u64)
        && std::fs::read(path).is_ok_and(|found| found == bytes)
}
