//! Runs: `init`, `prepare`, `run`, and the commands around them.

mod admission;
mod approval;
mod budgets;
mod crashes;
mod data;
mod guide;
mod journal;
mod lock;
mod prepare;
mod project_files;
mod source;
mod warm;
