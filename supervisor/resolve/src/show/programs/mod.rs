//! Lets a program run: shows it with its interpreter, or with its loader, libraries and standard library.

mod python;
mod shebang;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use touba_base::files::open_regular;
use touba_base::paths::{is_bare_name, parent};
use touba_base::{Problem, Result, text};
use touba_policies::Rights;
use touba_policies::preset::Baseline;

use self::shebang::Shebang;
use super::libraries::Libraries;
use super::libraries::elf::{self, Binary};
use super::links;
use super::search_path::SearchPath;
use crate::host::reader::HostReader;
use crate::host::system::{SYSTEM_PATH, TOOLCHAINS, installation_of, is_reserved};
use crate::python::{Python, is_interpreter_name};
use crate::refusals::{invalid_path, missing_program, unrunnable_program};
use crate::view::tree::{FileTree, Origin};

/// How much of a file the kernel reads to find its `#!` line.
const HEAD_BYTES: u64 = 256;

/// A program that has been shown.
#[derive(Clone, Debug)]
pub(crate) struct Program {
    /// What to execute. Links are kept, since programs such as a venv's Python act on the name that they are run by.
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

/// The programs that a handler may run.
pub(crate) struct Programs<'a> {
    reader: &'a HostReader,
    pub search: SearchPath<'a>,
    pub libraries: Libraries<'a>,
    /// The directories for the handler's `PATH`, ahead of the system's.
    pub handlers_path: Vec<PathBuf>,
    /// The baselines that the runtimes among the programs need.
    pub baselines: BTreeSet<Baseline>,
    /// Whether a script that a handler can change is kept from naming one of the user's own scripts on its `#!` line.
    pub hides_private_scripts: bool,
    shown: BTreeMap<PathBuf, Program>,
}

impl<'a> Programs<'a> {
    pub fn new(reader: &'a HostReader, search: SearchPath<'a>, libraries: Libraries<'a>) -> Self {
        let (handlers_path, baselines, shown) = Default::default();
        Self { reader, search, libraries, handlers_path, baselines, hides_private_scripts: false, shown }
    }

    /// Finds and shows a program that must exist.
    pub fn require(&mut self, tree: &mut FileTree, name: &Path) -> Result<Program> {
        let path = self.search.locate(name)?.ok_or_else(|| self.search.not_found(name))?;
        let program = self.show(tree, &path)?;
        if is_bare_name(name) || matches!(program.runtime, Runtime::Python(_) | Runtime::Node) {
            self.put_on_path(&program.path);
        }
        Ok(program)
    }

    /// Does the same for a program that children need. Its absence is not that of the command, so not a shell's 127.
    pub fn require_for_children(&mut self, tree: &mut FileTree, name: &Path) -> Result<Program> {
        self.require(tree, name).map_err(|problem| Problem { program_missing: false, ..problem })
    }

    /// Lets children run one of the policy's `allowed_commands`. One that is named by its path is run by that path: with
    /// its directory on `PATH`, a hook that starts the program of its own name would find itself.
    pub fn allow_command(&mut self, tree: &mut FileTree, name: &Path) -> Result<Program> {
        if is_bare_name(name) {
            return self.require_for_children(tree, name);
        }
        let path = self.search.locate(name)?.unwrap_or_else(|| name.to_owned());
        self.show(tree, &path).map_err(|problem| Problem { program_missing: false, ..problem })
    }

    /// Shows the program at an absolute path.
    pub fn show(&mut self, tree: &mut FileTree, path: &Path) -> Result<Program> {
        self.show_nested(tree, path, 0)
    }

    /// Makes the handler find this program by its name.
    pub fn put_on_path(&mut self, program: &Path) {
        let directory = parent(program);
        let is_there = self.handlers_path.iter().any(|known| known == directory);
        if !is_there && !SYSTEM_PATH.map(Path::new).contains(&directory) {
            self.handlers_path.push(directory.to_owned());
        }
    }

    /// A Python among the programs, if there is one.
    pub fn any_python(&self) -> Option<&Python> {
        self.shown.values().find_map(|program| match &program.runtime {
            Runtime::Python(python) => Some(python),
            Runtime::Node | Runtime::Other => None,
        })
    }

    /// `depth` is the number of scripts whose `#!` lines have led here.
    fn show_nested(&mut self, tree: &mut FileTree, path: &Path, depth: usize) -> Result<Program> {
        if let Some(known) = self.shown.get(path) {
            return Ok(known.clone());
        }
        let route = self.reader.follow(path).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => missing_program(path, "does not exist"),
            _ => unrunnable_program(path, &text::cause(&error), "Check the path, and your own access to it."),
        })?;
        if !route.is_program() || is_reserved(&route.real) {
            let hint = "Run chmod +x on it, or name its interpreter.";
            return Err(unrunnable_program(path, "it is not an executable file", hint));
        }
        links::check(tree, &self.search, "program", path, &route)?;
        let is_the_users_word =
            links::is_chosen(tree, &self.search, path, &route) || depth == 0 && route.untrusted_link().is_none();
        if self.hides_private_scripts && !is_the_users_word {
            links::check_detours(tree, path, &route)?;
        }
        let (file, head) = open_with_head(&route.real)
            .map_err(|error| unrunnable_program(path, &text::cause(&error), "Touba must be able to read it."))?;

        let (runtime, interpreter) = if let Some(line) = head.strip_prefix(b"#!") {
            tree.show(&route, Rights::RUNNABLE, Origin::Runtime);
            let shebang = Shebang::parse(&route.real, line, depth)?;
            let interpreter = self.show_interpreter(tree, &route.real, &shebang, depth + 1)?;
            (interpreter.runtime, interpreter.interpreter.or(Some(interpreter.real)))
        } else if let Some(binary) = elf::read(file) {
            tree.show(&route, Rights::RUNNABLE, Origin::Runtime);
            self.libraries.show_for_program(tree, &route.real, &binary)?;
            (self.show_runtime(tree, path, &route.real, &binary)?, None)
        } else {
            let hint = "Give it a #! line, or name its interpreter.";
            return Err(unrunnable_program(path, "it is no script and no program for this machine", hint));
        };
        let program = Program { path: path.into(), real: route.real, runtime, interpreter };
        self.shown.insert(path.into(), program.clone());
        Ok(program)
    }

    /// Shows the program that a `#!` line names and, if that is `env`, the one that it starts. Gives the last.
    fn show_interpreter(
        &mut self,
        tree: &mut FileTree,
        script: &Path,
        line: &Shebang,
        depth: usize,
    ) -> Result<Program> {
        let needed_by_script = |problem: Problem| Problem {
            message: format!("{}, and {} needs it", problem.message, script.display()),
            ..problem
        };
        let interpreter = match self.show_named(tree, script, line.interpreter, depth) {
            Err(problem) if problem.program_missing => return Err(needed_by_script(problem)),
            shown => shown?,
        };
        let Some(name) = line.command_of_env else { return Ok(interpreter) };
        let Some(path) = self.search.locate(name)? else {
            return Err(needed_by_script(missing_program(name, "is not on PATH")));
        };
        self.put_on_path(&path);
        if is_bare_name(name) {
            self.refuse_a_private_script(tree, script, &path)?;
            self.show_nested(tree, &path, depth)
        } else {
            self.show_named(tree, script, &path, depth)
        }
    }

    /// Shows a program that a script names by its path, unless it lies out of that script's bounds.
    fn show_named(&mut self, tree: &mut FileTree, script: &Path, path: &Path, depth: usize) -> Result<Program> {
        if let Ok(route) = self.reader.follow(path)
            && !self.search.has(path)
            && !links::is_near(tree, installation_of(script), &route.real)
        {
            let name = path.display();
            let flaw = format!("names {name} on its #! line, outside its installation and the system's directories");
            let hint = format!("If that is right, add --code {}.", route.real.display());
            return Err(invalid_path("script", script, flaw, hint));
        }
        self.refuse_a_private_script(tree, script, path)?;
        self.show_nested(tree, path, depth)
    }

    /// Whoever may run a program can read it, and a user's own on `PATH` may hold a token.
    fn refuse_a_private_script(&self, tree: &FileTree, script: &Path, interpreter: &Path) -> Result<()> {
        if self.hides_private_scripts
            && (tree.is_writable(script) || self.search.is_planted(script))
            && let Ok(route) = self.reader.follow(interpreter)
            && !links::is_near(tree, installation_of(script), &route.real)
            && !is_a_toolchain(interpreter, &route.real)
        {
            let flaw = format!("names {} on its #! line, which --dev does not show", interpreter.display());
            let hint = format!("If that is right, add --allow-command {}.", interpreter.display());
            return Err(invalid_path("script", script, flaw, hint));
        }
        Ok(())
    }

    /// Recognises Python and Node by their real names, and shows what they need beside their libraries.
    fn show_runtime(&mut self, tree: &mut FileTree, path: &Path, real: &Path, binary: &Binary) -> Result<Runtime> {
        let name = real.file_name().and_then(OsStr::to_str).unwrap_or_default();
        if is_interpreter_name(name) {
            let python = python::show(self.reader, &mut self.libraries, tree, path, real, &binary.needs)?;
            self.baselines.insert(Baseline::Python);
            return Ok(Runtime::Python(python));
        }
        if name != "node" && name != "nodejs" {
            return Ok(Runtime::Other);
        }
        // Node's own builds hold everything. Distributions split off libnode and some built-in modules.
        if binary.needs.libraries.iter().any(|name| name.as_encoded_bytes().starts_with(b"libnode.")) {
            self.baselines.insert(Baseline::SharedNode);
        }
        Ok(Runtime::Node)
    }
}

/// Whether a program is a compiled one with the name of a toolchain, such as uv or Deno.
fn is_a_toolchain(path: &Path, real: &Path) -> bool {
    TOOLCHAINS.iter().any(|name| path.ends_with(name)) && elf::read_path(real).is_some()
}

fn open_with_head(real: &Path) -> io::Result<(File, Vec<u8>)> {
    let file = open_regular(real)?;
    let mut head = Vec::with_capacity(HEAD_BYTES as usize);
    (&file).take(HEAD_BYTES).read_to_end(&mut head)?;
    Ok((file, head))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Folder;

    #[test]
    fn a_script_brings_its_interpreter_and_env_finds_one_on_the_path() {
        let (folder, reader, mut tree) = (Folder::new(), HostReader::default(), FileTree::default());
        let script = folder.program("project/run", "#!/usr/bin/env helper\n");
        let helper = folder.program("bin/helper", "#!/bin/sh\n");
        let mut programs = folder.programs(&reader, &mut tree);
        let program = programs.show(&mut tree, &script).unwrap();
        assert_eq!(program.interpreter, Path::new("/bin/sh").canonicalize().ok());
        assert_eq!((tree.rights_at(&helper), programs.handlers_path), (Rights::RUNNABLE, vec![folder.path("bin")]));
    }

    #[test]
    fn neither_a_link_nor_a_first_line_fetches_a_private_program() {
        let (folder, reader, mut tree) = (Folder::new(), HostReader::default(), FileTree::default());
        let private = folder.program("private/deploy", "#!/bin/sh\n");
        let link = folder.link("project/link", &private);
        let script = folder.program("project/script", &format!("#!{}\n", private.display()));
        let mut programs = folder.programs(&reader, &mut tree);
        assert!(programs.show(&mut tree, &link).unwrap_err().message.contains("could have planted"));
        assert!(programs.show(&mut tree, &script).unwrap_err().message.contains("outside its installation"));
        assert!(tree.get(&private).is_none());
        assert!(programs.show(&mut tree, &private).is_ok());
    }
}
