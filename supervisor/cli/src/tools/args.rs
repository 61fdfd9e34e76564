//! The arguments of the commands for agent tools. The comments on commands and fields are their help.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Subcommand};

use crate::runs::args::{OutputArgs, PlannedRunArgs};

// The workspace, and the file that has its settings.
#[derive(Args)]
pub struct WorkspaceArgs {
    /// The directory that the tools work on [default: .]
    #[arg(long, value_name = "DIR", global = true)]
    pub workspace: Option<PathBuf>,
    /// A JSON file with `harness` settings [default: the workspace's prumo.json or touba.project.json]
    #[arg(long, value_name = "FILE", global = true)]
    pub config: Option<PathBuf>,
}

// Restrictions that add to those of the settings.
#[derive(Args, Default)]
pub struct RestrictionArgs {
    /// A path or glob to hide from every tool, from the workspace
    #[arg(long, value_name = "PATH")]
    pub deny: Vec<PathBuf>,
    /// A path or glob that every tool may read and none may change, from the workspace
    #[arg(long, value_name = "PATH")]
    pub protect: Vec<PathBuf>,
}

// The arguments of `tool`.
#[derive(Args)]
pub struct ToolArgs {
    /// execute_process, view_file, write_to_file, replace_file_content, ast_inspect, gate_eval or, if it is on, run_code
    pub name: String,
    /// The input: JSON, @FILE, or - for stdin [default: {}]
    #[arg(long, value_name = "JSON|@FILE|-", allow_hyphen_values = true)]
    pub input: Option<OsString>,
    /// The outcome is always JSON
    #[arg(long, value_name = "FORMAT", value_parser = ["json"], hide = true)]
    output: Option<String>,
    #[command(flatten)]
    pub place: WorkspaceArgs,
    #[command(flatten)]
    pub restrictions: RestrictionArgs,
}

// The arguments of `mcp`.
#[derive(Args)]
pub struct McpArgs {
    #[command(flatten)]
    pub place: WorkspaceArgs,
    #[command(flatten)]
    pub restrictions: RestrictionArgs,
    /// Ask whether a host that is not listed may be reached: in the client if it can ask, or else in `touba answer`
    #[arg(long)]
    pub ask_hosts: bool,
    /// Offer this project's tool bindings in place of the six tools, under the plan's rules
    #[arg(long, value_name = "FILE", conflicts_with_all = ["config", "deny", "protect", "ask_hosts"])]
    pub run_plan: Option<PathBuf>,
    #[command(flatten)]
    pub run: PlannedRunArgs,
}

// The arguments of `history` and `proposals`.
#[derive(Args)]
pub struct ReviewArgs<C: Subcommand> {
    #[command(subcommand)]
    pub command: C,
    #[command(flatten)]
    pub place: WorkspaceArgs,
}

// The archived version or the proposal that a command is about.
#[derive(Args)]
pub struct RecordIdArgs {
    pub id: String,
    #[command(flatten)]
    pub output: OutputArgs,
}

// The commands of `history`.
#[derive(Subcommand)]
pub enum HistoryCommand {
    /// List the archived versions, oldest first
    List {
        /// Only those of this file or directory, from the workspace
        path: Option<String>,
        #[command(flatten)]
        output: OutputArgs,
    },
    /// Show how the file now differs from an archived version
    Diff(RecordIdArgs),
    /// Put an archived version back. What it replaces is archived in turn
    Restore(RecordIdArgs),
}

// The commands of `proposals`.
#[derive(Subcommand)]
pub enum ProposalsCommand {
    /// List the proposals that wait, oldest first
    List(OutputArgs),
    /// Show what a proposal would change
    Show(RecordIdArgs),
    /// Make the change, unless the file has changed since
    Apply(RecordIdArgs),
    /// Discard a proposal
    Reject(RecordIdArgs),
}
