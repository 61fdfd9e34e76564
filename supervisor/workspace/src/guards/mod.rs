//! Keeps a handler from planting something that the host would run.
//!
//! A *guarded file* makes git, a hook manager, an agent's client or Touba run something outside the sandbox, and lies
//! in a tree that a handler may write. A git hook is one. All are guarded in the same three steps:
//!
//! 1. Before the handler runs, [`GuardedFiles::note`] finds them by following what those programs follow.
//! 2. Those that exist are made read-only. A client would obey a new file at once, so in a project its directory is
//!    *closed*, and gets an empty *placeholder* if it is absent.
//! 3. Nothing can be mounted on a link or on a name that is absent. So when the handler has ended,
//!    [`GuardedFiles::sweep`] looks again, and *sets aside* whatever has appeared, by renaming it.
//!
//! Every call has a [`Guard`], which takes those steps at the top of each write grant. The agent tools own a whole
//! workspace, and add a [`GuardRecord`]. It takes them for every nested repository too, and keeps the note on disk so
//! that a killed Touba's sweep is made up for. A single call can afford neither the walk nor the record.

mod branches;
mod catalog;
mod closed;
mod guard;
mod guarded_files;
mod harmless;
mod janitor;
mod marks;
mod placeholders;
mod programs;
mod record;
mod repositories;
mod restoring;
mod scan;
mod set_aside;
mod shell_words;
mod sweep;

pub use self::branches::changes_only_branches;
pub use self::catalog::fixed_paths;
pub(crate) use self::catalog::may_be_a_placeholder;
pub use self::guard::Guard;
pub use self::guarded_files::GuardedFiles;
pub use self::janitor::{JANITOR_COMMAND, run_janitor};
pub use self::record::{GuardRecord, RecordedCommand};
pub(crate) use self::restoring::{Obeyed, Replacement, RestoreGuard};
pub use self::set_aside::SetAside;
pub(crate) use self::set_aside::set_mode;
