//! The runners: Touba's own code that runs inside a sandbox, as untrusted as the handler that it calls.
//!
//! Their sources are in `runners/`, at the top of the repository. They name the descriptors below by number.

use std::path::PathBuf;

use crate::view::tree::FileTree;

/// The socket on which a run's entry makes its calls.
pub const CALLS_DESCRIPTOR: i32 = 60;
/// The pipe from which a function's runner reads the input. A runner has pipes of its own, so that nothing that the
/// function prints or reads can disturb them.
pub const INPUT_DESCRIPTOR: i32 = 61;
/// The pipe to which it writes the result.
pub const RESULT_DESCRIPTOR: i32 = 62;
/// The pipe on which it describes a failure to the launcher.
pub const FAULT_DESCRIPTOR: i32 = 63;
/// This is set if a runner is also to describe a failure in words, on the pipe of the result.
pub(crate) const DETAIL_VARIABLE: &str = "TOUBA_ERROR_DETAIL";
/// This is set inside a binding's sandbox, where `confine` has nothing to add. Trusted host code does not get it, so there
/// `confine` still confines.
pub const BINDING_VARIABLE: &str = "TOUBA_IN_BINDING";
/// The hidden command of `touba` that turns a TypeScript handler into JavaScript inside its sandbox, and then runs Node.
pub const STRIP_TYPES_COMMAND: &str = "strip-types";

pub(crate) struct Runner {
    /// Where it appears, beneath Touba's own directory.
    name: &'static str,
    source: &'static str,
}

macro_rules! runner {
    ($directory:literal, $file:literal) => {
        Runner { name: concat!($directory, $file), source: include_str!(concat!("../../../runners/", $file)) }
    };
}

pub(crate) const PYTHON_FUNCTION: Runner = runner!("runner/", "runner.py");
pub(crate) const PYTHON_FAILURE: Runner = runner!("runner/", "failure.py");
pub(crate) const PYTHON_BINDING: Runner = runner!("runner/", "binding.py");
pub(crate) const PYTHON_BYTECODE: Runner =
    Runner { name: "runner/bytecode/sitecustomize.py", source: include_str!("../../../runners/bytecode.py") };
/// The program that makes what [`PYTHON_BYTECODE`] reads.
pub const PYTHON_COMPILER: &str = include_str!("../../../runners/compiler.py");
pub(crate) const PYTHON_TEMPLATE: Runner = runner!("runner/", "template.py");
pub(crate) const PYTHON_ENTRY: Runner = runner!("runner/", "entry.py");
pub(crate) const PYTHON_OBSERVER: Runner = runner!("observed/", "sitecustomize.py");
pub(crate) const PYTHON_INTERPRETER: Runner = runner!("python/", "touba_interpreter.py");
pub(crate) const PYTHON_DISPLAY: Runner = runner!("python/", "touba_display.py");
pub(crate) const PYTHON_PLOTS: Runner = runner!("python/", "touba_plots.py");
pub(crate) const NODE_FUNCTION: Runner = runner!("runner/", "runner.cjs");
pub(crate) const NODE_ENTRY: Runner = runner!("runner/", "entry.cjs");
pub(crate) const NODE_TYPESCRIPT: Runner = runner!("runner/", "typescript.cjs");
pub(crate) const NODE_PROXY: Runner = runner!("", "proxy.cjs");

impl Runner {
    /// Puts the runner into a sandbox, and gives its path there.
    pub fn show(&self, tree: &mut FileTree) -> PathBuf {
        let path = tree.own_directory().join(self.name);
        tree.add_text(&path, self.source);
        path
    }
}

/// Gives the place of a binding's `configuration`, which is beside the runners.
pub(crate) fn configuration_file(tree: &FileTree) -> PathBuf {
    tree.own_directory().join("runner/configuration.json")
}
