//! Starts a server, and opens handlers and sandboxes in it.

use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::connection::Connection;
use crate::{Confined, Error, Sandbox};

/// One `touba serve`. It ends when this, and all that was opened with it, has been dropped.
#[derive(Clone)]
pub struct Client {
    connection: Arc<Connection>,
    /// Whether secrets come from this process's variables, and not from the server's.
    sends_secrets: bool,
}

/// How the calls of a handler get their processes.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Reuse {
    /// Each call gets a new process, and so many wait for one.
    Pool(usize),
    /// Each call is a fork of one of so many Python processes, which have loaded the handler once.
    Fork(usize),
}

/// Confines `FILE` or `FILE:FUNCTION` under a policy as in a file. It returns once sandboxes are waiting.
///
/// This starts a server of its own, as [`Client::start`] does.
pub fn confine(handler: &str, policy: &Value) -> Result<Confined, Error> {
    Client::start()?.confine(handler, policy, Reuse::Pool(2))
}

/// Confines as [`confine`] does, with a server that is started as by [`Client::start_with`].
pub fn confine_with(touba: Command, handler: &str, policy: &Value) -> Result<Confined, Error> {
    Client::start_with(touba)?.confine(handler, policy, Reuse::Pool(2))
}

impl Client {
    /// Starts `touba serve`, from `PATH` or from the variable `TOUBA_COMMAND`. A secret has the value that this
    /// process's variable has at the time of each call, or when a sandbox is opened.
    pub fn start() -> Result<Self, Error> {
        let command = std::env::var_os("TOUBA_COMMAND").filter(|name| !name.is_empty()).unwrap_or("touba".into());
        Ok(Self { sends_secrets: true, ..Self::start_with(Command::new(command))? })
    }

    /// Starts a `touba` command of your own, such as one with another directory or environment. Secrets have the values
    /// that this command is started with.
    pub fn start_with(touba: Command) -> Result<Self, Error> {
        Ok(Self { connection: Arc::new(Connection::start(touba)?), sends_secrets: false })
    }

    /// Confines `FILE` or `FILE:FUNCTION` under a policy as in a file. It returns once sandboxes are waiting.
    pub fn confine(&self, handler: &str, policy: &Value, reuse: Reuse) -> Result<Confined, Error> {
        let (reuse, pool) = match reuse {
            Reuse::Pool(size) => ("none", size),
            Reuse::Fork(size) => ("fork", size),
        };
        let secrets = self.secrets_of(policy);
        let params =
            with_secrets(json!({"handler": handler, "policy": policy, "reuse": reuse, "pool": pool}), &secrets);
        let id = self.connection.request("open", &params, None)?["id"].take();
        Ok(Confined { connection: self.connection.clone(), id, secrets })
    }

    /// Opens a lasting sandbox under a policy as in a file, whose timeout is its lifetime.
    ///
    /// `workspace` is a directory of the host's to read, write and work in, in place of a private one.
    pub fn sandbox(&self, policy: &Value, workspace: Option<&Path>) -> Result<Sandbox, Error> {
        let workspace = workspace.map(Path::to_string_lossy);
        let params = with_secrets(json!({"policy": policy, "workspace": workspace}), &self.secrets_of(policy));
        Ok(Sandbox::new(self.connection.clone(), self.connection.request("sandbox.open", &params, None)?))
    }

    fn secrets_of(&self, policy: &Value) -> Vec<String> {
        if self.sends_secrets { Vec::deserialize(&policy["secrets"]).unwrap_or_default() } else { Vec::new() }
    }
}

/// Adds the present values of secrets to a request's parameters. The server's own variables are those of its start.
pub(crate) fn with_secrets(mut params: Value, names: &[String]) -> Value {
    for name in names {
        params["secrets"][name] = std::env::var_os(name).unwrap_or_default().as_encoded_bytes().into();
    }
    params
}
