//! Runs: a project is prepared into a lock and a plan, admitted, and carried out within its budgets and on the record.
//!
//! This crate is internal to Touba.
#![forbid(unsafe_code)]

mod admission;
mod approval;
mod budget;
mod catch_up;
mod channel;
mod code;
mod decisions;
mod effect;
mod ending;
mod fence;
mod files;
mod json;
mod lock;
mod opaque;
mod plan;
mod prepare;
mod profile;
mod project;
mod replay;
mod report;
mod rights;
mod run;
mod sdk;
mod source;
mod start;
mod template;

pub use approval::{Checkpoint, Pending, settle};
pub use budget::{Budgets, Usage};
pub use fence::{Allowance, Fence, Violation};
pub use lock::Lock;
pub use plan::Plan;
pub use prepare::{Change, Mode, Prepared, prepare};
pub use profile::Profile;
pub use project::{Manifest, PROJECT_FILE, ProjectFile};
pub use replay::{Replayed, replay};
pub use report::Report;
pub use rights::{Rights, rights};
pub use run::{Answer, Run};
pub use start::{Caller, Observer, Options, Resume, start};
pub use template::{PROFILE, init};
use touba_base::Result;
