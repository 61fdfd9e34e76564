//! How resolution looks at the host: following paths, listing directories, expanding globs and logging all that.

pub mod cache;
pub(crate) mod definitions;
pub mod glob;
pub mod places;
pub mod read_log;
pub mod reader;
pub mod route;
pub mod system;
pub mod watched_log;
mod watcher;
