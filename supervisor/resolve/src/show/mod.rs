//! The stages that show things. Each adds to the [`Findings`], and none takes anything away.
//!
//! | Stage | Needs | Shows |
//! | --- | --- | --- |
//! | [`grants`] | the policy | data, the state directory and sockets |
//! | [`code`] | the grants | the user's own files, one by one |
//! | [`libraries`] | the grants | the system's libraries, and those that a program names |
//! | [`programs`] | [`search_path`], libraries | a program, its interpreter and its standard library |
//! | [`presets`] | programs | a named set of programs and files |
//! | [`command`] | code, programs, presets | what is to run, and the runner that calls a function |
//! | [`lasting`] | programs, presets | a lasting sandbox's shell, its Python and its interpreter |
//! | [`packages`] | code, libraries, the command | installed Python and npm packages |
//! | [`proxy`], [`observation`] | the policy | Touba's own files for the proxy and for `--explain` |
//!
//! Whatever a stage reads may have been written by a handler. So a path that a file points to is shown only if it lies
//! in that file's own installation, among the system's software or in a grant.

pub mod code;
pub mod command;
pub mod grants;
pub mod lasting;
pub mod libraries;
pub mod links;
mod module_type;
pub mod observation;
pub mod packages;
pub mod preset_files;
pub mod presets;
pub mod programs;
pub(crate) mod project;
pub mod proxy;
mod script_argument;
pub mod search_path;
pub(crate) mod shims;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::view::tree::FileTree;

/// What the stages have found so far. Only [`grants::show`] makes one, so every stage knows what a handler can write.
pub(crate) struct Findings {
    pub tree: FileTree,
    /// The trees that a grant or a preset shows with all that they hold, third-party packages included.
    pub whole_trees: Vec<PathBuf>,
    /// The variables that presets and runtimes need.
    pub variables: BTreeMap<String, OsString>,
    /// What a reviewer should know and might not expect.
    pub notes: Vec<String>,
}

impl Findings {
    pub fn is_in_a_whole_tree(&self, path: &Path) -> bool {
        self.whole_trees.iter().any(|tree| path.starts_with(tree))
    }

    pub fn set_variable(&mut self, name: &str, value: impl Into<OsString>) {
        self.variables.insert(name.into(), value.into());
    }
}
