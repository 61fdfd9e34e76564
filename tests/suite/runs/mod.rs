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
mod source;
mod warm;
