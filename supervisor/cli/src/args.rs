//! The command line. The comments on commands and fields are its help. A doc comment on a struct of arguments would
//! take the place of its command's.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, Subcommand};
use touba_engine::Mechanism;
use touba_resolve::Target;

use crate::changes::args as changes;
use crate::policy_args::PolicyArgs;
use crate::print::Format;
use crate::runs::args as runs;
use crate::tools::args as tools;

/// Runs the tools of AI agents confined, with no root.
#[derive(Parser)]
#[command(name = "touba", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// How to confine. seccomp-landlock needs no namespaces, and promises less [default: bubblewrap-seccomp-landlock]
    #[arg(long, global = true, value_name = "NAME", help_heading = "Mechanism", value_parser = mechanism_parser(), hide_possible_values = true)]
    pub mechanism: Option<Mechanism>,
    /// Under seccomp-landlock, allow a write grant that holds the hooks or settings of git, a client or Touba, which can then be changed
    #[arg(long, global = true, help_heading = "Mechanism")]
    pub unguarded: bool,
}

fn mechanism_parser() -> impl TypedValueParser<Value = Mechanism> {
    PossibleValuesParser::new(Mechanism::ALL.map(Mechanism::name))
        .try_map(|name| Mechanism::named(&name).ok_or("unknown"))
}

// To build the arguments of every command would take longer than to resolve a policy.
#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Call a Python or JavaScript function, or a process handler, and print one outcome as JSON
    #[command(
        override_usage = "touba call [OPTIONS] FILE[:FUNCTION]\n       touba call [OPTIONS] -- PROGRAM [ARGS]..."
    )]
    Call(CallArgs),
    /// Run a command and stream its output
    #[command(override_usage = "touba exec [OPTIONS] -- PROGRAM [ARGS]...")]
    Exec(ExecArgs),
    /// Run a whole coding agent under --dev, with its API's hosts, a key that it never holds and a HOME of its own
    #[command(override_usage = "touba agent NAME [OPTIONS] [-- ARGS...]")]
    Agent(AgentArgs),
    /// Answer the questions of --ask-hosts here, for an agent or any program that has its own terminal
    Answer,
    /// Answer JSON-RPC 2.0 requests on stdio, a message a line, for runtimes and the SDKs
    Serve(ServeArgs),
    /// Qualify this host by attempting, confined, each kind of denied action
    Probe {
        /// Print, in place of the checks, the AppArmor profile for this copy of Touba. Root must own it
        #[arg(long, conflicts_with = "output")]
        apparmor_profile: bool,
        #[arg(long, value_enum, value_name = "FORMAT", default_value = "text")]
        output: Format,
    },
    /// Show or check the rights that a call or command would get
    #[command(subcommand)]
    Policy(PolicyCommand),
    /// Draft the least policy for an example, by running it several times. The policy's flags bound the draft
    #[command(
        override_usage = "touba learn [OPTIONS] FILE[:FUNCTION]\n       touba learn [OPTIONS] -- PROGRAM [ARGS]..."
    )]
    Learn(CallArgs),
    /// Write a small project that works as it is: an orders review with a step that needs approval
    Init(runs::InitArgs),
    /// Work out a project's manifest, lock and run plans
    Prepare(runs::PrepareArgs),
    /// Admit a prepared project, and run its entry
    Run(runs::RunArgs),
    /// Show the call that a run waits at, and allow it
    Approve(runs::DecideArgs),
    /// Show the call that a run waits at, and refuse it
    Reject(runs::DecideArgs),
    /// Settle a call that began and has no recorded end
    Resolve(runs::ResolveArgs),
    /// Show, verify, replay or purge the record of a run. Show or verify that of a workspace
    #[command(subcommand)]
    Journal(runs::JournalCommand),
    /// Offer six bounded tools on a workspace to a coding agent, over MCP on stdio
    Mcp(tools::McpArgs),
    /// Call one agent tool, and print one outcome as JSON
    Tool(tools::ToolArgs),
    /// List or show what each command or tool call changed, or free the room that those records take
    Changes(changes::ChangesArgs),
    /// Put back what a command or tool call changed
    Undo(changes::UndoArgs),
    /// List, compare or restore the versions that the agent tools have replaced
    History(tools::ReviewArgs<tools::HistoryCommand>),
    /// List, show, apply or reject the writes that an agent has proposed
    Proposals(tools::ReviewArgs<tools::ProposalsCommand>),
    /// Serve a console on 127.0.0.1, to review, run, approve and audit projects in a browser
    #[command(override_usage = "touba studio [OPTIONS] [-- AUTHOR [ARGS]...]")]
    Studio(crate::studio::StudioArgs),
    /// Print a JSON Schema or another file that comes with Touba
    Contract {
        /// Such as policy, manifest, hardened-profile, container-seccomp, studio.openapi or openai-author
        name: String,
    },
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
    /// Print Touba's version
    Version {
        /// The same as --output json
        #[arg(long)]
        json: bool,
        #[arg(long, value_enum, value_name = "FORMAT", default_value = "text")]
        output: Format,
    },
    #[command(name = touba_engine::probe::AGENT_COMMAND, hide = true)]
    ProbeAgent { task: String },
    #[command(name = touba_engine::lasting::AGENT_COMMAND, hide = true)]
    SandboxAgent,
    #[command(name = touba_resolve::runners::STRIP_TYPES_COMMAND, hide = true)]
    StripTypes {
        entry: PathBuf,
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        command: Vec<OsString>,
    },
    #[command(name = touba_tools::PARSER_COMMAND, hide = true)]
    SymbolParser { query: String },
    #[command(name = touba_studio::WORKER_COMMAND, hide = true)]
    StudioWorker,
    #[command(name = touba_workspace::guards::JANITOR_COMMAND, hide = true)]
    Janitor { projects: Vec<PathBuf> },
    #[command(name = touba_workspace::changes::WATCHER_COMMAND, hide = true)]
    Watcher { place: PathBuf, recording: i64 },
    #[command(hide = true)]
    ManPages { directory: PathBuf },
}

#[derive(Subcommand)]
pub enum PolicyCommand {
    /// Print the resolved rights. Takes the arguments of call or exec
    Show(InspectArgs),
    /// Check that this host can enforce them, without running the handler. Takes the arguments of call or exec
    Check(InspectArgs),
}

// The arguments of `call`, which `learn` and `policy` take too.
#[derive(Args)]
pub struct CallArgs {
    /// A file of Python, JavaScript or TypeScript. The function is `handle` or the default export, unless one is named
    #[arg(value_name = "FILE[:FUNCTION]", conflicts_with = "program")]
    function: Option<OsString>,
    /// A process handler and its arguments
    #[arg(last = true, value_name = "PROGRAM")]
    program: Vec<OsString>,
    /// The input: JSON, @FILE, or - for stdin [default: {}]
    #[arg(long, value_name = "JSON|@FILE|-", allow_hyphen_values = true)]
    pub input: Option<OsString>,
    /// json prints the outcome; text prints the value alone
    #[arg(long, value_enum, value_name = "FORMAT")]
    pub output: Option<Format>,
    /// Append each failure's code, class and position to this file, as a line of JSON
    #[arg(long, value_name = "FILE")]
    pub handler_diagnostics: Option<PathBuf>,
    /// Show what the handler prints, with its tracebacks. For its author: this can reveal its data
    #[arg(long)]
    pub show_stderr: bool,
    /// Say on stderr what is denied, and which flag would allow it. For an author: paths can hold data
    #[arg(long)]
    pub explain: bool,
    /// Ask whether a host that is not listed may be reached. The connection waits meanwhile
    #[arg(long)]
    pub ask_hosts: bool,
    #[command(flatten)]
    pub policy: PolicyArgs,
}

// The arguments of `exec`.
#[derive(Args)]
pub struct ExecArgs {
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    pub program: Vec<OsString>,
    /// text streams the output; json captures it in an outcome
    #[arg(long, value_enum, value_name = "FORMAT", default_value = "text")]
    pub output: Format,
    /// Say on stderr what is denied, and which flag would allow it. For an author: paths can hold data
    #[arg(long)]
    pub explain: bool,
    /// Ask whether a host that is not listed may be reached. The connection waits meanwhile
    #[arg(long)]
    pub ask_hosts: bool,
    #[command(flatten)]
    pub policy: PolicyArgs,
}

// The arguments of `agent`.
#[derive(Args)]
pub struct AgentArgs {
    /// claude, codex, gemini, opencode, or a profile of your own
    #[arg(value_name = "NAME")]
    pub name: String,
    /// The agent's own arguments
    #[arg(last = true, value_name = "ARGS")]
    pub arguments: Vec<OsString>,
    /// Say on stderr what is denied, and which flag would allow it. For an author: paths can hold data
    #[arg(long)]
    pub explain: bool,
    /// Ask whether a host that is not listed may be reached. The connection waits meanwhile
    #[arg(long)]
    pub ask_hosts: bool,
    #[command(flatten)]
    pub policy: PolicyArgs,
}

// The arguments of `policy show` and `policy check`.
#[derive(Args)]
pub struct InspectArgs {
    /// Look at what `touba agent NAME` would get
    #[arg(long, value_name = "NAME", conflicts_with_all = ["function", "program"])]
    pub agent: Option<String>,
    #[command(flatten)]
    pub call: CallArgs,
}

// The arguments of `serve`.
#[derive(Args)]
pub struct ServeArgs {
    /// Admit a run, and let the client call its bindings and nothing else
    #[arg(long, value_name = "FILE")]
    pub run_plan: Option<PathBuf>,
    #[command(flatten)]
    pub run: runs::PlannedRunArgs,
    /// Append each failure's code, class and position to this file, as a line of JSON
    #[arg(long, value_name = "FILE")]
    pub handler_diagnostics: Option<PathBuf>,
    /// Show what handlers print, with their tracebacks. For their author: this can reveal their data
    #[arg(long)]
    pub show_stderr: bool,
}

impl CallArgs {
    /// The function or the program that is named, if one is.
    pub fn target(&self) -> Option<Target> {
        if let Some(function) = &self.function {
            return Some(function_target(function));
        }
        if self.program.is_empty() { None } else { Some(Target::Program(self.program.clone())) }
    }
}

/// Reads `FILE` or `FILE:FUNCTION`. A file's own name may hold a colon.
pub fn function_target(text: &OsStr) -> Target {
    let bytes = text.as_bytes();
    if let Some(colon) = bytes.iter().rposition(|byte| *byte == b':')
        && !bytes[colon..].contains(&b'/')
        && !Path::new(text).is_file()
    {
        let file = OsStr::from_bytes(&bytes[..colon]);
        let name = String::from_utf8_lossy(&bytes[colon + 1..]);
        return Target::Function { file: file.into(), name: Some(name.into_owned()) };
    }
    Target::Function { file: text.into(), name: None }
}
