//! One check for each parser. Beside what it asserts, none may panic or hang on any input.
//!
//! `make fuzz` runs them under libFuzzer, and `make test` on the files in `inputs` and on seeded changes to those.

pub mod agent;
pub mod journal;
pub mod messages;
pub mod network;
pub mod proxy;
pub mod texts;

// The parsers that their crates keep private are compiled here from the same files.
#[path = "../../../supervisor/runs/src/budget.rs"]
#[expect(dead_code)]
mod budget;
#[path = "../../../supervisor/cli/src/serve/framing.rs"]
#[expect(dead_code)]
mod framing;
#[path = "../../../supervisor/resolve/src/git_config/syntax.rs"]
mod git_syntax;
#[path = "../../../supervisor/resolve/src/python/marker.rs"]
mod marker;
#[path = "../../../supervisor/tools/src/mcp_stdio.rs"]
#[expect(dead_code)]
mod mcp_stdio;
#[path = "../../../supervisor/runs/src/source.rs"]
mod source;
#[allow(dead_code)]
#[path = "../../../supervisor/runs/src/source_rules.rs"]
mod source_rules;

/// Says whether the input was accepted.
pub type Check = fn(&[u8]) -> bool;

pub const TARGETS: [(&str, Check); 11] = [
    ("agent", agent::check),
    ("plan", messages::plan),
    ("report", messages::report),
    ("framing", messages::framing),
    ("source", texts::source),
    ("policy", texts::policy),
    ("settings", texts::settings),
    ("proxy", proxy::check),
    ("names", network::names),
    ("reply", network::reply),
    ("journal", journal::check),
];
