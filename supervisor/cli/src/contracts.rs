//! `touba contract`: the files of `contracts`, built in.

use crate::{print, status};

macro_rules! contracts {
    ($($name:literal)*) => {
        const CONTRACTS: &[(&str, &str)] = &[
            ("hardened-profile", touba_runs::PROFILE),
            $((concat!($name, ".schema"), include_str!(concat!("../../../contracts/", $name, ".schema.json"))),)*
            ("container-seccomp", include_str!("../../../packaging/containers/seccomp.json")),
            ("openai-author", include_str!("../../studio/openai_author.py")),
            ("studio.openapi", include_str!("../../../contracts/studio.openapi.json")),
        ];
    };
}

contracts!("policy" "outcome" "exec-outcome" "probe" "project" "manifest" "hardened-profile" "lock" "run-plan" "checkpoint" "prepare" "run" "journal" "harness" "tool-outcome" "tool-journal");

/// The text of a contract, by its name without `.json`.
pub fn find(name: &str) -> Option<&'static str> {
    CONTRACTS.iter().find(|(known, _)| *known == name).map(|(_, text)| *text)
}

/// Prints a contract. It may also be named by its file, and a schema without `.schema`.
pub fn run(name: &str) -> u8 {
    let name = name.trim_end_matches(".json").replace('/', "-");
    match find(&name).or_else(|| find(&format!("{name}.schema"))) {
        Some(text) => print::result(text.trim_end(), status::DONE),
        None => {
            let names: Vec<_> = CONTRACTS.iter().map(|(name, _)| *name).collect();
            print::usage(&format!("there is no such contract. There are: {}", names.join(", ")))
        }
    }
}
