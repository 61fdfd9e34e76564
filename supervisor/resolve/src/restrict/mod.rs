//! The stages that take away. None shows anything of the host's, so what one has hidden stays hidden.
//!
//! | Stage | Restricts |
//! | --- | --- |
//! | [`write_only`] | what is readable inside a write-only grant, so that nothing else can take its place |
//! | [`runtimes`] | third-party packages that lie inside a runtime's own directories |
//! | [`own_files`] | the guarded files of git and of clients, and Touba's programs, settings and records |
//! | [`protect`], [`deny`] | the policy's `protect_paths` and `deny_paths` |
//! | [`lock`] | the code that a lock covers, of which only verified copies are shown |

pub mod deny;
pub mod listed;
pub mod lock;
pub mod own_files;
pub mod protect;
pub mod runtimes;
pub mod write_only;

pub use self::own_files::GuardedPaths;

/// What the stages for a policy's lists of paths have to say about those lists.
#[derive(Default)]
pub(crate) struct Advice {
    /// What a reviewer might not expect.
    pub notes: Vec<String>,
    /// What points to a mistake.
    pub warnings: Vec<String>,
}
