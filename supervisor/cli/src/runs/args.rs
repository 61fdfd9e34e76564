//! The arguments of the commands for runs. The comments on commands and fields are their help.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Subcommand, ValueEnum};

use crate::print::Format;

// The choice between text and JSON.
#[derive(Args)]
pub struct OutputArgs {
    #[arg(
        long = "output",
        value_enum,
        value_name = "FORMAT",
        default_value = "text",
        default_value_if("json", "true", "json")
    )]
    pub format: Format,
    /// The same as --output json
    #[arg(long, conflicts_with = "format")]
    json: bool,
}

// The arguments of `init`.
#[derive(Args)]
pub struct InitArgs {
    /// It is made if need be. No file in it is replaced
    #[arg(default_value = ".")]
    pub directory: PathBuf,
    #[command(flatten)]
    pub output: OutputArgs,
}

/// What `prepare` does with what it works out.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum ModeArg {
    /// Show the inventory and what would change
    Plan,
    /// Write the manifest, the lock and the run plans
    Write,
    /// Name what has drifted, and exit with 1 if anything has
    Check,
}

// The arguments of `prepare`.
#[derive(Args)]
pub struct PrepareArgs {
    #[arg(long, value_enum, default_value = "plan")]
    pub mode: ModeArg,
    /// One of the project's run profiles [default: all]
    #[arg(long, value_name = "NAME")]
    pub profile: Option<String>,
    /// Changes to merge into the manifest's `bindings` and `run_limits`
    #[arg(long, value_name = "JSON|@FILE|-")]
    pub host_decisions_json: Option<OsString>,
    /// The same as --host-decisions-json @FILE
    #[arg(long, value_name = "FILE", conflicts_with = "host_decisions_json")]
    pub host_decisions: Option<PathBuf>,
    #[command(flatten)]
    pub output: OutputArgs,
}

// What every command with `--run-plan` takes.
#[derive(Args)]
#[group(requires = "run_plan", multiple = true)]
pub struct PlannedRunArgs {
    /// Where to stop for a call that needs approval
    #[arg(long, value_name = "FILE")]
    pub human_checkpoint_out: Option<PathBuf>,
    /// The run's input: JSON, @FILE, or - for stdin [default: {}]
    #[arg(long, value_name = "JSON|@FILE|-", allow_hyphen_values = true)]
    pub input: Option<OsString>,
    /// Go on with a run [default: the checkpoint's, else the latest]
    #[arg(long, value_name = "RUN_ID", num_args = 0..=1)]
    pub resume: Option<Option<String>>,
    /// Sign the journal with this Ed25519 key, in PEM
    #[arg(long, value_name = "FILE")]
    pub signing_key: Option<PathBuf>,
    /// Run bindings without `sandbox.required` as trusted host code. The hardened profile refuses this
    #[arg(long)]
    pub allow_unconfined: bool,
}

// The arguments of `run`.
#[derive(Args)]
pub struct RunArgs {
    /// From `touba prepare`, such as .touba/build/hardened/touba.run-plan.json
    #[arg(long, value_name = "FILE")]
    pub run_plan: PathBuf,
    #[command(flatten)]
    pub run: PlannedRunArgs,
    /// Append each failure's code, class and position to this file, as a line of JSON
    #[arg(long, value_name = "FILE")]
    pub handler_diagnostics: Option<PathBuf>,
    /// Show what handlers print, with their tracebacks. The hardened profile refuses this
    #[arg(long)]
    pub show_stderr: bool,
    /// Say on stderr what is denied. The hardened profile refuses this
    #[arg(long)]
    pub explain: bool,
    #[command(flatten)]
    pub output: OutputArgs,
}

// The arguments of `approve` and `reject`.
#[derive(Args)]
pub struct DecideArgs {
    pub checkpoint: PathBuf,
    /// Do not ask
    #[arg(long)]
    pub yes: bool,
    #[command(flatten)]
    pub output: OutputArgs,
}

// The arguments of `resolve`.
#[derive(Args)]
pub struct ResolveArgs {
    #[command(flatten)]
    pub run: RunIdArgs,
    /// It had its effect, and this is its result
    #[arg(long, value_name = "JSON|@FILE|-", allow_hyphen_values = true, required_unless_present = "retry")]
    pub done: Option<OsString>,
    /// Make it again, under the same call id
    #[arg(long, conflicts_with = "done")]
    pub retry: bool,
    /// Which call, if several are unsettled [default: the oldest]
    #[arg(long, value_name = "CALL_ID")]
    pub call: Option<String>,
}

// The run that a command is about.
#[derive(Args)]
pub struct RunIdArgs {
    pub run_id: String,
    #[command(flatten)]
    pub output: OutputArgs,
}

// The run or the workspace whose journal a command is about.
#[derive(Args)]
pub struct JournalChoiceArgs {
    #[arg(required_unless_present = "workspace")]
    pub run_id: Option<String>,
    /// The journal of the agent tools in this workspace, in place of a run's
    #[arg(long, value_name = "DIR", conflicts_with = "run_id")]
    pub workspace: Option<PathBuf>,
    #[command(flatten)]
    pub output: OutputArgs,
}

// The commands of `journal`.
#[derive(Subcommand)]
pub enum JournalCommand {
    /// Print the records
    Show(JournalChoiceArgs),
    /// Check that no record was edited, moved or cut off, and no stored value changed
    Verify {
        #[command(flatten)]
        chosen: JournalChoiceArgs,
        /// Also check that it was not rewritten, against this Ed25519 key in PEM
        #[arg(long, value_name = "FILE", conflicts_with = "workspace")]
        public_key: Option<PathBuf>,
    },
    /// Run the entry against the recorded results, with no effect, and report any divergence
    Replay(RunIdArgs),
    /// Remove the stored inputs and results. The journal stays
    Purge(RunIdArgs),
}
