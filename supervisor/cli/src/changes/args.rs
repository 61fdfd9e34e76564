//! The arguments of `changes` and `undo`. The comments on commands and fields are their help.

use std::path::PathBuf;

use clap::{Args, Subcommand};

use crate::runs::args::OutputArgs;

// What both commands take.
#[derive(Args)]
pub struct PlaceArgs {
    /// The directory in which the commands ran [default: .]
    #[arg(long, value_name = "DIR", global = true)]
    pub workspace: Option<PathBuf>,
}

// The arguments of `changes`.
#[derive(Args)]
pub struct ChangesArgs {
    #[command(subcommand)]
    pub command: ChangesCommand,
    #[command(flatten)]
    pub place: PlaceArgs,
}

#[derive(Subcommand)]
pub enum ChangesCommand {
    /// List what each command or tool call changed, oldest first
    List(OutputArgs),
    /// Show a change as a diff
    Show {
        /// The change [default: the newest]
        id: Option<String>,
        /// Only this file or directory, from here or from --workspace. It also shows git's own files
        #[arg(long = "path", value_name = "PATH")]
        paths: Vec<PathBuf>,
        #[command(flatten)]
        output: OutputArgs,
    },
    /// Drop old changes and free their room. Without a flag, this applies the limits of age and size now
    Prune(PruneArgs),
}

#[derive(Args)]
pub struct PruneArgs {
    /// Drop all that is older than this, such as 7d
    #[arg(long, value_name = "TIME", value_parser = touba_base::units::milliseconds, conflicts_with = "all")]
    pub older_than: Option<u64>,
    /// Drop every change, and the copy of the files
    #[arg(long)]
    pub all: bool,
    /// Also drop the archived versions that lie in numbered files, which never expire
    #[arg(long)]
    pub old_history: bool,
    /// Prune the snapshots of lasting sandboxes, and no workspace
    #[arg(long, conflicts_with_all = ["workspace", "old_history"])]
    pub snapshots: bool,
    #[command(flatten)]
    pub output: OutputArgs,
}

// The arguments of `undo`.
#[derive(Args)]
pub struct UndoArgs {
    /// The change [default: the newest that is neither undone nor itself an undo]
    pub id: Option<String>,
    /// Undo this change and every later one, together
    #[arg(long, value_name = "ID", conflicts_with = "id")]
    pub since: Option<String>,
    /// Only this file or directory, from here or from --workspace
    #[arg(long = "path", value_name = "PATH")]
    pub paths: Vec<PathBuf>,
    /// Overwrite what was changed since
    #[arg(long)]
    pub force: bool,
    #[command(flatten)]
    pub place: PlaceArgs,
    #[command(flatten)]
    pub output: OutputArgs,
}
