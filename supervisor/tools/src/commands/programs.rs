//! Which program a command's name means: one of the host's, or one that the project has installed for itself.

use std::path::{Path, PathBuf};

use touba_base::paths::parent;
use touba_resolve::{HostReader, has_an_interpreter, is_installed_outside};

use crate::settings::ToolSettings;

const VIRTUAL_ENVIRONMENTS: [&str; 2] = [".venv/bin", "venv/bin"];
const NODE_PROGRAMS: &str = "node_modules/.bin";
/// Among the default commands, these mean the project's own, although the host has them too.
const PYTHONS: [&str; 2] = ["python3", "python"];
/// How many of the project's programs are named to a model.
const MAX_NAMED: usize = 30;

/// The programs of one workspace, as they are now.
pub(crate) struct WorkspacePrograms<'a> {
    settings: &'a ToolSettings,
    /// The full paths of the directories in which the project has programs.
    directories: Vec<PathBuf>,
}

impl<'a> WorkspacePrograms<'a> {
    pub fn find(settings: &'a ToolSettings) -> Self {
        let present = |name: &&str| Some(settings.root.join(name)).filter(|path| is_real_directory(path));
        let mut directories = Vec::new();
        // The packages that the user has named are those of the host's Python.
        if settings.policy.sandbox.packages.is_empty() {
            let mut environments = VIRTUAL_ENVIRONMENTS.iter().filter_map(present);
            directories.extend(environments.find(|bin| has_an_interpreter(&HostReader::default(), parent(bin))));
        }
        directories.extend(present(&NODE_PROGRAMS));
        Self { settings, directories }
    }

    /// Whether a model may ask for a command. Unless the user has listed the commands, the project's own are allowed:
    /// the usual ones, such as Python, could start them anyway.
    pub fn allows(&self, command: &str) -> bool {
        self.is_listed(command) || self.settings.has_default_commands && self.named(command).is_some()
    }

    /// Gives the project's own program, if that is what a command or a gate means.
    pub fn of_the_project(&self, command: &str, is_a_gate: bool) -> Option<PathBuf> {
        if is_a_gate && command.contains('/') {
            return None;
        }
        let program = self.named(command)?;
        // What the user or Touba has chosen by name must not become something that the model has written.
        let is_the_projects_python = self.settings.has_default_commands && PYTHONS.contains(&command);
        let is_chosen = (is_a_gate || self.is_listed(command)) && !is_the_projects_python;
        if is_chosen && self.is_on_the_host(command) { None } else { Some(program) }
    }

    /// Gives the directories that go first on a command's `PATH`. If the user has listed the commands, nothing that the
    /// model has written may come before those, unless the command is such a program itself.
    pub fn for_the_path(self, runs_the_projects_own: bool) -> Vec<PathBuf> {
        if self.settings.has_default_commands || runs_the_projects_own { self.directories } else { Vec::new() }
    }

    /// Names the commands that are allowed and installed, for a model.
    pub fn describe(&self) -> String {
        let is_installed = |command: &&String| self.is_on_the_host(command) || self.named(command).is_some();
        let mut names: Vec<_> = self.settings.commands.iter().filter(is_installed).cloned().collect();
        if self.settings.has_default_commands {
            for directory in &self.directories {
                let place = directory.strip_prefix(&self.settings.root).unwrap_or(directory).display();
                names.push(format!("any program in {place} ({})", self.names_in(directory).join(" ")));
            }
        }
        if names.is_empty() { "none".into() } else { names.join(", ") }
    }

    fn is_listed(&self, command: &str) -> bool {
        self.settings.commands.iter().any(|listed| listed == command)
    }

    fn is_on_the_host(&self, command: &str) -> bool {
        is_installed_outside(command.as_ref(), &self.settings.root)
    }

    /// Finds a program by its name, or by its path from the workspace.
    fn named(&self, command: &str) -> Option<PathBuf> {
        let name = Path::new(command).file_name()?;
        let is_meant = |program: &PathBuf| name == command || *program == self.settings.root.join(command);
        let mut programs = self.directories.iter().map(|directory| directory.join(name));
        programs.find(|program| is_meant(program) && program.symlink_metadata().is_ok_and(|stat| !stat.is_dir()))
    }

    /// A cloned repository chose these names, so only those that are plain words get to a model.
    fn names_in(&self, directory: &Path) -> Vec<String> {
        let is_plain = |name: &str| {
            name.len() <= 24 && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
        };
        let entries = directory.read_dir().into_iter().flatten().flatten();
        let mut names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        names.retain(|name| is_plain(name) && !self.is_listed(name) && !name.to_lowercase().contains("activate"));
        names.sort();
        if names.len() > MAX_NAMED {
            names.truncate(MAX_NAMED);
            names.push("…".into());
        }
        names
    }
}

/// Through a link, a model could have any directory of the host's listed.
fn is_real_directory(path: &Path) -> bool {
    path.canonicalize().is_ok_and(|real| real == path && real.is_dir())
}
