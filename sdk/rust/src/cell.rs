//! The cells of a lasting sandbox, and their calls of the host's tools.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::command::milliseconds;
use crate::sandbox::{bytes, typed};
use crate::{Cancel, Detail, Error, Output, Sandbox};

type Tool<'a> = Box<dyn FnMut(Vec<Value>, Map<String, Value>) -> Result<Value, String> + 'a>;
type Listener<'a> = Box<dyn FnMut(Output) + 'a>;

/// Python that is to be run in a sandbox.
pub struct Code<'a> {
    source: &'a str,
    timeout: Option<Duration>,
    tools: BTreeMap<&'a str, Tool<'a>>,
    listener: Option<Listener<'a>>,
    cancel: Option<Cancel>,
}

/// All that one cell has given. A cell that fails is a result too.
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct Cell {
    /// The `repr` of the last expression.
    pub text: Option<String>,
    /// What it printed.
    pub stdout: String,
    /// What it printed as errors.
    pub stderr: String,
    /// The exception that ended it.
    pub error: Option<Detail>,
    /// Each value and figure that was shown, in its forms by their MIME types. An image is in Base64.
    pub results: Vec<Map<String, Value>>,
    /// Whether it was interrupted at its timeout.
    pub timed_out: bool,
    /// Whether any of this was cut or left out for its size.
    pub truncated: bool,
    /// Whether the variables of earlier cells are lost.
    pub restarted: bool,
    /// The hosts that were refused or failed since the last result.
    #[serde(default)]
    pub network_problems: Vec<crate::NetworkProblem>,
}

#[derive(Deserialize)]
struct ToolCall {
    name: String,
    args: Vec<Value>,
    kwargs: Map<String, Value>,
}

impl Cell {
    /// The PNGs among the results.
    pub fn images(&self) -> Vec<Vec<u8>> {
        self.results.iter().filter_map(|result| result.get("image/png")).map(bytes).collect()
    }
}

impl<'a> Code<'a> {
    /// A cell with this source.
    pub fn new(source: &'a str) -> Self {
        Self { source, timeout: None, tools: BTreeMap::new(), listener: None, cancel: None }
    }

    /// Has it interrupted after this time.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Lets it call a function, which runs here, unconfined, and is given the arguments by position and by name. An
    /// error is raised in the cell as a `RuntimeError`.
    pub fn tool(
        mut self,
        name: &'a str,
        tool: impl FnMut(Vec<Value>, Map<String, Value>) -> Result<Value, String> + 'a,
    ) -> Self {
        self.tools.insert(name, Box::new(tool));
        self
    }

    /// Has a function given its output as it is printed.
    pub fn on_output(self, listener: impl FnMut(Output) + 'a) -> Self {
        Self { listener: Some(Box::new(listener)), ..self }
    }

    /// Lets another thread interrupt it.
    pub fn cancel(self, cancel: &Cancel) -> Self {
        Self { cancel: Some(cancel.clone()), ..self }
    }

    fn reply_to(&mut self, call: Value) -> Value {
        let Ok(ToolCall { name, args, kwargs }) = typed(call) else { return Value::Null };
        match self.tools.get_mut(name.as_str()).map(|tool| tool(args, kwargs)) {
            Some(Ok(value)) => json!({"value": value}),
            Some(Err(message)) => json!({"error": {"name": "RuntimeError", "message": message}}),
            None => Value::Null,
        }
    }
}

/// Interrupts a cell that is left before its end, as by an error or a panic.
struct Unfinished<'a> {
    sandbox: &'a Sandbox,
    cell: Value,
}

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        if !self.cell.is_null() {
            let _ = self.sandbox.ask("interrupt", json!({"cell": self.cell}), None);
        }
    }
}

impl Sandbox {
    /// Runs Python with the variables of earlier cells.
    pub fn run_code(&self, mut code: Code) -> Result<Cell, Error> {
        let (tools, timeout) = (Vec::from_iter(code.tools.keys()), milliseconds(code.timeout));
        let params =
            json!({"code": code.source, "timeout_ms": timeout, "tools": tools, "stream": code.listener.is_some()});
        let mut step = self.ask("run_code", params, code.cancel.as_ref())?;
        let mut unfinished = Unfinished { sandbox: self, cell: Value::Null };
        loop {
            unfinished.cell = step["cell"].take();
            if let (Some(listener), Some(output)) = (&mut code.listener, Output::of(&step["output"])) {
                listener(output);
            }
            if let Some(result) = step.get_mut("result") {
                return typed(result.take());
            }
            let reply = code.reply_to(step["call"].take());
            step = self.ask("resume", json!({"cell": unfinished.cell, "reply": reply}), code.cancel.as_ref())?;
        }
    }
}
