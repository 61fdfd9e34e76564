//! The result of a resolution.

mod bytecode;
mod locked;
pub mod tree;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use touba_base::{Redactor, Result};
use touba_frames::StartingFile;
use touba_policies::{Bounds, Coverage, Policy, Rights};

pub use self::bytecode::Compilation;
use self::tree::{FileTree, Node, Restriction, Shown};
use crate::python::Python;
use crate::request::Role;
use crate::secrets::SecretSource;

/// The SHA-256 that each locked file must have.
pub type Pins = Arc<HashMap<PathBuf, [u8; 32]>>;

/// All that one handler gets on this host. A mechanism enforces it exactly, or refuses it.
#[derive(Clone, Debug)]
pub struct View {
    /// The policy, checked and with its paths made absolute.
    pub policy: Policy,
    pub secrets: SecretSource,
    pub bounds: Bounds,
    pub role: Role,

    /// Every path that exists for the handler, apart from `/proc`, `/dev` and the scratch space.
    pub tree: FileTree,
    /// The real paths of the policy's `write_paths`.
    pub write_grants: Vec<PathBuf>,
    /// Whether what the handler builds may be run: files in its scratch space, or in a grant to read and write.
    pub runs_what_it_builds: bool,
    /// A tree whose programs may be run, although the handler need not have built them.
    pub runnable_tree: Option<PathBuf>,
    /// The names of the presets that have been applied, whether they were asked for or implied.
    pub presets: HashSet<String>,
    /// Whether the handler may open terminals of its own.
    pub has_terminals: bool,
    /// The guarded `config` of each repository in which git may still change the settings of branches.
    pub git_configs: Vec<PathBuf>,
    /// Directories that must be listable even near a write-only grant, because Python imports by listing them.
    pub listed_directories: Vec<PathBuf>,
    /// Whether it reaches hosts through the proxy. One that is observed or asked about does so without any.
    pub has_proxy: bool,
    pub pins: Pins,
    /// The file in Touba's cache that has the compiled code of its locked Python.
    pub bytecode: Option<PathBuf>,

    /// What to execute. There is none if a policy is looked at by itself.
    pub program: Option<PathBuf>,
    pub arguments: Vec<OsString>,
    /// Whether the program is a runner that calls a function.
    pub is_function: bool,
    /// The real path of the function's file, or of the script.
    pub entry: Option<PathBuf>,
    /// The name of that file or else of the program, without its extension.
    pub name: String,
    /// The handler's working directory.
    pub directory: PathBuf,
    /// The caller's working directory.
    pub base: PathBuf,
    /// The handler's variables. A mechanism adds `HOME` and `TMPDIR`, unless they are here.
    pub environment: BTreeMap<String, OsString>,
    /// The handler's home if that is to last. Otherwise its home is in the scratch space.
    pub state_directory: Option<PathBuf>,
    /// Links that offer a host's cached dependencies, each as a path beneath the handler's home and a target.
    pub home_links: Vec<(PathBuf, PathBuf)>,
    /// What a lasting sandbox starts with. For any other it is empty.
    pub lasting: Lasting,

    /// What a reviewer should know and might not expect.
    pub notes: Vec<String>,
    /// The notes that point to a mistake, and that whoever runs the call should see. `notes` has them too.
    pub warnings: Vec<String>,

    /// The handler's Python or, for a shell, one that it may run.
    pub(crate) python: Option<Python>,
    /// The real path of the interpreter, if the program is Python or a script for it.
    pub(crate) own_python: Option<PathBuf>,
    /// Whether the program is Python or Node, or a script for either.
    pub(crate) is_interpreted: bool,
}

/// What a lasting sandbox starts with.
#[derive(Clone, Debug, Default)]
pub struct Lasting {
    /// Paths that each lead to a directory in the scratch space. No two have the same last name.
    pub scratch_directories: Vec<PathBuf>,
    /// What its agent is to make there.
    pub files: Vec<StartingFile>,
    /// The command that starts its interpreter, if it has a Python.
    pub interpreter: Option<Vec<String>>,
}

impl View {
    /// The host's files and trees that the handler gets.
    pub fn shown(&self) -> impl Iterator<Item = Shown<'_>> {
        self.tree.iter().filter_map(|(path, entry)| Some(Shown { path, rights: entry.rights, origin: entry.origin? }))
    }

    /// The user's own code, which is all that a failure's position may point into.
    pub fn inventory(&self) -> impl Iterator<Item = &Path> {
        self.tree.code()
    }

    /// Paths that stay read-only inside a write grant.
    pub fn protected(&self) -> impl Iterator<Item = &Path> {
        self.tree.restricted(Restriction::Closed).chain(self.tree.restricted(Restriction::ReadOnly))
    }

    /// Whether a real path is, or lies in, one of those. What is pinned or granted by name in a closed directory is not.
    pub fn is_protected(&self, path: &Path) -> bool {
        let mut is_left_open = false;
        for entry in path.ancestors().filter_map(|above| self.tree.get(above)) {
            match entry.restriction {
                Restriction::ReadOnly => return true,
                Restriction::Closed if !is_left_open => return true,
                restriction => {
                    is_left_open |= restriction == Restriction::Pinned || entry.rights.contains(Rights::WRITE)
                }
            }
        }
        false
    }

    /// Paths that are hidden inside a tree that is shown.
    pub fn hidden(&self) -> impl Iterator<Item = &Path> {
        self.tree.restricted(Restriction::Denied)
    }

    /// Whether the handler could list and read what lies at this real path.
    pub fn may_read(&self, path: &Path) -> bool {
        self.tree.rights_at(path).contains(Rights::READ)
    }

    /// Whether the handler could change or make a file at this real path.
    pub fn may_write(&self, path: &Path) -> bool {
        let is_hidden = |above| self.tree.get(above).is_some_and(|entry| entry.restriction == Restriction::Denied);
        self.tree.is_writable(path) && !path.ancestors().skip(1).any(is_hidden)
    }

    /// The content of a file that Touba provides, such as a runner.
    pub fn provided(&self, path: &Path) -> Option<&[u8]> {
        match &self.tree.get(path)?.node {
            Node::Text(text) => Some(text),
            _ => None,
        }
    }

    /// The JSON of a binding's `configuration`.
    pub fn configuration(&self) -> Option<&str> {
        str::from_utf8(self.provided(&crate::runners::configuration_file(&self.tree))?).ok()
    }

    /// The name and the content of each file that Touba provides in the same directory as this one.
    pub fn provided_beside<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = (&'a std::ffi::OsStr, &'a [u8])> {
        let neighbours = self.tree.iter().map(|(other, _)| other).filter(move |other| other.parent() == path.parent());
        neighbours.filter_map(|other| other.file_name().zip(self.provided(other)))
    }

    /// What the policy covers on this host, with all that its presets and programs bring.
    pub fn coverage(&self) -> Coverage {
        let mut coverage = Coverage::without_paths(&self.policy);
        for Shown { path, rights, .. } in self.shown() {
            coverage.allow_path(path, rights);
        }
        for tree in self.executable_trees() {
            coverage.allow_path(tree, Rights::EXECUTE);
        }
        for path in self.hidden() {
            coverage.hide_path(path);
        }
        coverage
    }

    /// The granted trees in which any file may be executed.
    pub fn executable_trees(&self) -> Vec<&Path> {
        let mut trees = Vec::from_iter(self.runnable_tree.as_deref());
        if self.runs_what_it_builds {
            for (path, entry) in self.tree.iter() {
                if entry.is_readable_tree() && entry.rights.contains(Rights::WRITE) {
                    trees.push(path);
                }
            }
        }
        trees
    }

    /// Gives a redactor of the handler's secrets, and refuses one that has no value.
    pub fn redactor(&self) -> Result<Redactor> {
        let secrets = self.secrets.read(&self.policy.secrets)?;
        let (mut held, mut unseen) = (Vec::new(), Vec::new());
        for (name, value) in &secrets {
            if self.policy.sandbox.secret_hosts.contains_key(name) {
                unseen.push(value.as_encoded_bytes());
            } else {
                held.push(value.as_encoded_bytes());
            }
        }
        Ok(Redactor::with_unseen(&held, &unseen))
    }

    /// Each top-level module that is installed for the handler's Python, with its distribution and its path.
    pub fn installed_modules(&self) -> HashMap<String, (String, PathBuf)> {
        self.python.as_ref().map(Python::top_level_modules).unwrap_or_default()
    }

    /// Whether a function's interpreter can start, and run Touba's runner, without loading any code that this project
    /// or a handler could have chosen.
    pub fn starts_without_its_code(&self, project: &Path) -> bool {
        let sandbox = &self.policy.sandbox;
        // A variable can name code to load, and `site` runs what packages ask it to.
        let skips_site = self.own_python.is_none() || self.arguments.get(1).is_some_and(|option| option == "-S");
        let has_variables = !sandbox.env.is_empty() || !self.policy.secrets.is_empty();
        let is_plain = !has_variables && sandbox.presets.is_empty() && !sandbox.dev && skips_site;
        let strips_types = self.arguments.get(1).is_some_and(|word| word == crate::runners::STRIP_TYPES_COMMAND);
        let program = self.program.as_ref().and_then(|program| program.canonicalize().ok());
        self.is_function && is_plain && !strips_types && program.is_some_and(|real| self.is_foreign(&real, project))
    }

    /// Whether neither the project nor a handler could have written an interpreter, by its real path, or its library.
    fn is_foreign(&self, interpreter: &Path, project: &Path) -> bool {
        let library = self.python.as_ref().map(|python| python.standard_library.as_path());
        [interpreter].into_iter().chain(library).all(|real| !real.starts_with(project) && !self.may_write(real))
    }

    /// The same view with nothing to run, for trying whether a sandbox can be made of it.
    pub fn without_program(&self) -> Self {
        let bounds = Bounds { timeout: Bounds::DEFAULT_TIMEOUT, ..self.bounds };
        Self { program: None, is_function: false, bounds, ..self.clone() }
    }
}
