//! The settings that git gets inside, so that it acts as it does outside or the difference is named.
//!
//! The caller's own files are never shown, because they name credentials and programs to run. `callers` reads them,
//! `passed` chooses what is written into a file of Touba's, and `ignored` lists what git must leave alone.

mod callers;
mod ignored;
mod passed;

use std::path::{Path, PathBuf};

use touba_base::Result;
use touba_base::paths::parent;
use touba_policies::Rights;

use self::callers::CallersSettings;
pub use self::ignored::is_placeholder;
use crate::Denials;
use crate::host::reader::HostReader;
use crate::show::Findings;
use crate::view::tree::{FileTree, Restriction};

/// The repository that the caller stands in.
struct Repository {
    top: PathBuf,
    /// The real path of its git directory. In a linked worktree, that is the worktree's own.
    directory: PathBuf,
}

impl Repository {
    fn around(reader: &HostReader, base: &Path) -> Option<Self> {
        let top = base.ancestors().find(|above| reader.stat(&above.join(".git")).is_ok())?;
        let pointer = reader.follow(&top.join(".git")).ok()?;
        let mut directory = pointer.real;
        if pointer.metadata.is_file() {
            directory =
                top.join(reader.read_text(&directory)?.strip_prefix("gitdir: ")?.trim_end()).canonicalize().ok()?;
        }
        Some(Self { top: top.into(), directory })
    }
}

/// `base` is the caller's working directory. Gives a warning for each way in which git will act otherwise than outside.
pub(crate) fn show(reader: &HostReader, found: &mut Findings, base: &Path) -> Vec<String> {
    let repository = Repository::around(reader, base);
    let callers = CallersSettings::read(reader, &found.tree, repository.as_ref());
    let mut warnings = callers.warnings(reader, &found.tree, repository.as_ref());

    let mut patterns = callers.ignored.clone() + "\n";
    patterns += &ignored::patterns(&found.tree, base);
    if let Some(repository) = &repository {
        for name in ignored::guarded_and_untracked(&found.tree, repository, &patterns) {
            patterns += &ignored::pattern_for(&name);
            warnings.push(format!(
                "git ignores the untracked file {name} in the sandbox, since it is read-only and `git stash -u` would \
                 stop at it. Commit it, or ignore it yourself."
            ));
        }
    }

    let [config, ignore, attributes] =
        ["gitconfig", "gitignore", "gitattributes"].map(|name| found.tree.own_directory().join(name));
    let mut text = passed::text(&callers.settings);
    text += &format!("[core]\n\texcludesFile = {}\n", ignore.display());
    found.tree.add_text(&ignore, patterns);
    if !callers.attributes.is_empty() {
        text += &format!("\tattributesFile = {}\n", attributes.display());
        found.tree.add_text(&attributes, callers.attributes.clone());
    }
    found.tree.add_text(&config, text);
    found.set_variable("GIT_CONFIG_SYSTEM", config);
    found.notes.extend(passed::note_on_the_rest(&callers.settings));
    warnings
}

/// Gives the `config` of each repository that is read-only because of its guard alone.
pub(crate) fn guarded_configs(tree: &FileTree, protect_paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    // A guarded script could be named `config` too.
    let is_a_repository = |directory: &Path| {
        directory.as_os_str().as_encoded_bytes().ends_with(b".git")
            || directory.ancestors().skip(1).any(|above| above.ends_with(".git/modules"))
    };
    let mut configs = Vec::new();
    for path in tree.restricted(Restriction::ReadOnly).filter(|path| path.ends_with("config")) {
        if is_a_repository(parent(path)) && tree.rights_at(parent(path)).contains(Rights::READ | Rights::WRITE) {
            configs.push(path.to_owned());
        }
    }
    if !configs.is_empty() {
        let protected = Denials::of_writing(protect_paths.into())?;
        let protected = protected.now();
        configs.retain(|path| !protected.covers(path));
    }
    Ok(configs)
}
