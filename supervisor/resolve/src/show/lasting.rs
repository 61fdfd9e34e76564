//! What a lasting sandbox has beside its agent: a shell, the caller's Python, and directories in the scratch space.
//!
//! Its Python is a virtual environment in the scratch space, made from the caller's. That sees the caller's packages as
//! far as they are shown, and pip installs into it and so into the sandbox alone.

use std::path::{Path, PathBuf};

use serde_json::json;
use touba_base::Result;
use touba_base::paths::parent;
use touba_frames::StartingFile;
use touba_policies::Rights;

use super::Findings;
use super::command::{Language, check_interpreter, default_interpreter};
use super::presets::Presets;
use super::programs::{Programs, Runtime};
use crate::host::reader::HostReader;
use crate::python::Python;
use crate::runners;
use crate::view::Lasting;
use crate::view::tree::Origin;

/// The working directory of a sandbox that has no workspace.
pub(crate) const PRIVATE_DIRECTORY: &str = "/.touba/work";
const ENVIRONMENT: &str = "/.touba/venv";
/// Programs expect to write here too.
const LASTING_TEMP: &str = "/var/tmp";
/// Where Debian and Fedora keep the wheel of pip that Python's own builds have in their standard library.
const SYSTEM_WHEELS: &str = "/usr/share/python-wheels";

/// What this stage has found.
pub(crate) struct LastingFindings {
    pub lasting: Lasting,
    pub python: Option<Python>,
    /// Whether that Python has no wheel of pip, so that its installed pip is wanted, if it has one.
    pub lacks_pip: bool,
}

/// `interpreter` is the policy's. Without one, a host that has no Python still gets a sandbox.
pub(crate) fn show(
    reader: &HostReader,
    found: &mut Findings,
    programs: &mut Programs,
    presets: &mut Presets,
    interpreter: Option<&Path>,
) -> Result<LastingFindings> {
    presets.apply_lasting(found, programs)?;
    let mut lasting = Lasting::default();
    lasting.scratch_directories.push(PRIVATE_DIRECTORY.into());
    if !found.tree.shows_anything_near(LASTING_TEMP.as_ref()) {
        lasting.scratch_directories.push(LASTING_TEMP.into());
    }

    let path = match interpreter {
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
    lasting.scratch_directories.push(ENVIRONMENT.into());
    lasting.files = environment(&python, &program.real, parent(&runner), pip.as_deref());
    lasting.interpreter = Some(vec![format!("{ENVIRONMENT}/bin/python3"), runner.to_string_lossy().into()]);

    programs.handlers_path.insert(0, Path::new(ENVIRONMENT).join("bin"));
    found.set_variable("VIRTUAL_ENV", ENVIRONMENT);
    // A cache would only fill the scratch space, and a newer pip could not be fetched.
    found.set_variable("PIP_NO_CACHE_DIR", "1");
    found.set_variable("PIP_DISABLE_PIP_VERSION_CHECK", "1");
    // Otherwise a program's lines would come only when its buffer is full, and never if it is killed.
    found.set_variable("PYTHONUNBUFFERED", "1");
    Ok(LastingFindings { lasting, python: Some(python), lacks_pip: pip.is_none() })
}

/// Gives the path of the wheel from which this Python would install pip. pip can run straight from it.
fn show_wheel_of_pip(reader: &HostReader, found: &mut Findings, python: &Python) -> Option<PathBuf> {
    for directory in [python.standard_library.join("ensurepip/_bundled"), SYSTEM_WHEELS.into()] {
        let wheels = reader.list(&directory).unwrap_or_default().into_iter().map(|entry| entry.path());
        let is_pips =
            |path: &PathBuf| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"pip-"));
        let Some(wheel) = wheels.filter(is_pips).max() else { continue };
        // A link in a Python that a handler can write could lead to any file.
        let Some(route) = reader.follow(&wheel).ok().filter(|route| route.real == wheel) else { continue };
        found.tree.show(&route, Rights::READABLE, Origin::Runtime);
        return Some(wheel);
    }
    None
}

/// Lists the files of the virtual environment. `runners` is the directory of the interpreter's own modules.
fn environment(python: &Python, real: &Path, runners: &Path, pip: Option<&Path>) -> Vec<StartingFile> {
    let link =
        |name: &str, target: &str| StartingFile::Link { path: format!("{ENVIRONMENT}/{name}"), target: target.into() };
    let file = |name: &str, text: String| StartingFile::Text {
        path: format!("{ENVIRONMENT}/{name}"),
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
    for name in ["bin/pip", "bin/pip3"] {
        files.push(file(name, format!("#!/bin/sh\nexec {ENVIRONMENT}/bin/python3 -m pip \"$@\"\n")));
    }
    if let Some(wheel) = pip {
        // On the search path itself, the wheel's index would be read at every start of Python.
        let start = "runpy.run_module('pip', run_name='__main__', alter_sys=True)";
        let text =
            format!("import runpy, sys\nsys.path.insert(0, {})\nif __name__ == '__main__': {start}\n", literal(wheel));
        files.push(file(&format!("{packages}/pip.py"), text));
    }
    files
}
