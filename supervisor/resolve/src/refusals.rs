//! The refusals that several stages give, so that they are worded alike.

use std::path::Path;

use touba_base::{Problem, RefusalCode};

/// Refuses a path. `label` says what the path is to the user, such as "read path", and `flaw` ends the sentence.
pub fn invalid_path(label: &str, path: &Path, flaw: impl AsRef<str>, hint: impl Into<String>) -> Problem {
    RefusalCode::PathInvalid.because(format!("the {label} {} {}", path.display(), flaw.as_ref()), hint)
}

/// Refuses a path that leads to `real` through a `link` in a place that a handler can write.
pub(crate) fn planted_link(label: &str, path: &Path, link: &Path, real: &Path) -> Problem {
    let flaw = format!("goes through the link {}, which a handler could have planted", link.display());
    invalid_path(label, path, flaw, format!("If you mean {}, name that path.", real.display()))
}

/// Refuses a program that is not there, which a shell reports as 127.
pub(crate) fn missing_program(program: &Path, flaw: &str) -> Problem {
    let message = format!("the program {} {flaw}", program.display());
    Problem { program_missing: true, ..RefusalCode::ExecutionFailed.because(message, "Install it, or give its path.") }
}

/// Refuses a program that is there, but that the kernel would not start.
pub(crate) fn unrunnable_program(program: &Path, cause: &str, hint: &str) -> Problem {
    RefusalCode::ExecutionFailed.because(format!("cannot run {}: {cause}", program.display()), hint)
}

/// The warning for a denied or protected path that no grant is near. It was usually written as in `.gitignore`.
pub fn outside_every_grant(label: &str, path: &Path) -> String {
    let path = path.display();
    format!(
        "The {label} {path} lies outside every grant, so it hides nothing and protects nothing. Check where it \
         starts: unlike in .gitignore, a leading / means the host's root directory."
    )
}
