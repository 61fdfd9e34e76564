//! Finds the `.env` files of a project, in which people keep their keys.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use touba_base::Result;

use crate::git_index::{Index, Tracking};
use crate::host::reader::HostReader;

/// A file with one of these in its name shows which variables to set, and is committed without their values.
const TEMPLATES: [&str; 6] = ["example", "sample", "template", "dist", "defaults", "schema"];
/// These directories hold nothing that the user wrote, and much else.
const PASSED_OVER: [&str; 3] = [".git", "node_modules", "site-packages"];

/// Gives each file named `.env` or `.env.*`, at any depth. A directory of that name is a virtual environment.
pub(super) fn find(reader: &HostReader, project: &Path) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    let mut unvisited = vec![project.to_owned()];
    while let Some(directory) = unvisited.pop() {
        for entry in reader.list(&directory)? {
            let (name, path) = (entry.file_name(), entry.path());
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                if !PASSED_OVER.iter().any(|passed| name == *passed) {
                    unvisited.push(path);
                }
            } else if is_env_name(&name) && !path.is_dir() {
                // A link that leads out of the project leads nowhere inside the sandbox.
                let leads_outside = path.canonicalize().is_ok_and(|real| !real.starts_with(project));
                if !leads_outside {
                    found.push(path);
                }
            }
        }
    }
    found.sort();
    Ok(found)
}

fn is_env_name(name: &OsStr) -> bool {
    let name = name.to_string_lossy().to_lowercase();
    match name.strip_prefix(".env.") {
        Some(rest) => !rest.split('.').any(|word| TEMPLATES.contains(&word)),
        None => name == ".env",
    }
}

/// Gives a warning for each hidden file that git's index seems to list, since git will stumble over it.
///
/// Such a file is hidden all the same: an agent can put any name into the index.
pub(super) fn warn_of_tracked(reader: &HostReader, project: &Path, hidden: &[PathBuf]) -> Vec<String> {
    let index = Index::read(reader, &project.join(".git"));
    let mut warnings = Vec::new();
    for name in hidden.iter().filter_map(|file| file.strip_prefix(project).ok()) {
        if index.tracking(name) == Some(Tracking::Compared) {
            let name = name.display();
            warnings.push(format!(
                "{name} is hidden although git tracks it, so `git diff` and `git add -A` will fail. Run `git \
                 update-index --assume-unchanged` on it or, if it holds no secret, add --read {name}."
            ));
        }
    }
    warnings
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Folder;

    #[test]
    fn files_with_keys_are_found_and_templates_and_environments_are_not() {
        let folder = Folder::new();
        let secret = ["p/.env", "p/.env.local", "p/app/.ENV.production.local"];
        let others =
            ["p/.env.example", "p/.env.local.sample", "p/.envoy", "p/a/.env/pyvenv.cfg", "p/node_modules/.env"];
        for name in secret.iter().chain(&others) {
            folder.write(name, "");
        }
        folder.link("p/b/.env", folder.write("elsewhere", ""));
        assert_eq!(find(&HostReader::default(), &folder.path("p")).unwrap(), folder.paths(&secret));
    }
}
