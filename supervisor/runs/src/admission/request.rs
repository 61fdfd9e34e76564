//! What admission is told, beside the run plan.

use std::path::PathBuf;

use crate::fence::Fence;

/// What a run is asked to be admitted with.
#[derive(Clone, Default)]
pub(crate) struct AdmissionRequest {
    pub plan_path: PathBuf,
    /// The real path at which a checkpoint would be written.
    pub checkpoint: PathBuf,
    pub has_named_checkpoint: bool,
    /// Another run's checkpoint is at that path.
    pub is_checkpoint_taken: bool,
    /// More files that no handler may change.
    pub protected: Vec<PathBuf>,
    /// More files that no handler may see.
    pub hidden: Vec<PathBuf>,
    pub allows_unconfined: bool,
    pub shows_stderr: bool,
    pub explainer: Option<touba_engine::Observer>,
    /// Only the entry will run, against recorded results.
    pub is_replay: bool,
    /// Nothing at all is to run. The caller wants to know whether it could.
    pub only_looks: bool,
    pub fence: Option<Fence>,
}
