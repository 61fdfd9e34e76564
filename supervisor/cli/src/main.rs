//! The `touba` command.

mod about;
mod args;
mod contracts;
mod diagnostics;
mod explain;
mod input;
mod learn;
mod policy_args;
mod print;
mod probe;
mod run;
mod runs;
mod serve;
mod show;
mod signals;
mod studio;
mod tools;
mod units;

use std::process::ExitCode;

use clap::Parser;
use clap::error::{ContextKind, ContextValue};
use tracing_subscriber::filter::{Targets, filter_fn};
use tracing_subscriber::prelude::*;

use crate::args::{Cli, Command, Format};

/// The exit statuses that the manual lists.
mod status {
    pub const DONE: u8 = 0;
    pub const FAILED: u8 = 1;
    pub const USAGE: u8 = 2;
    pub const PENDING: u8 = 75;
    pub const TIMED_OUT: u8 = 124;
    pub const REFUSED: u8 = 125;
    pub const NOT_FOUND: u8 = 127;
    pub const SIGNALLED: u8 = 128;
}

/// The kernel's default soft limit on open files. A lower one is raised to this, where the hard limit allows.
const USUAL_OPEN_FILES: u64 = 1024;

fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(mut error) => {
            drop_far_suggestion(&mut error);
            let _ = error.print();
            // Any other status could be mistaken for the command's own.
            let is_exec = std::env::args_os().nth(1).is_some_and(|word| word == "exec");
            let failed = if is_exec { status::REFUSED } else { status::USAGE };
            return if error.use_stderr() { failed } else { status::DONE }.into();
        }
    };
    start_log();
    touba_engine::allow_open_files(USUAL_OPEN_FILES);
    ExitCode::from(match cli.command {
        Command::Call(call) => run::call(call),
        Command::Exec(exec) => run::exec(exec),
        Command::Serve(serve) => serve::run(serve),
        Command::Probe { apparmor_profile: true, .. } => probe::apparmor_profile(),
        Command::Probe { output, .. } => probe::run(output),
        Command::Policy(command) => show::run(command),
        Command::Learn(call) => learn::run(call),
        Command::Init(init) => runs::project::init(init),
        Command::Prepare(prepare) => runs::project::prepare(prepare),
        Command::Run(run) => runs::run(run),
        Command::Approve(decide) => runs::decide::decide(decide, true),
        Command::Reject(decide) => runs::decide::decide(decide, false),
        Command::Resolve(resolve) => runs::decide::resolve(resolve),
        Command::Journal(command) => runs::journal::run(command),
        Command::Mcp(mcp) => tools::mcp(mcp),
        Command::Tool(tool) => tools::tool(tool),
        Command::History(review) => tools::review::history(review),
        Command::Proposals(review) => tools::review::proposals(review),
        Command::Studio(args) => studio::run(args),
        Command::Janitor { projects } => {
            touba_policies::steering::run_janitor(&projects);
            status::DONE
        }
        Command::StudioWorker => studio::work(),
        Command::SymbolParser { query } => touba_tools::run_parser(&query).map_or(status::FAILED, |()| status::DONE),
        Command::Contract { name } => contracts::run(&name),
        Command::Completions { shell } => about::completions(shell),
        Command::ManPages { directory } => about::man_pages(&directory),
        Command::Version { json, output } => about::version(json || output == Format::Json),
        Command::ProbeAgent { task } => print::result(&touba_engine::probe::agent(&task), status::DONE),
    })
}

/// clap suggests any flag that begins alike, such as `--allow-process` for `--allow-read`, which is another right.
fn drop_far_suggestion(error: &mut clap::Error) {
    let (Some(ContextValue::String(typed)), Some(ContextValue::String(suggested))) =
        (error.get(ContextKind::InvalidArg), error.get(ContextKind::SuggestedArg))
    else {
        return;
    };
    let is_cut_short = suggested.strip_prefix(typed).is_some_and(|rest| !rest.contains('-'));
    if !is_cut_short && touba_base::spelling::nearest(typed, [suggested.as_str()]).is_none() {
        error.remove(ContextKind::SuggestedArg);
    }
}

/// The log speaks of the launch alone. No input, argument, variable or output ever enters it.
fn start_log() {
    let Some(filter) = std::env::var("TOUBA_LOG").ok().filter(|filter| !filter.is_empty()) else { return };
    match filter.parse::<Targets>() {
        Ok(targets) => {
            // The MCP library would log whole messages.
            let is_own = filter_fn(|event| event.target().starts_with("touba"));
            let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
            tracing_subscriber::registry().with(lines.with_filter(targets).with_filter(is_own)).init();
        }
        Err(error) => print::note(&format!("TOUBA_LOG is ignored: {error}")),
    }
}

fn block_on<T>(work: impl Future<Output = T>) -> Result<T, touba_base::Refusal> {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(touba_engine::exhausted)?;
    let done = runtime.block_on(work);
    // A thread that is still staging files for a cancelled call must not hold up the exit.
    runtime.shutdown_background();
    Ok(done)
}
