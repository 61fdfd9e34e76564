//! The agent tools, one to a file. The comments on the fields of their inputs and outputs are what a model reads.

mod ast_inspect;
mod execute_process;
mod gate_eval;
mod replace_file_content;
pub(crate) mod run_code;
mod view_file;
mod write_to_file;

use touba_base::spelling::hint_for_unknown;
use touba_base::{Result, ToolCode};

use crate::quoted;
use crate::settings::ToolSettings;
use crate::tool::Tool;

/// Every tool, in the order in which a client is told of them.
pub(crate) const TOOLS: &[Tool] = &[
    execute_process::TOOL,
    view_file::TOOL,
    write_to_file::TOOL,
    replace_file_content::TOOL,
    ast_inspect::TOOL,
    gate_eval::TOOL,
    run_code::TOOL,
];

/// Finds a tool by the name that a model gave.
pub(crate) fn tool_named(name: &str, settings: &ToolSettings) -> Result<&'static Tool> {
    let known = || TOOLS.iter().filter(|tool| tool.name != run_code::NAME || settings.runs_code);
    known().find(|tool| tool.name == name).ok_or_else(|| {
        let hint = match name {
            run_code::NAME => "The user can turn it on, with `harness.run_code` in the settings.".into(),
            _ => hint_for_unknown(name, "tools", known().map(|tool| tool.name)),
        };
        ToolCode::Unknown.because(format!("there is no tool {}", quoted(name)), hint)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_tool_has_a_name_of_its_own_and_a_subject_among_its_keys() {
        for tool in TOOLS {
            assert_eq!(TOOLS.iter().filter(|other| other.name == tool.name).count(), 1, "{}", tool.name);
            let input = (tool.schemas)().input;
            assert!(tool.subject.is_none_or(|key| input["properties"][key]["type"] == "string"), "{}", tool.name);
            assert_eq!(input["additionalProperties"], false, "{} must refuse an unknown key", tool.name);
        }
    }
}
