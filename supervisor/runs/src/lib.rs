//! Runs: a project is prepared into a lock and a plan, admitted, and carried out within its budgets and on the record.
//!
//! A *project* has *bindings*, which are handlers with their policies, and an *entry*, a confined function that calls
//! them. A run goes through four steps:
//!
//! 1. [`prepare()`] finds each binding's code, and writes the [`Lock`] of its digests and a [`RunPlan`].
//! 2. [`start()`] *admits* the plan: it checks that the project is as it was prepared, and proves each control of the
//!    [`HardenedProfile`]. No handler is loaded yet. Then it creates the run's journal, or opens it to resume.
//! 3. [`Run::carry_out`] runs the entry. Each call that the entry makes goes through [`Run::call`], which charges it to
//!    the budgets, records it, has the engine run it, and stores its result.
//! 4. The run ends or stops, and gives a [`RunReport`]. If it stopped for approval, a person decides the
//!    [`PendingCall`], and a resume begins again at step 2.
//!
//! A resume runs the entry from its start, and answers from the journal until the entry has caught up. [`replay()`] does
//! the same with no effect at all. A [`Fence`] limits what a project that nobody has vouched for may ask for.
//!
//! This crate is internal to Touba.
#![forbid(unsafe_code)]

mod admission;
mod approval;
mod budget;
mod decisions;
mod drift;
mod fence;
mod files;
mod json;
mod lock;
mod opaque;
mod options;
mod plan;
mod prepare;
mod prepared_copy;
mod profile;
mod project;
mod readiness;
mod replay;
mod report;
mod resolver;
mod rights;
mod run;
mod sdk;
mod settling;
mod source;
mod source_rules;
mod start;
mod template;

pub use approval::{Checkpoint, PendingCall};
pub use budget::{Budgets, RunUsage};
pub use drift::Change;
pub use fence::{Allowance, Fence, Violation};
pub use lock::Lock;
pub use options::{Caller, OutcomeObserver, Resume, RunOptions};
pub use plan::RunPlan;
pub use prepare::{PrepareMode, Prepared, prepare};
pub use profile::HardenedProfile;
pub use project::{Manifest, PROJECT_FILE, ProjectFile};
pub use readiness::{Readiness, readiness};
pub use replay::{Replayed, replay};
pub use report::RunReport;
pub use rights::{ProjectRights, rights};
pub use run::{CallResult, Run};
pub use settling::{Settled, close, settle, unsettled_input};
pub use start::start;
pub use template::{PROFILE, init};
use touba_base::Result;
