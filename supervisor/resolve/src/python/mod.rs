//! A Python installation, and the records that say which distributions are installed for it.

pub mod distributions;
pub mod marker;

use std::collections::HashMap;
use std::path::PathBuf;

use self::distributions::Distribution;
use crate::host::reader::HostReader;

/// What resolution has found out about one interpreter.
#[derive(Clone, Debug)]
pub(crate) struct Python {
    /// Its major and minor version.
    pub version: (u32, u32),
    /// The installation that holds the standard library.
    pub prefix: PathBuf,
    /// The real path of the standard library, whose name is one such as `python3.12`.
    pub standard_library: PathBuf,
    /// Where the interpreter tells the loader to look for the libraries of its modules.
    pub library_path: Vec<PathBuf>,
    /// Where third-party packages are installed, in the order of `sys.path`. None of it is shown by default.
    pub site_directories: Vec<PathBuf>,
}

impl Python {
    /// Each top-level module that is installed, with its distribution and its path.
    pub fn top_level_modules(&self) -> HashMap<String, (String, PathBuf)> {
        let reader = HostReader::default();
        let mut modules = HashMap::new();
        for (name, distribution) in Distribution::all_in(&reader, &self.site_directories) {
            for top in distribution.top_level_names(&reader) {
                if !top.contains('.') || top.ends_with(".py") || top.ends_with(".so") {
                    let module = top.split('.').next().unwrap_or(&top).to_owned();
                    modules.entry(module).or_insert_with(|| (name.clone(), distribution.site().join(&top)));
                }
            }
        }
        modules
    }
}

/// Whether a file is named `python`, `python3`, `python3.13t` or the like.
pub(crate) fn is_interpreter_name(name: &str) -> bool {
    let version = name.strip_prefix("python").map(|rest| rest.trim_end_matches(['d', 'm', 't']));
    version.is_some_and(|version| version.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.'))
}
