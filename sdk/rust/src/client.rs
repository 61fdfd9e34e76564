//! Starts a server, and opens handlers and sandboxes in it.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::connection::Connection;
use crate::{Confined, Error, HostAnswer, Sandbox};

/// One `touba serve`. It ends when this, and all that was opened with it, has been dropped.
#[derive(Clone)]
pub struct Client {
    connection: Arc<Connection>,
    /// Whether secrets come from this process's variables, and not from the server's.
    sends_secrets: bool,
    given_secrets: BTreeMap<String, Vec<u8>>,
    /// The name of the function that is asked about hosts.
    asker: Option<String>,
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
        Ok(Self {
            connection: Arc::new(Connection::start(touba)?),
            sends_secrets: false,
            given_secrets: BTreeMap::new(),
            asker: None,
        })
    }

    /// Gives a client of the same server, whose functions and sandboxes have this value for a secret of their policy.
    pub fn with_secret(&self, name: &str, value: impl AsRef<[u8]>) -> Self {
        let mut client = self.clone();
        client.given_secrets.insert(name.into(), value.as_ref().into());
        client
    }

    /// Gives a client of the same server, whose functions and sandboxes ask about each host and port that is not listed.
    pub fn asking(&self, ask: impl Fn(&str, u16) -> HostAnswer + Send + Sync + 'static) -> Self {
        Self { asker: Some(self.connection.askers.add(Arc::new(ask))), ..self.clone() }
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
        let id = self.open("open", params)?["id"].take();
        Ok(Confined { connection: self.connection.clone(), id, secrets })
    }

    /// Opens a lasting sandbox under a policy as in a file, whose timeout is its lifetime.
    ///
    /// `workspace` is a directory of the host's to read, write and work in, in place of a private one.
    pub fn sandbox(&self, policy: &Value, workspace: Option<&Path>) -> Result<Sandbox, Error> {
        let workspace = workspace.map(Path::to_string_lossy);
        let params = with_secrets(json!({"policy": policy, "workspace": workspace}), &self.secrets_of(policy));
        Ok(Sandbox::new(self.connection.clone(), self.open("sandbox.open", params)?))
    }

    fn open(&self, method: &str, mut params: Value) -> Result<Value, Error> {
        if let Some(asker) = &self.asker {
            params["ask_hosts"] = asker.as_str().into();
        }
        self.connection.request(method, &params, None)
    }

    fn secrets_of(&self, policy: &Value) -> Vec<Secret> {
        let names = Vec::<String>::deserialize(&policy["secrets"]).unwrap_or_default();
        let secret = |name: String| (name.clone(), self.given_secrets.get(&name).cloned());
        let is_sent = |(_, given): &Secret| self.sends_secrets || given.is_some();
        names.into_iter().map(secret).filter(is_sent).collect()
    }
}

/// The name of a secret, with its value unless that is this process's variable.
pub(crate) type Secret = (String, Option<Vec<u8>>);

/// Adds the present values of secrets to a request's parameters. The server's own variables are those of its start.
pub(crate) fn with_secrets(mut params: Value, secrets: &[Secret]) -> Value {
    for (name, given) in secrets {
        let variable = || std::env::var_os(name).unwrap_or_default().into_encoded_bytes();
        params["secrets"][name] = given.clone().unwrap_or_else(variable).into();
    }
    params
}
