//! Questions about hosts, and what is told of those that were not reached.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use serde::Deserialize;
use serde_json::{Value, json};

use crate::connection::lock;

/// Whether a host that is not listed may be reached.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum HostAnswer {
    /// This one connection may be made.
    Once,
    /// Any may be made, until the function or the sandbox is dropped.
    Run,
    /// None may be made, and it is not asked again.
    No,
}

/// A host that was refused or failed, or a request in which a secret was not filled in.
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct NetworkProblem {
    /// The host, with its port if that is known. A function's failure names it only with `error_detail`.
    pub host: Option<String>,
    /// The kind of problem, such as `unlisted`.
    pub code: String,
    /// What happened, in words.
    pub reason: String,
}

type Ask = dyn Fn(&str, u16) -> HostAnswer + Send + Sync;

/// The functions that answer questions, by the names under which the server knows them.
#[derive(Default)]
pub(crate) struct Askers(Mutex<HashMap<String, Arc<Ask>>>);

/// The server's notification of a question.
#[derive(Deserialize)]
pub(crate) struct Question {
    params: Value,
}

impl Askers {
    /// Gives the function's name.
    pub fn add(&self, ask: Arc<Ask>) -> String {
        let mut askers = lock(&self.0);
        let name = askers.len().to_string();
        askers.insert(name.clone(), ask);
        name
    }

    /// Asks, and gives the line that answers.
    pub fn answer(&self, Question { params }: Question) -> String {
        let ask = params["asker"].as_str().and_then(|name| lock(&self.0).get(name).cloned());
        let answer = match (ask, params["host"].as_str(), u16::deserialize(&params["port"])) {
            (Some(ask), Some(host), Ok(port)) => ask(host, port),
            _ => HostAnswer::No,
        };
        let params = json!({"question": params["question"], "answer": format!("{answer:?}").to_lowercase()});
        format!("{}\n", json!({"jsonrpc": "2.0", "method": "answer", "params": params}))
    }
}
