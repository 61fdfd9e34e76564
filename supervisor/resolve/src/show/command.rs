//! Turns a request's target into the command line that runs it, and shows the program, the script and the runners.

use std::ffi::{OsStr, OsString};
use std::io::Read;
use std::path::{Path, PathBuf};

use touba_base::files::open_regular;
use touba_base::paths::has_extension;
use touba_base::{Problem, RefusalCode, Result};
use touba_policies::DetailLevel;

use super::code::Inventory;
use super::presets::Presets;
use super::programs::{Program, Programs, Runtime};
use super::script_argument::index_of_script;
use super::search_path::SearchPath;
use super::{Findings, links, module_type};
use crate::host::reader::HostReader;
use crate::host::system::{is_reserved, is_source_file};
use crate::refusals::{invalid_path, missing_program};
use crate::request::{Request, Role, Target};
use crate::runners;

const OLDEST_PYTHON: (u32, u32) = (3, 8);
const TYPESCRIPT: [&str; 3] = ["ts", "mts", "cts"];

/// What the sandbox will execute.
pub(crate) struct Command {
    pub program: Program,
    /// What is executed in its place, if anything, and then executes it. The arguments are that one's.
    pub starter: Option<PathBuf>,
    pub arguments: Vec<OsString>,
    /// The real path of the function's file, or of the script.
    pub entry: Option<PathBuf>,
    /// Whether the program runs a runner, which calls a function.
    pub is_function: bool,
}

impl Command {
    /// The name of the entry or else of the program, without its extension.
    pub fn name(&self) -> String {
        self.entry.as_ref().unwrap_or(&self.program.path).file_stem().unwrap_or_default().to_string_lossy().into()
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Language {
    Python,
    JavaScript,
}

/// What this stage reads, and what it adds to.
pub(crate) struct CommandStage<'a, 'host> {
    pub reader: &'host HostReader,
    pub request: &'a Request,
    /// The policy's `interpreter`, as an absolute path or a bare name.
    pub interpreter: Option<&'a Path>,
    /// `touba` itself.
    pub own_program: &'a Path,
    /// The handler's working directory.
    pub directory: &'a Path,
    pub found: &'a mut Findings,
    pub inventory: &'a mut Inventory<'host>,
    pub programs: &'a mut Programs<'host>,
    pub presets: &'a mut Presets<'host>,
}

impl CommandStage<'_, '_> {
    /// Gives `None` if there is nothing to run.
    pub fn show(mut self) -> Result<Option<Command>> {
        let request = self.request;
        let mut command = match &request.target {
            Target::Function { file, name } => Some(self.show_function(file, name.as_deref().unwrap_or_default())?),
            Target::Program(arguments) => Some(self.show_program(arguments)?),
            Target::Nothing => None,
        };
        if let Some(Command { program: Program { runtime: Runtime::Node, .. }, entry, .. }) = &command {
            module_type::show(self.reader, &mut self.found.tree, entry.as_deref());
        }
        if let Some(configuration) = &request.configuration {
            let file = runners::configuration_file(&self.found.tree);
            self.found.tree.add_text(&file, configuration.as_str());
        }
        match (request.role, &mut command) {
            (Role::Template, command) => self.show_template_runner(command.as_ref())?,
            (Role::Entry, Some(function)) => self.show_entry_runner(function),
            (Role::Entry, None) | (Role::Plain | Role::Lasting { .. }, _) => {}
        }
        Ok(command)
    }

    /// `name` is empty for the default function.
    fn show_function(&mut self, file: &Path, name: &str) -> Result<Command> {
        refuse_zero_bytes([file.as_os_str(), name.as_ref()])?;
        let file = self.request.base.join(file);
        let entry = self.show_script("handler", &file)?;
        let language = match entry.extension().and_then(OsStr::to_str) {
            Some("py") => Language::Python,
            Some("js" | "mjs" | "cjs" | "ts" | "mts" | "cts") => Language::JavaScript,
            _ => {
                let hint = "To run a program in another language, put it after `--`.";
                return Err(invalid_path("handler", &file, "is no .py, .ts, .mts, .cts, .js, .mjs or .cjs file", hint));
            }
        };
        let interpreter = match self.interpreter {
            Some(chosen) => chosen.to_owned(),
            None => default_interpreter(&self.programs.search, language)?,
        };
        let program = self.programs.require(&mut self.found.tree, &interpreter)?;
        check_interpreter(&program, language)?;

        let mut arguments = vec![OsString::from(&program.path)];
        let runner = match language {
            Language::Python => {
                arguments.push("-BXutf8".into());
                runners::PYTHON_FAILURE.show(&mut self.found.tree);
                if self.request.is_a_binding {
                    runners::PYTHON_BINDING.show(&mut self.found.tree);
                }
                runners::PYTHON_FUNCTION
            }
            Language::JavaScript => runners::NODE_FUNCTION,
        };
        if self.request.is_a_binding {
            self.found.set_variable(runners::BINDING_VARIABLE, "1");
        }
        arguments.extend([runner.show(&mut self.found.tree).into(), entry.clone().into(), name.into()]);
        if self.request.policy.error_detail != DetailLevel::None {
            self.found.set_variable(runners::DETAIL_VARIABLE, "1");
        }
        let mut starter = None;
        if has_extension(&entry, &TYPESCRIPT) {
            runners::NODE_TYPESCRIPT.show(&mut self.found.tree);
            let touba = self.programs.show(&mut self.found.tree, self.own_program)?.path;
            arguments.splice(..0, [touba.clone().into(), runners::STRIP_TYPES_COMMAND.into(), entry.clone().into()]);
            starter = Some(touba);
        }
        Ok(Command { program, starter, arguments, entry: Some(entry), is_function: true })
    }

    fn show_program(&mut self, arguments: &[OsString]) -> Result<Command> {
        refuse_zero_bytes(arguments.iter().map(OsString::as_os_str))?;
        let Some(name) = arguments.first().filter(|name| !name.is_empty()) else {
            return Err(missing_program("\"\"".as_ref(), "has no name"));
        };
        let is_the_projects = self.request.agent.as_ref().is_some_and(|agent| agent.runs_the_projects_own);
        let program = match self.programs.require(&mut self.found.tree, name.as_ref()) {
            // A model can point a link or a `#!` line anywhere, and must not learn from the refusal what is there.
            Err(_) if is_the_projects => {
                let hint = "It must be executable, and its link or #! line may lead only to the project's files, the \
                            system's programs, Python or Node. Install it again.";
                return Err(invalid_path("project's program", name.as_ref(), "cannot be run", hint));
            }
            required => required?,
        };
        // A model must not get a preset by giving a file its name.
        if !is_the_projects {
            for path in [&program.path].into_iter().chain(&program.interpreter) {
                self.presets.apply_implied(self.found, self.programs, path)?;
            }
        }
        let mut arguments = arguments.to_vec();
        // Python finds its installation by this name, which inside could lead elsewhere or nowhere.
        if matches!(program.runtime, Runtime::Python(_)) {
            arguments[0] = program.path.clone().into();
        }
        let entry = match &program.interpreter {
            Some(_) => Some(program.real.clone()),
            // A model must not get a file by naming it as a script.
            None if self.request.agent.is_some() => None,
            None => self.show_script_argument(&program, &mut arguments)?,
        };
        Ok(Command { program, starter: None, arguments, entry, is_function: false })
    }

    /// Shows the script that an interpreter's arguments name, if they name one, and gives its real path.
    fn show_script_argument(&mut self, program: &Program, arguments: &mut [OsString]) -> Result<Option<PathBuf>> {
        let interpreter = match program.runtime {
            Runtime::Python(_) => "python",
            Runtime::Node => "node",
            Runtime::Other => program.path.file_name().and_then(OsStr::to_str).unwrap_or_default(),
        };
        let Some(index) = index_of_script(interpreter, arguments) else { return Ok(None) };
        // The script is looked for where the caller stands, so that the handler's directory grants nothing.
        let script = self.request.base.join(&arguments[index]);
        if !script.canonicalize().is_ok_and(|real| real.is_file() && !is_reserved(&real)) {
            return Ok(None);
        }
        let entry = self.show_script("script", &script)?;
        if self.directory != self.request.base {
            arguments[index] = script.into();
        }
        Ok(Some(entry))
    }

    /// Shows the file of a function or a script, and gives its real path.
    ///
    /// Installers make links to scripts, so these are followed. But an interpreter prints the lines of a file that it
    /// cannot run, so a link that a handler could have planted must lead to something that is a script.
    fn show_script(&mut self, label: &str, path: &Path) -> Result<PathBuf> {
        let tree = &mut self.found.tree;
        let mut route = self.reader.find(label, path)?;
        if !route.metadata.is_file() {
            return Err(invalid_path(label, path, "is not a regular file", "Name the source file itself."));
        }
        links::check(tree, &self.programs.search, label, path, &route)?;
        if !tree.is_in_a_readable_tree(&route.real) && !is_script(&route.real) {
            route = self.reader.find_granted(label, path)?;
        }
        self.inventory.show_file(tree, &route);
        Ok(route.real)
    }

    fn show_template_runner(&mut self, command: Option<&Command>) -> Result<()> {
        let is_python =
            |command: &Command| command.is_function && matches!(command.program.runtime, Runtime::Python(_));
        if !command.is_some_and(is_python) {
            let hint = "Leave `reuse` out. Each call then gets a sandbox of its own.";
            return Err(RefusalCode::UnsupportedPolicy.because("fork mode is for Python functions only", hint));
        }
        runners::PYTHON_TEMPLATE.show(&mut self.found.tree);
        Ok(())
    }

    fn show_entry_runner(&mut self, function: &mut Command) {
        let runner = match function.program.runtime {
            Runtime::Node => runners::NODE_ENTRY,
            Runtime::Python(_) | Runtime::Other => runners::PYTHON_ENTRY,
        };
        runner.show(&mut self.found.tree);
        function.arguments.push("entry".into());
        // The order of a set of strings would otherwise change when the run is resumed.
        self.found.set_variable("PYTHONHASHSEED", "0");
    }
}

/// The Python of the active virtual environment, or else the first interpreter on `PATH`.
pub(super) fn default_interpreter(search: &SearchPath, language: Language) -> Result<PathBuf> {
    let names = match language {
        Language::Python => {
            if let Some(root) = std::env::var_os("VIRTUAL_ENV").filter(|root| !root.is_empty()) {
                return Ok(Path::new(&root).join("bin/python"));
            }
            ["python3", "python"]
        }
        Language::JavaScript => ["node", "nodejs"],
    };
    for name in names {
        if let Some(found) = search.locate(name.as_ref())? {
            return Ok(found);
        }
    }
    let hint = "Install it, or choose one with --interpreter.".into();
    Err(Problem { hint, ..missing_program(names[0].as_ref(), "is not on PATH") })
}

fn refuse_zero_bytes<'a>(words: impl IntoIterator<Item = &'a OsStr>) -> Result<()> {
    if words.into_iter().any(|word| word.as_encoded_bytes().contains(&0)) {
        let hint = "No program can be given one. Pass such data as input.";
        return Err(RefusalCode::ExecutionFailed.because("an argument holds a zero byte", hint));
    }
    Ok(())
}

/// Refuses an interpreter that cannot run the runner for this language.
pub(super) fn check_interpreter(program: &Program, language: Language) -> Result<()> {
    let flaw = match (language, &program.runtime) {
        _ if program.interpreter.is_some() => "is a script, so Touba cannot tell what it would run",
        (Language::Python, Runtime::Python(python)) if python.version >= OLDEST_PYTHON => return Ok(()),
        (Language::Python, _) => "is not CPython 3.8 or later",
        (Language::JavaScript, Runtime::Node) => return Ok(()),
        (Language::JavaScript, _) => "is not Node.js",
    };
    let message = format!("the interpreter {} {flaw}", program.path.display());
    let hint = "Choose another with --interpreter: the program itself, not a wrapper.";
    Err(RefusalCode::ExecutionFailed.because(message, hint))
}

fn is_script(real: &Path) -> bool {
    if is_source_file(real) {
        return true;
    }
    let mut start = [0; 2];
    let read = open_regular(real).and_then(|mut file| file.read_exact(&mut start));
    read.is_ok() && start == *b"#!"
}

#[cfg(test)]
mod tests {
    use touba_policies::Policy;

    use super::*;
    use crate::Agent;
    use crate::testing::Folder;

    fn show(folder: &Folder, request: &Request) -> Result<Command> {
        let (reader, mut found) = (HostReader::default(), folder.granted(&[], &[]));
        let stage = CommandStage {
            reader: &reader,
            request,
            interpreter: Some("/bin/sh".as_ref()),
            own_program: "/bin/true".as_ref(),
            directory: &folder.root,
            inventory: &mut Inventory::new(&reader, &found.tree),
            programs: &mut folder.programs(&reader, &mut found.tree),
            presets: &mut Presets::new(&reader),
            found: &mut found,
        };
        stage.show().map(Option::unwrap)
    }

    #[test]
    fn a_script_is_shown_unless_a_model_named_it() {
        let folder = Folder::new();
        let script = folder.write("a.sh", "");
        let target = Target::Program(vec!["/bin/sh".into(), "a.sh".into()]);
        let mut request = Request::new(Policy::default(), target, folder.root.clone());
        assert_eq!(show(&folder, &request).unwrap().entry, Some(script));
        request.agent = Some(Agent { workspace: folder.root.clone(), ..Agent::default() });
        assert_eq!(show(&folder, &request).unwrap().entry, None);
    }

    #[test]
    fn a_function_needs_an_interpreter_of_its_language() {
        let folder = Folder::new();
        for (file, end) in [("a.py", "3.8 or later"), ("a.mjs", "is not Node.js"), ("a.rb", ".cjs file")] {
            let target = Target::Function { file: folder.write(file, ""), name: None };
            let request = Request::new(Policy::default(), target, folder.root.clone());
            assert!(show(&folder, &request).err().unwrap().message.ends_with(end), "{file}");
        }
    }
}
