//! What is to be run, and the command line that runs it.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use touba_base::RefusalCode;
use touba_base::paths::parent;

use crate::Result;
use crate::discover::{Finder, Program, Runtime, missing};
use crate::grants::invalid;
use crate::scratch::OWN_DIRECTORY;

/// A function's runner has pipes of its own, so that nothing the function prints or reads can disturb them.
pub const INPUT_DESCRIPTOR: i32 = 61;
pub const RESULT_DESCRIPTOR: i32 = 62;
pub const FAULT_DESCRIPTOR: i32 = 63;
/// A socket, on which a run's entry makes its calls.
pub const CALLS_DESCRIPTOR: i32 = 60;

const PYTHON_RUNNER: &str = include_str!("../data/runners/runner.py");
const PYTHON_TEMPLATE: &str = include_str!("../data/runners/template.py");
const NODE_RUNNER: &str = include_str!("../data/runners/runner.cjs");
const PYTHON_ENTRY: &str = include_str!("../data/runners/entry.py");
const NODE_ENTRY: &str = include_str!("../data/runners/entry.cjs");
const OLDEST_PYTHON: (u32, u32) = (3, 8);
/// From here on, Landlock can keep a forked call from signalling its template.
const SCOPES_ABI: u32 = 6;

#[derive(Clone, Debug)]
pub enum Target {
    /// A Python or JavaScript function. Without a name it is `handle`, or the default export.
    Function { file: PathBuf, name: Option<String> },
    /// A program and its arguments.
    Program(Vec<OsString>),
    /// For looking at a policy by itself.
    Nothing,
}

/// An interpreter's name, its options that run something other than a file, and those that take a value.
const INTERPRETERS: [(&str, &[&str], &[&str]); 7] = [
    ("python", &["-c", "-m", "-"], &["-W", "-X", "--check-hash-based-pycs"]),
    ("node", &["-e", "--eval", "-p", "--print", "-"], &["-r", "--require", "--import", "--loader", "-C", "--env-file"]),
    ("bash", &["-c", "-s"], &["-o", "+o", "-O", "+O", "--rcfile", "--init-file"]),
    ("dash", &["-c", "-s"], &["-o", "+o"]),
    ("sh", &["-c", "-s"], &["-o", "+o"]),
    ("perl", &["-e", "-E", "-"], &["-I"]),
    ("ruby", &["-e", "-"], &["-I", "-r", "-C"]),
];

pub(crate) struct Command {
    pub program: Program,
    pub arguments: Vec<OsString>,
    /// The real path of the function's file or of the script.
    pub entry: Option<PathBuf>,
}

impl Command {
    pub fn name(&self) -> String {
        self.entry.as_ref().unwrap_or(&self.program.path).file_stem().unwrap_or_default().to_string_lossy().into()
    }
}

impl Finder {
    pub fn show_target(
        &mut self,
        target: &Target,
        interpreter: Option<&Path>,
        directory: &Path,
    ) -> Result<Option<Command>> {
        let words = match target {
            Target::Function { file, name } => vec![file.as_os_str(), name.as_deref().unwrap_or_default().as_ref()],
            Target::Program(arguments) => arguments.iter().map(OsString::as_os_str).collect(),
            Target::Nothing => Vec::new(),
        };
        if words.iter().any(|word| word.as_encoded_bytes().contains(&0)) {
            let hint = "No program can be given one. Pass such data as input.";
            return Err(RefusalCode::ExecutionFailed.because("an argument holds a zero byte", hint));
        }
        let command = match target {
            Target::Function { file, name } => {
                self.show_function(&self.base.join(file), name.as_deref(), interpreter)?
            }
            Target::Program(arguments) => self.show_command(arguments, directory)?,
            Target::Nothing => return Ok(None),
        };
        if let Runtime::Node = command.program.runtime {
            let code = self.view.code();
            let mut scripts: Vec<_> = code.chain(command.entry.as_deref()).map(Path::to_owned).collect();
            scripts.retain(|script| script.extension().is_none_or(|extension| extension == "js"));
            scripts.dedup_by(|a, b| a.parent() == b.parent());
            scripts.iter().for_each(|script| self.show_module_type(script));
        }
        Ok(Some(command))
    }

    fn show_function(&mut self, file: &Path, name: Option<&str>, interpreter: Option<&Path>) -> Result<Command> {
        let entry = self.show_script("handler", file)?;
        let is_python = match entry.extension().and_then(OsStr::to_str) {
            Some("py") => true,
            Some("js" | "mjs" | "cjs") => false,
            _ => {
                let hint = "To run a program in another language, put it after `--`.";
                return Err(invalid("handler", file, "is no .py, .js, .mjs or .cjs file", hint));
            }
        };
        let interpreter = match interpreter {
            Some(chosen) => chosen.to_owned(),
            None => self.default_interpreter(is_python)?,
        };
        let program = self.require_program(&interpreter)?;
        let unfit = |flaw: &str| {
            let message = format!("the interpreter {} {flaw}", program.path.display());
            Err(RefusalCode::ExecutionFailed
                .because(message, "Choose another with --interpreter: the program itself, not a wrapper."))
        };
        let (options, runner, source): (&[&str], _, _) = match (&program.runtime, is_python) {
            _ if program.interpreter.is_some() => return unfit("is a script, so Touba cannot tell what it would run"),
            (Runtime::Python(python), true) if python.version >= OLDEST_PYTHON => {
                (&["-BXutf8"], "runner.py", PYTHON_RUNNER)
            }
            (Runtime::Node, false) => (&[], "runner.cjs", NODE_RUNNER),
            (_, true) => return unfit("is not CPython 3.8 or later"),
            (_, false) => return unfit("is not Node.js"),
        };
        let runner = Path::new(OWN_DIRECTORY).join("runner").join(runner);
        self.view.text(&runner, source);

        let mut arguments = vec![program.path.clone().into_os_string()];
        arguments.extend(options.iter().map(OsString::from));
        arguments.extend([runner.into(), entry.clone().into(), name.unwrap_or_default().into()]);
        Ok(Command { program, arguments, entry: Some(entry) })
    }

    pub fn show_template(&mut self, target: &Target, command: Option<&Command>, landlock_abi: u32) -> Result<()> {
        let flaw = match (target, command.map(|command| &command.program.runtime)) {
            (Target::Function { .. }, Some(Runtime::Python(_))) if landlock_abi >= SCOPES_ABI => {
                self.view.text(&Path::new(OWN_DIRECTORY).join("runner/template.py"), PYTHON_TEMPLATE);
                return Ok(());
            }
            (Target::Function { .. }, Some(Runtime::Python(_))) => {
                format!("fork mode needs Landlock ABI {SCOPES_ABI} (Linux 6.12), and this host has {landlock_abi}")
            }
            _ => "fork mode is for Python functions only".into(),
        };
        Err(RefusalCode::UnsupportedPolicy
            .because(flaw, "Leave `reuse` out. Each call then gets a sandbox of its own."))
    }

    pub fn show_entry_support(&mut self, function: &mut Command) {
        let (name, source) = match function.program.runtime {
            Runtime::Node => ("runner/entry.cjs", NODE_ENTRY),
            _ => ("runner/entry.py", PYTHON_ENTRY),
        };
        self.view.text(&Path::new(OWN_DIRECTORY).join(name), source);
        function.arguments.push("entry".into());
        // The order of a set of strings would otherwise change when the run is resumed.
        self.environment.insert("PYTHONHASHSEED".into(), "0".into());
    }

    /// Python's `site` module costs milliseconds, and has nothing to do unless packages are visible.
    pub fn skip_site_if_idle(&self, function: &mut Command) {
        if let Runtime::Python(python) = &function.program.runtime
            && !python.site_directories.iter().any(|directory| self.shows_part_of(directory))
        {
            function.arguments.insert(1, "-S".into());
        }
    }

    /// The active virtual environment's, else the first on `PATH`.
    fn default_interpreter(&mut self, is_python: bool) -> Result<PathBuf> {
        let venv = std::env::var_os("VIRTUAL_ENV").filter(|root| is_python && !root.is_empty());
        if let Some(root) = venv {
            return Ok(Path::new(&root).join("bin/python"));
        }
        let names = if is_python { ["python3", "python"] } else { ["node", "nodejs"] };
        for name in names {
            if let Some(found) = self.locate(Path::new(name))? {
                return Ok(found);
            }
        }
        let hint = "Install it, or choose one with --interpreter.".into();
        Err(touba_base::Refusal { hint, ..missing(Path::new(names[0]), "is not on PATH") })
    }

    fn show_command(&mut self, arguments: &[OsString], directory: &Path) -> Result<Command> {
        let name = Path::new(
            arguments
                .first()
                .filter(|name| !name.is_empty())
                .ok_or_else(|| missing(Path::new("\"\""), "has no name"))?,
        );
        let program = self.require_program(name)?;
        self.apply_preset_of(&program.path)?;
        let mut arguments = arguments.to_vec();
        // Python finds its installation by this name, which inside could lead elsewhere or nowhere.
        if matches!(program.runtime, Runtime::Python(_)) {
            arguments[0] = program.path.clone().into();
        }
        if let Some(interpreter) = &program.interpreter {
            self.apply_preset_of(interpreter)?;
            return Ok(Command { entry: Some(program.real.clone()), program, arguments });
        }

        // The script is looked for where the caller stands, so that the handler's directory grants nothing.
        let script = script_argument(&program, &arguments).filter(|_| self.agents_trees.is_empty());
        let script = script.map(|index| (index, self.base.join(&arguments[index])));
        let Some((index, script)) = script.filter(|(_, path)| {
            path.canonicalize().is_ok_and(|real| real.is_file() && !crate::scratch::is_reserved(&real))
        }) else {
            return Ok(Command { program, arguments, entry: None });
        };
        let entry = self.show_script("script", &script)?;
        if directory != self.base {
            arguments[index] = script.into();
        }
        Ok(Command { program, arguments, entry: Some(entry) })
    }

    /// Python finds a module by listing its directory, and only a function's runner knows another way.
    pub fn directories_python_lists(&self, command: Option<&Command>) -> Vec<PathBuf> {
        let Some(command) = command.filter(|command| matches!(command.program.runtime, Runtime::Python(_))) else {
            return Vec::new();
        };
        let code = self.view.code();
        let modules =
            code.filter(|path| path.extension() == Some(OsStr::new("py")) && Some(*path) != command.entry.as_deref());
        let mut directories: Vec<_> = modules.map(|module| parent(module).to_owned()).collect();
        if !directories.is_empty() {
            directories.extend(command.entry.as_deref().map(|entry| parent(entry).to_owned()));
        }
        directories.sort();
        directories.dedup();
        directories
    }
}

/// The index of the argument that names an interpreter's script.
fn script_argument(program: &Program, arguments: &[OsString]) -> Option<usize> {
    let name = match program.runtime {
        Runtime::Python(_) => "python",
        Runtime::Node => "node",
        Runtime::Other => program.path.file_name()?.to_str()?,
    };
    let (_, inline, valued) = INTERPRETERS.iter().find(|(known, ..)| *known == name)?;
    let mut rest = arguments.iter().enumerate().skip(1).map(|(index, word)| (index, word.to_string_lossy()));
    while let Some((index, word)) = rest.next() {
        // Short options may be run together, as in `-ec` and `-euo pipefail`.
        let letters = word.strip_prefix('-').filter(|letters| !letters.starts_with('-'));
        let letters = letters.filter(|_| !valued.iter().any(|option| word.len() > 2 && word.starts_with(option)));
        let has = |option: &&str| option.len() == 2 && letters.is_some_and(|letters| letters.contains(&option[1..]));
        let is = |option: &&str| word == *option || word.split_once('=').is_some_and(|(name, _)| name == *option);
        if word == "--" {
            return rest.next().map(|(index, _)| index);
        } else if inline.iter().any(|option| is(option) || has(option)) {
            return None;
        } else if valued.iter().any(|option| word == *option || has(option)) {
            rest.next();
        } else if !word.starts_with(['-', '+']) {
            return Some(index);
        }
    }
    None
}
