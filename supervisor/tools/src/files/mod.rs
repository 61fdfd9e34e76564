//! Reading and writing a workspace's files. This runs in the supervisor, and interprets nothing but encodings and line
//! breaks.

pub mod change;
pub mod edit;
pub mod encoding;
pub mod propose;
pub mod rewrite;
pub mod swap;
mod sys;
pub mod view;
