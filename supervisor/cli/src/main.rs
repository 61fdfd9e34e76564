//! The `touba` command. It turns a command line into calls of the other crates, and their results into text or JSON.
//!
//! [`args`] defines the commands, and `main` hands each to the module of its name, which returns an exit [`status`].
//! For `touba call`, [`policy_args`] makes a request of the flags, [`run`] has the engine resolve and launch it, and
//! [`print`] writes the outcome. [`serve`] does the same for each line of its input.
//!
//! A policy's flags are not listed here. They come from the table in [`touba_policies::options`].

mod about;
mod args;
mod ask;
mod changes;
mod contracts;
mod diagnostics;
mod explain;
mod input;
mod journal;
mod learn;
mod policy_args;
mod print;
mod probe;
mod process;
mod run;
mod runs;
mod serve;
mod show;
mod signals;
mod status;
mod studio;
mod tools;

use std::process::ExitCode;

use clap::Parser;
use clap::error::{ContextKind, ContextValue};

use crate::args::{Cli, Command, PolicyCommand};
use crate::print::Format;
use crate::runs::decide::Decision;

fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => return report_usage(error).into(),
    };
    process::start_log();
    touba_engine::allow_open_files(process::USUAL_OPEN_FILES);
    touba_engine::Choice::set_flags(cli.mechanism, cli.unguarded);
    dispatch(cli.command).into()
}

fn dispatch(command: Command) -> u8 {
    match command {
        Command::Call(args) => run::call(args),
        Command::Exec(args) => run::exec(args),
        Command::Agent(args) => run::agent(args),
        Command::Answer => ask::answer(),
        Command::Serve(args) => serve::run(args),
        Command::Probe { apparmor_profile: true, .. } => probe::apparmor_profile(),
        Command::Probe { output, .. } => probe::run(output),
        Command::Policy(PolicyCommand::Show(args)) => show::show(&args),
        Command::Policy(PolicyCommand::Check(args)) => show::check(&args),
        Command::Learn(args) => learn::run(args),
        Command::Init(args) => runs::project::init(args),
        Command::Prepare(args) => runs::project::prepare(args),
        Command::Run(args) => runs::run(args),
        Command::Approve(args) => runs::decide::decide(args, Decision::Approve),
        Command::Reject(args) => runs::decide::decide(args, Decision::Reject),
        Command::Resolve(args) => runs::decide::resolve(args),
        Command::Journal(command) => journal::run(command),
        Command::Mcp(args) => tools::mcp(args),
        Command::Tool(args) => tools::tool(args),
        Command::Changes(args) => changes::changes(args),
        Command::Undo(args) => changes::undo(args),
        Command::History(args) => tools::review::history(args),
        Command::Proposals(args) => tools::review::proposals(args),
        Command::Studio(args) => studio::run(args),
        Command::Janitor { projects } => {
            touba_workspace::guards::run_janitor(&projects);
            status::DONE
        }
        Command::Watcher { place, recording } => {
            touba_workspace::changes::run_watcher(&place, recording);
            status::DONE
        }
        Command::SandboxAgent => touba_sandbox_agent::run().map_or(status::FAILED, |()| status::DONE),
        Command::StripTypes { entry, command } => {
            let Err(error) = touba_typescript::run(&entry, &command);
            print::note(&format!("cannot turn {} into JavaScript: {error}", entry.display()));
            status::FAILED
        }
        Command::StudioWorker => studio::work(),
        Command::SymbolParser { query } => touba_tools::run_parser(&query).map_or(status::FAILED, |()| status::DONE),
        Command::Contract { name } => contracts::run(&name),
        Command::Completions { shell } => about::completions(shell),
        Command::ManPages { directory } => about::man_pages(&directory),
        Command::Version { json: true, .. } => about::version(Format::Json),
        Command::Version { output, .. } => about::version(output),
        Command::ProbeAgent { task } => print::result(&touba_engine::probe::agent(&task), status::DONE),
    }
}

/// Prints what clap has to say, which may be the help or the version, and returns the exit status.
fn report_usage(mut error: clap::Error) -> u8 {
    drop_far_suggestion(&mut error);
    let _ = error.print();
    if !error.use_stderr() {
        return status::DONE;
    }
    // For `exec` and `agent`, any other status could be mistaken for the command's own.
    let is_exec = std::env::args_os().nth(1).is_some_and(|word| word == "exec" || word == "agent");
    if is_exec { status::REFUSED } else { status::USAGE }
}

/// clap suggests any flag that begins alike, such as `--allow-process` for `--allow-read`, which is another right.
fn drop_far_suggestion(error: &mut clap::Error) {
    let Some(ContextValue::String(typed)) = error.get(ContextKind::InvalidArg) else { return };
    let Some(ContextValue::String(suggested)) = error.get(ContextKind::SuggestedArg) else { return };
    let is_cut_short = suggested.strip_prefix(typed).is_some_and(|rest| !rest.contains('-'));
    let is_misspelt = touba_base::spelling::nearest(typed, [suggested.as_str()]).is_some();
    if !is_cut_short && !is_misspelt {
        error.remove(ContextKind::SuggestedArg);
    }
}
