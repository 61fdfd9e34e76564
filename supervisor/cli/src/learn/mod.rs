//! `touba learn`: runs an example under ever wider drafts until nothing more is denied, and then narrows the last.
//!
//! Every run is confined by its draft, and an entry joins the draft only if the user's own policy covers it. `example`
//! makes one run, `widen` and `search` decide which runs to make, and `report` prints what was found.

mod ceiling;
mod draft;
mod example;
mod report;
mod search;
mod widen;

use serde_json::json;
use serde_json::value::RawValue;
use touba_base::Problem;
use touba_policies::Grant;
use touba_resolve::Target;

use self::example::Example;
use self::search::Findings;
use crate::args::CallArgs;
use crate::print::{self, Format};
use crate::process::block_on;
use crate::{input, status};

pub fn run(args: CallArgs) -> u8 {
    let Some(target) = args.target() else {
        return print::usage(
            "name an example: `touba learn FILE[:FUNCTION] --input …`, or `touba learn -- PROGRAM ARGS…`",
        );
    };
    if args.ask_hosts {
        return print::usage("`touba learn` asks nobody. Give it the hosts that it may try with --allow-host");
    }
    let input = match input::json_flag("--input", args.input.as_deref()) {
        Ok(None) if matches!(target, Target::Function { .. }) => Some(input::empty_object()),
        Ok(input) => input,
        Err(error) => return error.report(),
    };
    let findings = block_on(learn(&args, target, input)).flatten();
    match (findings, args.output.unwrap_or(Format::Text)) {
        (Ok(findings), Format::Json) => report::print_json(&findings),
        (Ok(findings), Format::Text) => report::print_text(&findings),
        (Err(refusal), Format::Json) => print::json(&json!({"ok": false, "error": refusal}), status::REFUSED),
        (Err(refusal), Format::Text) => print::problem(&refusal, status::REFUSED),
    }
}

async fn learn(args: &CallArgs, target: Target, input: Option<Box<RawValue>>) -> Result<Findings, Problem> {
    let mut request = args.policy.request(target)?;
    request.policy.check().map_err(|(_, refusal)| refusal)?;
    // Unless the user says what may be read, the working directory may.
    if request.policy.sandbox.read_paths.is_empty() {
        request.policy.grant(Grant::FilesystemRead);
        request.policy.sandbox.read_paths.push(".".into());
    }
    search::least_policy(Example::new(request, input)?).await
}
