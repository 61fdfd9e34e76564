//! A handler that is open, and its calls.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use crate::client::{Secret, with_secrets};
use crate::command::milliseconds;
use crate::connection::Connection;
use crate::{Cancel, Error};

/// A function that runs in a fresh sandbox on every call. Threads may share it. Dropping it ends its sandboxes.
pub struct Confined {
    pub(crate) connection: Arc<Connection>,
    pub(crate) id: Value,
    /// The secrets that each call sends.
    pub(crate) secrets: Vec<Secret>,
}

/// The options of one call.
#[derive(Clone, Default)]
pub struct CallOptions {
    timeout: Option<Duration>,
    cancel: Option<Cancel>,
}

impl CallOptions {
    /// Gives the call this time in place of the policy's.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Lets another thread end the call.
    pub fn cancel(self, cancel: &Cancel) -> Self {
        Self { cancel: Some(cancel.clone()), ..self }
    }
}

impl Confined {
    /// Calls the function with one input, and gives what it returned.
    pub fn call(&self, input: &Value) -> Result<Value, Error> {
        self.call_with(input, &CallOptions::default())
    }

    /// Calls as [`Self::call`] does, with options.
    pub fn call_with(&self, input: &Value, options: &CallOptions) -> Result<Value, Error> {
        let mut params = with_secrets(json!({"id": self.id, "input": input}), &self.secrets);
        if options.timeout.is_some() {
            params["timeout_ms"] = milliseconds(options.timeout);
        }
        let mut outcome = self.connection.request("call", &params, options.cancel.as_ref())?;
        if outcome["ok"] == true {
            return Ok(outcome["value"].take());
        }
        let network_problems = serde_json::from_value(outcome["network_problems"].take()).ok();
        Err(Error { network_problems, ..Error::from_json(&outcome["error"]) })
    }
}

impl Drop for Confined {
    fn drop(&mut self) {
        // A server that has gone has closed it.
        let _ = self.connection.request("close", &json!({"id": self.id}), None);
    }
}
