//! Finds what a program needs in order to start, by reading files. Nothing is ever run to find out.
//!
//! All that is read here may have been written by a handler. So a path that it points to is shown only if it lies
//! beneath the program's own installation or a system prefix.

mod elf;
mod libraries;
mod managers;
mod memo;
mod node;
mod python;

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use touba_base::files::open_regular;
use touba_base::paths::{is_bare_name, parent};
use touba_base::{Refusal, RefusalCode, text};

use crate::Result;
use crate::grants::{invalid, planted};
use crate::paths::{Link, Route, Walker, installation, is_part_of, is_system};
use crate::view::{Guard, Node, Origin, READ, RUN, View};

pub(crate) use python::Python;

/// The kernel's own limit on scripts whose interpreter is a script.
const MAX_SCRIPT_DEPTH: usize = 4;

pub(crate) const SYSTEM_PATH: [&str; 3] = ["/usr/local/bin", "/usr/bin", "/bin"];

/// Builds the view of one call.
#[derive(Default)]
pub(crate) struct Finder {
    pub view: View,
    pub walker: Walker,
    /// The caller's working directory.
    pub base: PathBuf,
    open_cache: Option<fn() -> Option<PathBuf>>,
    /// The caller's `PATH`.
    search_path: Vec<PathBuf>,
    /// What a model writes. Empty unless the command is an agent's.
    pub agents_trees: Vec<PathBuf>,
    /// Directories for the handler's `PATH`, ahead of the system's.
    pub path: Vec<PathBuf>,
    /// Variables that presets and runtimes need.
    pub environment: BTreeMap<String, std::ffi::OsString>,
    /// Links to make beneath the handler's `HOME`.
    pub home_links: Vec<Link>,
    pub notes: Vec<String>,
    pub warnings: Vec<String>,
    /// The real paths that the policy names as code: files, directories, and where globs begin.
    pub code_roots: Vec<PathBuf>,
    pub write_only: Vec<PathBuf>,
    /// Code and package files so far.
    pub files: usize,
    /// Presets and baselines that have been applied.
    pub applied: HashSet<String>,
    /// A toolchain may run what it builds.
    pub builds: bool,
    pub has_git: bool,
    /// Trees that a preset shows with all that they hold.
    pub whole_trees: Vec<PathBuf>,
    /// Trees that are shown for a runtime's sake, and the directories of third-party packages inside them.
    runtime_trees: Vec<PathBuf>,
    package_directories: Vec<PathBuf>,
    libraries: libraries::Libraries,
    programs: BTreeMap<PathBuf, Program>,
}

#[derive(Clone, Debug)]
pub(crate) struct Program {
    /// What to execute. Links are kept, since programs such as a venv's Python act on the name they are run by.
    pub path: PathBuf,
    pub real: PathBuf,
    pub runtime: Runtime,
    /// For a script, the real path of what finally runs it.
    pub interpreter: Option<PathBuf>,
}

/// The language that a program runs or, for a script, is written in.
#[derive(Clone, Debug)]
pub(crate) enum Runtime {
    Other,
    Python(Python),
    Node,
}

impl Finder {
    pub fn new(base: &Path, open_cache: fn() -> Option<PathBuf>) -> Self {
        let path = std::env::var_os("PATH").unwrap_or_else(|| SYSTEM_PATH.join(":").into());
        // A relative entry would find programs in whatever project is the working directory.
        let search_path = std::env::split_paths(&path).filter(|directory| directory.is_absolute()).collect();
        Self { base: base.to_owned(), search_path, open_cache: Some(open_cache), ..Self::default() }
    }

    /// Finds a program as a shell would, but sees through version managers.
    pub fn locate(&mut self, program: &Path) -> Result<Option<PathBuf>> {
        if !is_bare_name(program) {
            let path = self.base.join(program);
            return match managers::see_through(&path, &self.base)? {
                managers::Shim::Not => Ok(Some(path)),
                managers::Shim::To(real) => Ok(Some(real)),
                managers::Shim::Passes => self.locate(Path::new(path.file_name().unwrap_or_default())),
            };
        }
        for index in 0..self.search_path.len() {
            let candidate = self.search_path[index].join(program);
            if self.is_executable(&candidate) && !self.is_agents(&candidate) {
                match managers::see_through(&candidate, &self.base)? {
                    managers::Shim::Not => return Ok(Some(candidate)),
                    managers::Shim::To(real) if !self.is_agents(&real) => return Ok(Some(real)),
                    managers::Shim::To(_) | managers::Shim::Passes => {}
                }
            }
        }
        Ok(None)
    }

    /// Whether a model could have chosen what a path leads to.
    fn is_agents(&mut self, path: &Path) -> bool {
        let is_inside = |path: &Path| self.agents_trees.iter().any(|tree| path.starts_with(tree));
        let route = self.walker.follow(path);
        route.is_ok_and(|route| is_inside(&route.real) || route.links.iter().any(|link| is_inside(&link.path)))
    }

    pub fn prefer_directory(&mut self, directory: &Path) {
        self.search_path.insert(0, directory.to_owned());
    }

    /// A Python among the programs that may be run.
    pub fn any_python(&self) -> Option<Python> {
        self.programs.values().find_map(|program| match &program.runtime {
            Runtime::Python(python) => Some(python.clone()),
            _ => None,
        })
    }

    pub fn is_executable(&mut self, path: &Path) -> bool {
        self.walker.follow(path).is_ok_and(|route| is_program(&route))
    }

    /// Finds and shows a program that must exist.
    pub fn require_program(&mut self, program: &Path) -> Result<Program> {
        let path = self.locate(program)?.ok_or_else(|| missing(program, "is not on PATH"))?;
        let found = self.show_program(&path)?;
        if is_bare_name(program) || matches!(found.runtime, Runtime::Python(_) | Runtime::Node) {
            self.put_on_path(&found.path);
        }
        Ok(found)
    }

    /// Makes the handler find this program by its name.
    pub fn put_on_path(&mut self, program: &Path) {
        let directory = parent(program);
        if !self.path.iter().any(|known| known == directory) && !SYSTEM_PATH.map(Path::new).contains(&directory) {
            self.path.push(directory.to_owned());
        }
    }

    /// Lets a program run, and shows its loader, libraries and runtime.
    pub fn show_program(&mut self, path: &Path) -> Result<Program> {
        self.show_program_at(path, 0)
    }

    fn show_program_at(&mut self, path: &Path, depth: usize) -> Result<Program> {
        if let Some(known) = self.programs.get(path) {
            return Ok(known.clone());
        }
        let route = self.walker.follow(path).map_err(|error| match error.kind() {
            std::io::ErrorKind::NotFound => missing(path, "does not exist"),
            _ => unrunnable(path, &text::cause(&error), "Check the path, and your own access to it."),
        })?;
        if !is_program(&route) || crate::scratch::is_reserved(&route.real) {
            return Err(unrunnable(
                path,
                "it is not an executable file",
                "Run chmod +x on it, or name its interpreter.",
            ));
        }
        self.check_links("program", path, &route)?;
        let mut head = Vec::with_capacity(256);
        let file = open_regular(&route.real).and_then(|file| (&file).take(256).read_to_end(&mut head).map(|_| file));
        let file = file.map_err(|error| unrunnable(path, &text::cause(&error), "Touba must be able to read it."))?;

        let mut program =
            Program { path: path.into(), real: route.real.clone(), runtime: Runtime::Other, interpreter: None };
        if let Some(line) = head.strip_prefix(b"#!") {
            self.view.show(&route, RUN, Origin::Runtime);
            let interpreter = self.show_interpreter(&route.real, line, depth)?;
            program.runtime = interpreter.runtime;
            program.interpreter = interpreter.interpreter.or(Some(interpreter.real));
        } else {
            let hint = "Give it a #! line, or name its interpreter.";
            let binary = elf::read(file)
                .ok_or_else(|| unrunnable(path, "it is no script and no program for this machine", hint))?;
            self.view.show(&route, RUN, Origin::Runtime);
            self.show_loader_and_libraries(&route.real, &binary)?;
            program.runtime = self.show_runtime(path, &route.real, &binary)?;
        }
        self.programs.insert(path.into(), program.clone());
        Ok(program)
    }

    /// Refuses a link that a handler could have planted to fetch a private script or program from afar.
    pub fn check_links(&self, role: &str, path: &Path, route: &Route) -> Result<()> {
        let is_users_choice = self.is_on_path(path) && !route.links.iter().any(|link| self.is_writable(&link.path));
        let is_far = |link: &&Link| !link.is_trusted() && !self.is_near(installation(&link.path), &route.real);
        match route.links.iter().filter(|_| !is_users_choice).find(is_far) {
            None => Ok(()),
            Some(link) => Err(planted(role, path, link, route)),
        }
    }

    fn is_on_path(&self, program: &Path) -> bool {
        self.search_path.iter().any(|directory| directory == parent(program))
    }

    /// Whether a file of an installation may lead to this one. A venv leads to an interpreter anywhere.
    fn is_near(&self, installation: &Path, real: &Path) -> bool {
        let name = real.file_name().and_then(OsStr::to_str).unwrap_or_default();
        let is_interpreter = || {
            (python::is_interpreter_name(name) || name == "node")
                && open_regular(real).ok().and_then(elf::read).is_some()
        };
        is_system(real)
            || is_part_of(installation, real)
            || self.view.rights_at(real).contains(READ)
            || is_interpreter()
    }

    /// Shows the program that a `#!` line names.
    fn show_named(&mut self, script: &Path, path: &Path, depth: usize) -> Result<Program> {
        if let Ok(route) = self.walker.follow(path)
            && !self.is_on_path(path)
            && !self.is_near(installation(script), &route.real)
        {
            let flaw = format!(
                "names {} on its #! line, outside its installation and the system's directories",
                path.display()
            );
            return Err(invalid(
                "script",
                script,
                flaw,
                format!("If that is right, add --code {}.", route.real.display()),
            ));
        }
        self.show_program_at(path, depth + 1)
    }

    fn show_interpreter(&mut self, script: &Path, head: &[u8], depth: usize) -> Result<Program> {
        let line = head.split(|byte| *byte == b'\n').next().unwrap_or_default();
        if line.ends_with(b"\r") {
            return Err(unrunnable(script, "its #! line ends in a carriage return", "Save it with Unix line endings."));
        }
        let mut words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()).map(OsStr::from_bytes);
        let Some(first) = words.next().map(Path::new).filter(|path| path.is_absolute() && depth < MAX_SCRIPT_DEPTH)
        else {
            return Err(unrunnable(script, "its #! line names no usable interpreter", "Begin it with #!/full/path."));
        };
        let of_script = |refusal: Refusal| Refusal {
            message: format!("{}, and {} needs it", refusal.message, script.display()),
            ..refusal
        };
        let interpreter = self
            .show_named(script, first, depth)
            .map_err(|refusal| if refusal.program_missing { of_script(refusal) } else { refusal })?;
        if first.file_name() != Some(OsStr::new("env")) {
            return Ok(interpreter);
        }
        let Some(name) = command_of_env(words) else { return Ok(interpreter) };
        let path =
            self.locate(Path::new(name))?.ok_or_else(|| of_script(missing(Path::new(name), "is not on PATH")))?;
        self.put_on_path(&path);
        if is_bare_name(Path::new(name)) {
            self.show_program_at(&path, depth + 1)
        } else {
            self.show_named(script, &path, depth)
        }
    }

    fn show_runtime(&mut self, path: &Path, real: &Path, binary: &elf::Binary) -> Result<Runtime> {
        let name = real.file_name().and_then(OsStr::to_str).unwrap_or_default();
        if python::is_interpreter_name(name) {
            return self.show_python(path, real, binary).map(Runtime::Python);
        }
        if name == "node" || name == "nodejs" {
            self.show_node(binary)?;
            return Ok(Runtime::Node);
        }
        Ok(Runtime::Other)
    }

    /// Follows a path that one of a program's files points to, if it stays within `installation` or the system.
    pub fn follow_within(&mut self, path: &Path, installation: &Path) -> Option<Route> {
        let route = self.walker.follow(path).ok()?;
        let is_inside = installation != Path::new("/") && route.real.starts_with(installation);
        (is_inside || is_system(&route.real)).then_some(route)
    }

    /// Shows a directory that a runtime needs, without the third-party packages that are installed inside it.
    fn show_runtime_tree(&mut self, route: &Route, package_directories: impl IntoIterator<Item = PathBuf>) {
        self.view.show(route, READ, Origin::Runtime);
        self.runtime_trees.push(route.real.clone());
        self.package_directories.extend(package_directories);
    }

    /// Call this once all grants and presets are in the view.
    pub fn hide_third_party_packages(&mut self) {
        for directory in std::mem::take(&mut self.package_directories) {
            if !self.is_granted_whole(&directory) && directory.symlink_metadata().is_ok_and(|stat| stat.is_dir()) {
                self.guard(&directory, Guard::Emptied);
            }
        }
    }

    /// The rule that lets a runtime read its own tree would flow down into a write-only grant.
    pub fn check_write_only(&mut self, write_paths: &[PathBuf]) -> Result<()> {
        for path in write_paths {
            let real = self.find("write path", path)?.real;
            if self.runtime_trees.iter().any(|tree| real.starts_with(tree)) && !self.is_granted_whole(&real) {
                let flaw = "lies among the program's own libraries, so it cannot be kept from being read";
                return Err(invalid("write path", path, flaw, "Grant reading too, with --rw."));
            }
        }
        Ok(())
    }

    fn is_granted_whole(&self, path: &Path) -> bool {
        self.whole_trees.iter().any(|tree| path.starts_with(tree))
    }

    /// Whether anything in or above a directory is shown.
    pub fn shows_part_of(&self, directory: &Path) -> bool {
        self.is_granted_whole(directory)
            || self.view.beneath(directory).any(|(_, entry)| !matches!(entry.node, Node::Absent))
    }
}

/// The first of `env`'s arguments that is no option, no option's value and no assignment.
fn command_of_env<'a>(mut words: impl Iterator<Item = &'a OsStr>) -> Option<&'a OsStr> {
    loop {
        let word = words.next()?.as_bytes();
        match word.strip_prefix(b"-S").unwrap_or(word) {
            b"-u" | b"-C" | b"--unset" | b"--chdir" => drop(words.next()),
            word if word.is_empty() || word.starts_with(b"-") || word.contains(&b'=') => {}
            command => return Some(OsStr::from_bytes(command)),
        }
    }
}

fn is_program(route: &Route) -> bool {
    route.metadata.is_file() && route.metadata.mode() & 0o111 != 0
}

pub(crate) fn missing(program: &Path, flaw: &str) -> Refusal {
    let message = format!("the program {} {flaw}", program.display());
    Refusal { program_missing: true, ..RefusalCode::ExecutionFailed.because(message, "Install it, or give its path.") }
}

fn unrunnable(program: &Path, cause: &str, hint: &str) -> Refusal {
    RefusalCode::ExecutionFailed.because(format!("cannot run {}: {cause}", program.display()), hint)
}
