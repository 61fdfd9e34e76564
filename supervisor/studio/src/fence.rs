//! Sets the fence around a project, and words what the operator is told when the project asks for more.

use std::path::PathBuf;

use touba_base::{Problem, StudioCode};
use touba_policies::preset::RESERVED;
use touba_runs::{Allowance, Fence, Violation};

/// Makes the fence of the project whose directory has the real path `project`.
pub(crate) fn fence_around(project: PathBuf, allowance: Allowance) -> Fence {
    Fence { project, allowance, refuse: refusal_of }
}

/// Says what is not allowed, and which flag would allow it, if one can.
pub(crate) fn refusal_of(violation: Violation) -> Problem {
    let with_flag =
        |flag: &str| format!("Change the project or, if you mean to allow that, start Studio with `{flag}`.");
    let code = StudioCode::RightNotAllowed;
    match violation {
        Violation::FileOutside(name) => code.because(
            format!("{name} leads outside the project"),
            "Keep the source, the manifest, the profile and the lock in the project's directory.",
        ),
        Violation::Unconfined => {
            code.because("Studio runs no unconfined binding", "Set its `sandbox.required` to true.")
        }
        Violation::Dev => code.because(
            "Studio does not give `sandbox.dev`, which reaches beyond the project",
            "Name the paths and presets that the binding needs.",
        ),
        Violation::Preset(name) => code.because(
            format!("Studio gives only the built-in presets {}, and not `{name}`", RESERVED.join(", ")),
            "Name its programs in `sandbox.allowed_commands`, and its files in `sandbox.read_paths`.",
        ),
        Violation::WholeNetwork => {
            code.because("it asks for the host's whole network", "Name its hosts in `sandbox.network_hosts`.")
        }
        Violation::SecretValue(name) => code.because(
            format!("it asks for the value of {name}, which it could send anywhere"),
            "Name that secret's hosts in `sandbox.secret_hosts`. The handler then gets a placeholder.",
        ),
        Violation::SecretHost { name, host } => {
            code.because(format!("it would send {name} to {host}"), with_flag(&format!("--secret {name}@{host}")))
        }
        Violation::Host(host) => {
            code.because(format!("it would reach {host}"), with_flag(&format!("--allow-host {host}")))
        }
        Violation::Path(path) => {
            code.because(format!("{} lies outside the project", path.display()), with_flag("--allow-path DIR"))
        }
    }
}
