//! Finds the `.env` files of a project, in which people keep their keys.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access};
use touba_base::paths::{is_own, real_so_far};
use touba_policies::Sandbox;

use crate::git_index::{Index, Tracking};
use crate::host::glob::Glob;
use crate::host::reader::HostReader;

/// A file with one of these in its name shows which variables to set, and is committed without their values.
const TEMPLATES: [&str; 6] = ["example", "sample", "template", "dist", "defaults", "schema"];
/// These directories hold nothing that the user wrote, and much else.
const PASSED_OVER: [&str; 3] = [".git", "node_modules", "site-packages"];

/// What is to be hidden in a project.
#[derive(Default)]
pub(super) struct EnvFiles {
    pub paths: Vec<PathBuf>,
    pub warnings: Vec<String>,
}

/// Finds each file named `.env` or `.env.*`, at any depth. A directory of that name is a virtual environment.
///
/// A file that the user has named for reading is left out, since that says that it holds no secret.
pub(super) fn find(reader: &HostReader, project: &Path, sandbox: &Sandbox) -> EnvFiles {
    let granted: Vec<_> = sandbox.read_paths.iter().map(|path| real_so_far(path)).collect();
    let mut found = EnvFiles::default();
    let mut unvisited = vec![project.to_owned()];
    while let Some(directory) = unvisited.pop() {
        // An agent can shut a directory in one run, and open it again in the next.
        let is_own_and_shut = is_own(&directory) && access(&directory, AccessFlags::X_OK).is_err();
        let (Ok(entries), false) = (reader.list(&directory), is_own_and_shut) else {
            found
                .warnings
                .push(format!("{} cannot be searched for .env files, and so is hidden.", directory.display()));
            found.paths.push(directory);
            continue;
        };
        for entry in entries {
            let (name, path) = (entry.file_name(), entry.path());
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                if !PASSED_OVER.iter().any(|passed| name == *passed) {
                    unvisited.push(path);
                }
            } else if is_env_name(&name) && !granted.contains(&real_so_far(&path)) {
                found.add(path, |real| real.starts_with(project) || may_show(sandbox, real));
            }
        }
    }
    found.paths.sort();
    found.paths.dedup();
    found.warnings.extend(warn_of_tracked(reader, project, &found.paths));
    found
}

impl EnvFiles {
    fn add(&mut self, path: PathBuf, is_shown: impl Fn(&Path) -> bool) {
        if !path.is_symlink() {
            return self.paths.push(path);
        }
        let Ok(real) = path.canonicalize() else { return };
        let name = real.file_name().unwrap_or_default();
        // A link that leads out of every grant leads nowhere inside the sandbox.
        if !is_shown(&real) || real.is_dir() || is_a_template(name) {
            return;
        }
        if !is_env_name(name) {
            let (link, real) = (path.display(), real.display());
            self.warnings.push(format!("{real} is hidden only while the link {link} is there. Add --deny for it."));
        }
        self.paths.push(real);
    }
}

/// A glob of code counts as the directory before its first wildcard.
fn may_show(sandbox: &Sandbox, file: &Path) -> bool {
    let mut shown = sandbox.read_paths.iter().chain(&sandbox.code_paths).chain(&sandbox.state_dir);
    shown.any(|path| {
        let glob = Glob::parse(path).ok().flatten();
        file.starts_with(real_so_far(glob.as_ref().map_or(path, |glob| &glob.base)))
    })
}

fn is_env_name(name: &OsStr) -> bool {
    starts_with_env(name) && !is_a_template(name)
}

fn is_a_template(name: &OsStr) -> bool {
    starts_with_env(name) && name.to_string_lossy().to_lowercase().split('.').any(|word| TEMPLATES.contains(&word))
}

fn starts_with_env(name: &OsStr) -> bool {
    let lower = name.to_string_lossy().to_lowercase();
    lower == ".env" || lower.starts_with(".env.")
}

/// Gives a warning for each hidden file that git's index seems to list, since git will stumble over it.
///
/// Such a file is hidden all the same: an agent can put any name into the index.
fn warn_of_tracked(reader: &HostReader, project: &Path, hidden: &[PathBuf]) -> Vec<String> {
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
        folder.link("p/c/.env", "../.env.example");
        folder.link("p/d/.env", folder.write("p/vars.dist", ""));
        folder.link("p/e/.env", folder.write("p/public", ""));
        folder.link("p/f/.env", folder.write("shared/keys", ""));
        let mut sandbox = Sandbox::default();
        sandbox.read_paths = folder.paths(&["p/public", "p/../shared"]);
        let found = find(&HostReader::default(), &folder.path("p"), &sandbox);
        let hidden = folder.paths(&[&secret[..], &["p/vars.dist", "shared/keys"]].concat());
        assert_eq!((found.paths, found.warnings.len()), (hidden, 2));
    }
}
