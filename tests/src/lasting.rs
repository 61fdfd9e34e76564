//! A lasting sandbox, on the wire of `touba serve`.

use serde_json::{Value, json};

use crate::{Project, Run, Server};

pub struct Lasting {
    pub server: Server,
    pub id: Value,
}

impl Project {
    /// Opens a sandbox in a server of its own. `params` are those of `sandbox.open`.
    #[track_caller]
    pub fn lasting(&self, params: Value) -> Lasting {
        let mut server = self.serve(&[]);
        let id = server.result("sandbox.open", params)["id"].take();
        Lasting { server, id }
    }

    /// Calls a function of Python in a cell, and gives the outcome that `touba call` would. `open` is as for a pool.
    pub(crate) fn call_in_a_cell(&self, mut open: Value, input: &Value) -> Run {
        let handler = open["handler"].as_str().unwrap().to_owned();
        let (file, function) = handler.split_once(':').unwrap_or((&handler, "handle"));
        let code = &mut open["policy"]["sandbox"]["code_paths"];
        *code = code.as_array().into_iter().flatten().cloned().chain([file.into()]).collect();
        let mut sandbox = self.lasting(json!({"policy": open["policy"]}));

        let (directory, input) = (json!(self.dir), json!(input.to_string()));
        let cell = format!(
            "import json, os, runpy\nos.chdir({directory})\n\
             print('\\n' + json.dumps(runpy.run_path({file:?})[{function:?}](json.loads({input}))))"
        );
        let outcome = match sandbox.ask("run_code", json!({"code": cell})) {
            Ok(step) if step["result"]["error"].is_null() => {
                let printed = step["result"]["stdout"].as_str().unwrap().lines().last().unwrap();
                json!({"ok": true, "value": serde_json::from_str::<Value>(printed).unwrap()})
            }
            Ok(step) => json!({"ok": false, "error": {"code": "ToolHandlerProcessError", "cell": step}}),
            Err(error) => json!({"ok": false, "error": {"code": error["code"]}}),
        };
        let stderr = sandbox.server.finish().succeeded().stderr;
        Run { status: (outcome["ok"] != true).into(), stdout: format!("{outcome}\n"), stderr }
    }
}

impl Lasting {
    /// Sends a request without waiting, and gives its id. `method` is what follows `sandbox.`.
    pub fn send(&mut self, method: &str, mut params: Value) -> u64 {
        params["id"] = self.id.clone();
        self.server.send(&format!("sandbox.{method}"), params)
    }

    /// Gives a request's result, or else the data of its error.
    pub fn answer(&mut self, request: u64) -> Result<Value, Value> {
        let mut response = self.server.response(request);
        match response.get_mut("result") {
            Some(result) => Ok(result.take()),
            None => Err(response["error"].get("data").unwrap_or(&response["error"]).clone()),
        }
    }

    pub fn ask(&mut self, method: &str, params: Value) -> Result<Value, Value> {
        let request = self.send(method, params);
        self.answer(request)
    }

    /// Runs a line of shell, and gives its result.
    #[track_caller]
    pub fn sh(&mut self, line: &str) -> Value {
        self.ask("exec", json!({"command": line})).unwrap()
    }

    /// Runs a cell, and gives its result.
    #[track_caller]
    pub fn cell(&mut self, code: &str) -> Value {
        self.ask("run_code", json!({"code": code})).unwrap()["result"].take()
    }
}
