//! What a lasting sandbox has beside its agent: a shell, the caller's Python, and directories in the scratch space.
//!
//! Its Python is a virtual environment in the scratch space, made from the caller's. That sees the caller's packages as
//! far as they are shown, and pip installs into it and so into the sandbox alone.

use std::path::{Path, PathBuf};

use serde_json::json;
use touba_base::Result;
use touba_base::paths::{has_extension, parent};
use touba_frames::StartingFile;
use touba_policies::{Grant, Policy, Rights};

use super::Findings;
use super::command::{Language, check_interpreter, default_interpreter};
use super::packages::{PackageStage, npm, python};
use super::presets::Presets;
use super::programs::{Programs, Runtime};
use crate::host::reader::HostReader;
use crate::host::route::Route;
use crate::python::Python;
use crate::runners;
use crate::view::Lasting;
use crate::view::tree::{FileTree, Origin};

/// The name, in Touba's own directory, of the working directory of a sandbox that has no workspace.
pub const PRIVATE_DIRECTORY: &str = "work";
/// Programs expect to write here too.
const LASTING_TEMP: &str = "/var/tmp";
/// Where Debian and Fedora keep the wheel of pip that Python's own builds have in their standard library.
const SYSTEM_WHEELS: &str = "/usr/share/python-wheels";

/// What this stage has found.
pub(crate) struct LastingFindings {
    pub lasting: Lasting,
    pub python: Option<Python>,
    /// Whether that Python has no wheel of pip, so that its installed pip is wanted, if it has one.
    lacks_pip: bool,
}

impl LastingFindings {
    /// Shows each package in every language for which it is installed. `base` is where Node would look from.
    pub fn show_packages(&mut self, stage: &mut PackageStage, names: &[String], base: &Path) -> Result<()> {
        let (mut for_node, mut for_python, mut stores) = (Vec::new(), Vec::new(), Vec::new());
        for name in names {
            let mut candidates = base.ancestors().map(|above| above.join("node_modules"));
            let store = candidates.find(|store| store.join(name).join("package.json").exists());
            let list = if store.is_some() || self.python.is_none() { &mut for_node } else { &mut for_python };
            list.push(name.clone());
            stores.extend(store);
        }
        npm::show(stage, &for_node, base)?;
        if let Some(store) = stores.first() {
            // Node looks in each directory above the one that it works in.
            let path = format!("{}/{PRIVATE_DIRECTORY}/../node_modules", stage.found.tree.own_directory().display());
            self.lasting.files.push(StartingFile::Link { path, target: store.to_string_lossy().into() });
        }

        let Some(interpreter) = &self.python else { return Ok(()) };
        let mut if_installed = for_node;
        if self.lacks_pip {
            if_installed.push("pip".into());
        }
        if !for_python.is_empty() {
            python::show(stage, &for_python, interpreter)?;
        }
        if !if_installed.is_empty() {
            stage.skips_absent = true;
            python::show(stage, &if_installed, interpreter)?;
        }
        self.add_commands(stage);
        Ok(())
    }

    /// Gives the environment a script for each command that a shown distribution declares, as pip would.
    fn add_commands(&mut self, stage: &PackageStage) {
        let venv = environment_in(&stage.found.tree);
        let is_word = |text: &str| text.chars().all(|it| it.is_ascii_alphanumeric() || "_-.:".contains(it));
        let lists = stage.found.tree.iter().filter(|(_, entry)| entry.origin == Some(Origin::Package));
        for (list, _) in lists.filter(|(path, _)| path.ends_with("entry_points.txt")) {
            let text = stage.reader.read_text(list).unwrap_or_default();
            let lines = text.lines().skip_while(|line| line.trim() != "[console_scripts]").skip(1);
            for (name, target) in lines.take_while(|line| !line.starts_with('[')).flat_map(|line| line.split_once('='))
            {
                let (name, target) = (name.trim(), target.split('[').next().unwrap_or_default().trim());
                let path = format!("{venv}/bin/{name}");
                let is_taken = self.lasting.files.iter().any(|file| file.path() == path);
                if is_taken || !is_word(name) || !is_word(target) || name.trim_matches('.').is_empty() {
                    continue;
                }
                let start = format!("sys.exit(importlib.metadata.EntryPoint('', '{target}', '').load()())");
                let text = format!(
                    "#!{venv}/bin/python3\nimport importlib.metadata, sys\nif __name__ == '__main__': {start}\n"
                );
                self.lasting.files.push(StartingFile::Text { path, text, is_executable: true });
            }
        }
    }
}

/// If the policy names no interpreter, a host that has no Python still gets a sandbox.
pub(crate) fn show(
    reader: &HostReader,
    found: &mut Findings,
    programs: &mut Programs,
    presets: &mut Presets,
    policy: &Policy,
) -> Result<LastingFindings> {
    presets.apply_lasting(found, programs)?;
    let mut lasting = Lasting::default();
    lasting.scratch_directories.push(found.tree.own_directory().join(PRIVATE_DIRECTORY));
    if !found.tree.shows_anything_near(LASTING_TEMP.as_ref()) {
        lasting.scratch_directories.push(LASTING_TEMP.into());
    }

    let path = match &policy.sandbox.interpreter {
        Some(chosen) => chosen.to_owned(),
        None => match default_interpreter(&programs.search, Language::Python) {
            Err(problem) if problem.program_missing => {
                return Ok(LastingFindings { lasting, python: None, lacks_pip: false });
            }
            found => found?,
        },
    };
    let program = programs.require_for_children(&mut found.tree, &path)?;
    check_interpreter(&program, Language::Python)?;
    let Runtime::Python(python) = program.runtime else { unreachable!("that has just been checked") };

    let runner = runners::PYTHON_INTERPRETER.show(&mut found.tree);
    runners::PYTHON_DISPLAY.show(&mut found.tree);
    runners::PYTHON_PLOTS.show(&mut found.tree);
    let pip = show_wheel_of_pip(reader, found, &python);
    let venv = environment_in(&found.tree);
    lasting.scratch_directories.push(venv.clone().into());
    lasting.files = environment(&venv, &python, &program.real, parent(&runner), pip.as_deref());
    lasting.files.extend(pips_commands(&venv, policy.has(Grant::Network)));
    lasting.interpreter = Some(vec![format!("{venv}/bin/python3"), runner.to_string_lossy().into()]);

    programs.handlers_path.insert(0, Path::new(&venv).join("bin"));
    found.set_variable("VIRTUAL_ENV", venv);
    // A cache would only fill the scratch space, and a newer pip could not be fetched.
    found.set_variable("PIP_NO_CACHE_DIR", "1");
    found.set_variable("PIP_DISABLE_PIP_VERSION_CHECK", "1");
    // Otherwise a program's lines would come only when its buffer is full, and never if it is killed.
    found.set_variable("PYTHONUNBUFFERED", "1");
    // Python takes its compiled file for current if an edit of the same length comes within the same second.
    found.set_variable("PYTHONDONTWRITEBYTECODE", "1");
    Ok(LastingFindings { lasting, python: Some(python), lacks_pip: pip.is_none() })
}

/// Gives the path of the virtual environment.
fn environment_in(tree: &FileTree) -> String {
    format!("{}/venv", tree.own_directory().display())
}

/// Gives the path of the wheel from which this Python would install pip. pip can run straight from it.
fn show_wheel_of_pip(reader: &HostReader, found: &mut Findings, python: &Python) -> Option<PathBuf> {
    for directory in [python.standard_library.join("ensurepip/_bundled"), SYSTEM_WHEELS.into()] {
        let mut pip = None;
        // `python -m venv` needs the others too.
        for wheel in reader.list(&directory).unwrap_or_default().into_iter().map(|entry| entry.path()) {
            // A link in a Python that a handler can write could lead to any file.
            let is_plain =
                |route: &Route| route.real == wheel && has_extension(&wheel, &["whl"]) && route.metadata.is_file();
            let Some(route) = reader.follow(&wheel).ok().filter(is_plain) else { continue };
            found.tree.show(&route, Rights::READABLE, Origin::Runtime);
            if wheel.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"pip-")) {
                pip = pip.max(Some(wheel));
            }
        }
        if pip.is_some() {
            return pip;
        }
    }
    None
}

/// Lists the files of the virtual environment. `runners` is the directory of the interpreter's own modules.
fn environment(venv: &str, python: &Python, real: &Path, runners: &Path, pip: Option<&Path>) -> Vec<StartingFile> {
    let link = |name: &str, target: &str| StartingFile::Link { path: format!("{venv}/{name}"), target: target.into() };
    let file = |name: &str, text: String| StartingFile::Text {
        path: format!("{venv}/{name}"),
        is_executable: text.starts_with("#!"),
        text,
    };
    let versioned = python.standard_library.file_name().unwrap_or_default().to_string_lossy();
    let packages = format!("lib/{versioned}/site-packages");
    let (major, minor) = python.version;
    let home = python.prefix.join("bin");
    let settings =
        format!("home = {}\ninclude-system-site-packages = false\nversion = {major}.{minor}\n", home.display());

    // JSON's strings are Python's too.
    let literal = |path: &Path| json!(path.to_string_lossy()).to_string();
    let mut search_path = String::new();
    for directory in &python.site_directories {
        search_path += &format!("import site; site.addsitedir({})\n", literal(directory));
    }
    search_path += &format!("{}\n", runners.display());

    let mut files = vec![
        file("pyvenv.cfg", settings),
        link("bin/python3", &real.to_string_lossy()),
        link("bin/python", "python3"),
        link(&format!("bin/{versioned}"), "python3"),
        file(&format!("{packages}/touba.pth"), search_path),
        link("lib64", "lib"),
    ];
    if let Some(wheel) = pip {
        // On the search path itself, the wheel's index would be read at every start of Python.
        let start = "runpy.run_module('pip', run_name='__main__', alter_sys=True)";
        let text =
            format!("import runpy, sys\nsys.path.insert(0, {})\nif __name__ == '__main__': {start}\n", literal(wheel));
        files.push(file(&format!("{packages}/pip.py"), text));
    }
    files
}

/// Without a network, pip's own error speaks only of certificates.
fn pips_commands(venv: &str, has_network: bool) -> [StartingFile; 2] {
    let pip = format!(r#""{venv}/bin/python3" -m pip "$@""#);
    let note = "touba: this sandbox has no network. Its owner can add packages, or allow an index's hosts.";
    let text = if has_network {
        format!("#!/bin/sh\nexec {pip}\n")
    } else {
        format!("#!/bin/sh\n{pip} && exit\nstatus=$?\n[ \"$1\" != install ] || echo \"{note}\" >&2\nexit $status\n")
    };
    ["pip", "pip3"].map(|name| StartingFile::Text {
        path: format!("{venv}/bin/{name}"),
        text: text.clone(),
        is_executable: true,
    })
}
