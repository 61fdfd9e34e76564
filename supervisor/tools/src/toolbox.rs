//! A workspace that is open for calls. Each goes through here.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::sync::{Semaphore, mpsc};
use tokio_util::sync::CancellationToken;
use touba_base::{FailureCode, Problem, Result, ToolCode, WorkspaceCode};
use touba_engine::{Engine, Interrupt, Interrupts};
use touba_policies::document::shorten;
use touba_policies::{Denials, SecretSource};
use touba_workspace::{ToolEnd, WorkspaceRecords};

use crate::catalog::Tool;
use crate::commands::Guard;
use crate::desk::Desk;
use crate::settings::{IN_A_WORKSPACE, Restrictions, Settings};
use crate::workspace::Workspace;
use crate::{blocking, symbols};

/// Further commands wait, and their time starts when their turn comes.
const MAX_COMMANDS: usize = 8;

pub struct Toolbox {
    pub desk: Desk,
    pub(crate) settings: Settings,
    pub(crate) engine: Engine,
    /// The file that the person named, if it is one that lasts.
    pub(crate) config: Option<PathBuf>,
    pub(crate) guard: Guard,
    /// The warnings of commands' policies that have been given.
    pub(crate) warnings: Mutex<HashSet<String>>,
    pub(crate) turns: Semaphore,
    pub(crate) parsers: Semaphore,
}

/// The outcome of `touba tool`.
#[derive(Serialize, JsonSchema)]
pub struct ToolOutcome {
    /// The tool did its work. A command that ran and failed is such work: see the value.
    pub ok: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Problem")]
    pub error: Option<Problem>,
    pub duration_ms: u64,
}

/// For work in the supervisor that a large file or tree can make long.
pub(crate) struct Patience {
    pub cancel: CancellationToken,
    pub deadline: Instant,
}

impl Patience {
    pub fn check(&self) -> Result<()> {
        let (code, message) = match () {
            () if self.cancel.is_cancelled() => (FailureCode::Cancelled, "the call was cancelled"),
            () if Instant::now() > self.deadline => {
                (FailureCode::Timeout, "the call took longer than the workspace allows")
            }
            () => return Ok(()),
        };
        Err(code.because(message, "Ask for less at a time."))
    }
}

/// Call this inside the runtime.
pub fn interrupts_of(cancel: &CancellationToken) -> Interrupts {
    let ((sender, interrupts), cancel) = (mpsc::unbounded_channel(), cancel.clone());
    tokio::spawn(async move {
        cancel.run_until_cancelled(sender.closed()).await;
        sender.send(Interrupt::Cancel)
    });
    interrupts
}

impl Toolbox {
    /// Reads the settings, once. Both paths are absolute.
    pub fn open(workspace: &Path, config: Option<&Path>, restrictions: &Restrictions) -> Result<Self> {
        let root = touba_policies::real_directory("workspace", workspace)
            .map_err(|refusal| refusal.recoded(WorkspaceCode::Invalid))?;
        let (engine, records, mut guard) = (Engine::new()?, WorkspaceRecords::of(&root)?, Guard::new(root.clone()));
        let (mut set_aside, before) = guard.recover(&records)?;
        let is_users = |path: &Path| before.as_ref().is_none_or(|before| before.had(path));
        let mut settings = Settings::load(&root, config, is_users)?;
        settings.restrict(&root, restrictions)?;
        guard.lift_from(&settings.policy.sandbox.write_paths);
        records.make()?;

        let (config, mut own) = (config.filter(|file| file.is_file()).map(Path::to_owned), engine.own_places());
        own.files.extend(config.clone());
        let mut workspace = Workspace::open(root, workspace.into(), &settings.policy.sandbox.deny_paths, own)?;
        workspace.read_only = Denials::of_writing(settings.policy.sandbox.protect_paths.clone())?;
        let desk = Desk {
            workspace,
            redactor: SecretSource::Environment.redactor(&settings.policy.secrets)?,
            notes: std::mem::take(&mut settings.notes).into(),
            records,
        };
        if !set_aside.is_empty() {
            let mut entry = desk.begin(desk.call_of("recover", None), false)?;
            desk.report_set_aside(&mut set_aside, &mut entry.end);
            desk.finish(entry, Ok(()))?;
        }
        // If the user wrote it, going on would drop whatever it restricts.
        if let Some(aside) = set_aside.iter().find(|it| config.is_none() && IN_A_WORKSPACE.contains(&it.path.as_str()))
        {
            return Err(
                WorkspaceCode::SettingsInvalid.because(aside.to_string(), "Look at it, and then start Touba again.")
            );
        }
        let (turns, parsers) = (Semaphore::new(MAX_COMMANDS), Semaphore::new(symbols::parsers_at_once()));
        Ok(Self { desk, settings, engine, config, guard, warnings: Mutex::default(), turns, parsers })
    }

    /// In the order of the settings.
    pub fn gates(&self) -> impl Iterator<Item = &str> {
        self.settings.gates.keys().map(String::as_str)
    }

    pub async fn call(self: &Arc<Self>, name: &str, input: Value, cancel: CancellationToken) -> ToolOutcome {
        let began = Instant::now();
        let result = self.attempt(name, input, Patience { cancel, deadline: began + self.settings.max_timeout }).await;
        let duration_ms = began.elapsed().as_millis() as u64;
        match result {
            Ok(value) => {
                ToolOutcome { ok: true, value: Some(self.desk.redactor.value(&value)), error: None, duration_ms }
            }
            Err(Problem { code, message, hint, .. }) => {
                // A message quotes what the model sent, which can be megabytes long.
                let message = shorten(&self.desk.redactor.text(&message));
                let problem = Problem::new(code, message, self.desk.redactor.text(&hint));
                ToolOutcome { ok: false, value: None, error: Some(problem), duration_ms }
            }
        }
    }

    async fn attempt(self: &Arc<Self>, name: &str, input: Value, patience: Patience) -> Result<Box<RawValue>> {
        let (tool, this) = (Tool::named(name)?, self.clone());
        let call = self.desk.call_of(name, input.get(tool.subject()).and_then(Value::as_str));
        if let Tool::ViewFile | Tool::WriteToFile | Tool::ReplaceFileContent = tool {
            let work = move |this: &Self, end: &mut ToolEnd| {
                patience.check()?;
                match tool {
                    Tool::ViewFile => this.view_file(parse(input)?, &patience).map(raw),
                    Tool::WriteToFile => this.write_to_file(parse(input)?, end).map(raw),
                    _ => this.replace_file_content(parse(input)?, end).map(raw),
                }
            };
            return blocking(move || this.desk.on_the_record(call, !tool.only_reads(), |end| work(&this, end))).await;
        }
        let mut entry = blocking(move || this.desk.begin(call, !tool.only_reads())).await?;
        let work = async {
            match tool {
                Tool::ExecuteProcess => {
                    self.execute_process(parse(input)?, &patience.cancel, &mut entry.end).await.map(raw)
                }
                Tool::GateEval => self.gate_eval(parse(input)?, &patience.cancel, &mut entry.end).await.map(raw),
                _ => self.ast_inspect(parse(input)?, &patience).await.map(raw),
            }
        };
        let (result, this) = (work.await, self.clone());
        blocking(move || this.desk.finish(entry, result)).await
    }
}

pub(crate) fn raw(value: impl Serialize) -> Box<RawValue> {
    serde_json::value::to_raw_value(&value).expect("results have string keys")
}

/// To JSON Schema `1.0` is an integer, so a model may send it for one.
fn make_integers_plain(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(make_integers_plain),
        Value::Object(entries) => entries.values_mut().for_each(make_integers_plain),
        Value::Number(number) if number.is_f64() => {
            if let Some(integer) = number.as_f64().and_then(touba_base::json::whole_number) {
                *number = integer.into();
            }
        }
        _ => {}
    }
}

fn parse<T: DeserializeOwned>(mut input: Value) -> Result<T> {
    let hint = "Correct that key. The tool's input schema lists them all.";
    if !input.is_object() {
        return Err(ToolCode::InputInvalid.because("the input is not a JSON object", "Give the arguments by name."));
    }
    make_integers_plain(&mut input);
    serde_path_to_error::deserialize(input).map_err(|error| {
        let key = error.path().to_string();
        let cause = error
            .inner()
            .to_string()
            .replace("field", "key")
            .replace("a sequence", "a list")
            .replace("u64", "a whole number");
        let message = if key == "." || cause.starts_with("unknown key") { cause } else { format!("`{key}`: {cause}") };
        ToolCode::InputInvalid.because(message, hint)
    })
}
