//! The Model Context Protocol on stdio. A client may begin with `initialize`, or go straight to its requests.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, ListToolsResult,
    PaginatedRequestParams, ProgressNotificationParam, ServerCapabilities, ServerConfig, Tool, ToolAnnotations,
};
use rmcp::service::{RequestContext, ServerInitializeError};
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};
use touba_base::{Problem, Result, ToolCode};
use touba_engine::Question;

use crate::catalog::run_code::{self, Image};
use crate::mcp_questions;
pub use crate::mcp_questions::Asking;
use crate::mcp_stdio::Stdio;
use crate::tool::ToolListing;
use crate::toolbox::Toolbox;

/// How many calls may be running or waiting. A further call is refused at once, so that a cancellation is always read.
const MAX_CALLS: u32 = 256;
/// The limit on the inputs of all calls together. Each takes at least an equal share.
const MAX_INPUT_BYTES: u32 = 256 << 20;
const LONGEST_PARKING: Duration = Duration::from_secs(600);
const PROGRESS_EVERY: Duration = Duration::from_secs(1);

/// What a call gives: a value, or an error with a `code`.
pub type ToolAnswer = Result<Box<RawValue>, Value>;

/// What a server offers.
pub trait Offer: Send + Sync + 'static {
    /// Gives what a client is told about the tools as a whole.
    fn instructions(&self) -> String;

    fn tools(&self) -> Vec<ToolListing>;

    /// Calls a tool. The future is never dropped half-way: when it is cancelled, it ends its work and returns.
    fn call(&self, name: &str, input: Value, cancel: CancellationToken) -> impl Future<Output = ToolAnswer> + Send;

    /// Whether the key `images` of this tool's value is to become image content.
    fn gives_images(&self, _name: &str) -> bool {
        false
    }
}

/// A workspace's tools, with a way to tell the person what the model need not pass on.
pub struct WorkspaceOffer {
    pub toolbox: Arc<Toolbox>,
    pub note: fn(&str),
}

impl Offer for WorkspaceOffer {
    fn instructions(&self) -> String {
        let checker = if self.toolbox.gates().next().is_some() { "gate_eval" } else { "execute_process" };
        format!(
            "These tools work on the workspace {}, and paths start there. Find code with ast_inspect, read it with \
             view_file, and check a change with {checker}. An error's `hint` says how to correct the call.",
            self.toolbox.workspace.paths.root.display()
        )
    }

    fn tools(&self) -> Vec<ToolListing> {
        self.toolbox.listings()
    }

    async fn call(&self, name: &str, input: Value, cancel: CancellationToken) -> ToolAnswer {
        let outcome = self.toolbox.call(name, input, cancel).await;
        for note in self.toolbox.workspace.take_notes() {
            (self.note)(&note);
        }
        outcome.value.ok_or_else(|| json!(outcome.error))
    }

    fn gives_images(&self, name: &str) -> bool {
        name == run_code::NAME
    }
}

struct McpServer<O> {
    offer: Arc<O>,
    room: Arc<Semaphore>,
    asking: Option<Asking>,
    /// The calls whose result so far is a question, by the state that the client is to repeat.
    parked: Arc<Mutex<HashMap<String, (RunningCall, Question)>>>,
}

/// A tool's call, which may outlast the request that began it. Dropping this cancels it.
struct RunningCall {
    name: String,
    answer: JoinHandle<ToolAnswer>,
    cancel: DropGuard,
    _room: Arc<OwnedSemaphorePermit>,
}

/// Serves until the input ends or `stop` is cancelled. No call is running when it returns. `Err` says what was wrong.
pub async fn serve(offer: impl Offer, asking: Option<Asking>, stop: CancellationToken) -> Result<(), String> {
    let (room, parked) = (Arc::new(Semaphore::new(MAX_INPUT_BYTES as usize)), Arc::default());
    let transport = Stdio::open().map_err(|error| error.to_string())?;
    let server = McpServer { offer: offer.into(), room: room.clone(), asking, parked: Arc::clone(&parked) };
    let failure = transport.failure.subscribe();
    let served = match server.serve_with_ct(transport, stop).await {
        Ok(running) => running.waiting().await.map(drop).map_err(|error| error.to_string()),
        Err(ServerInitializeError::ConnectionClosed(_) | ServerInitializeError::Cancelled) => Ok(()),
        // The error would quote the message.
        Err(_) => Err("the client did not begin with `initialize` or another request".into()),
    };
    parked.lock().await.clear();
    let _all = room.acquire_many(MAX_INPUT_BYTES).await;
    if let Some(cause) = &*failure.borrow() {
        return Err(format!("cannot write an answer: {cause}"));
    }
    served
}

impl<O: Offer> McpServer<O> {
    fn start(&self, request: CallToolRequestParams) -> Result<RunningCall, Problem> {
        let (name, input) = (request.name.to_string(), Value::Object(request.arguments.unwrap_or_default()));
        let share = weight(&input).clamp((MAX_INPUT_BYTES / MAX_CALLS) as usize, MAX_INPUT_BYTES as usize);
        let busy = |_| ToolCode::Busy.because("too many calls are under way", "Wait for some to end, and call again.");
        let room = Arc::new(self.room.clone().try_acquire_many_owned(share as u32).map_err(busy)?);
        let (offer, cancel) = (self.offer.clone(), CancellationToken::new());
        let (tasks_room, tasks_cancel) = (room.clone(), cancel.clone());
        let answer = tokio::spawn(async move {
            let _room = tasks_room;
            offer.call(&request.name, input, tasks_cancel).await
        });
        Ok(RunningCall { name, answer, cancel: cancel.drop_guard(), _room: room })
    }

    /// Keeps a call until the client comes back with an answer, and gives the question.
    async fn park(&self, call: RunningCall, question: Question) -> CallToolResponse {
        let state = touba_records::random_hex::<16>();
        let result = mcp_questions::as_a_result(&question, state.clone());
        self.parked.lock().await.insert(state.clone(), (call, question));
        let parked = self.parked.clone();
        tokio::spawn(async move {
            tokio::time::sleep(LONGEST_PARKING).await;
            parked.lock().await.remove(&state);
        });
        result.into()
    }
}

impl<O: Offer> ServerHandler for McpServer<O> {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("touba", env!("CARGO_PKG_VERSION")))
            .with_instructions(self.offer.instructions())
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let tool = |it: ToolListing| {
            let hints =
                ToolAnnotations::new().read_only(it.is_read_only).destructive(it.is_destructive).open_world(it.is_open);
            let mut tool = Tool::new(it.name, it.description, it.input).with_annotations(hints);
            tool.output_schema = it.output.map(Arc::new);
            tool
        };
        Ok(ListToolsResult::with_all_items(self.offer.tools().into_iter().map(tool).collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let mut call = match &request.request_state {
            Some(state) => {
                let unknown = || ErrorData::invalid_params("that call no longer waits. Make it anew", None);
                let (call, question) = self.parked.lock().await.remove(state).ok_or_else(unknown)?;
                mcp_questions::answer_from(question, request.input_responses.as_ref());
                call
            }
            None => match self.start(request) {
                Ok(call) => call,
                Err(problem) => return Ok(failure(&problem).into()),
            },
        };
        let question = async {
            match &self.asking {
                Some(asking) => asking.during_a_call(&context).await,
                None => std::future::pending().await,
            }
        };
        let answer = tokio::select! {
            biased;
            answer = &mut call.answer => answer,
            () = context.ct.cancelled() => {
                drop(call.cancel);
                call.answer.await
            }
            question = question => return Ok(self.park(call, question).await),
            never = report_progress(&call.name, &context) => match never {},
        };
        let answer = answer.map_err(|error| ErrorData::internal_error(error.to_string(), None))?;
        match answer {
            Ok(value) if self.offer.gives_images(&call.name) => Ok(with_images(&value).into()),
            Ok(value) => {
                let mut result = CallToolResult::success(vec![ContentBlock::text(value.get())]);
                result.structured_content =
                    touba_base::json::parse(value.get().as_bytes()).ok().filter(Value::is_object);
                Ok(result.into())
            }
            // The protocol counts this one as the client's mistake, not the model's.
            Err(error) if error["code"] == ToolCode::Unknown.as_str() => {
                let [message, hint] = ["message", "hint"].map(|key| error[key].as_str().unwrap_or_default());
                Err(ErrorData::invalid_params(format!("{message}. {hint}"), Some(error)))
            }
            Err(error) => Ok(failure(&error).into()),
        }
    }
}

/// Makes the result of a call whose images a model is to see, and not to read in Base64.
fn with_images(value: &RawValue) -> CallToolResult {
    let mut value = touba_base::json::parse(value.get().as_bytes()).unwrap_or_default();
    let images = value.as_object_mut().and_then(|keys| keys.remove("images"));
    let images: Vec<Image> = images.and_then(|images| serde_json::from_value(images).ok()).unwrap_or_default();
    let mut content = vec![ContentBlock::text(value.to_string())];
    content.extend(images.into_iter().map(|image| ContentBlock::image(image.data, image.mime_type)));
    let mut result = CallToolResult::success(content);
    result.structured_content = Some(value);
    result
}

/// Makes the result of a call that failed. It has no structured content, which some clients would check against the
/// schema of a success.
fn failure(error: &impl Serialize) -> CallToolResult {
    CallToolResult::error(vec![ContentBlock::text(json!({"ok": false, "error": error}).to_string())])
}

/// Estimates the memory that a value takes.
fn weight(value: &Value) -> usize {
    size_of::<Value>()
        + match value {
            Value::String(text) => text.len(),
            Value::Array(items) => items.iter().map(weight).sum(),
            Value::Object(entries) => entries.iter().map(|(key, value)| key.len() + weight(value)).sum(),
            _ => 0,
        }
}

async fn report_progress(name: &str, context: &RequestContext<RoleServer>) -> std::convert::Infallible {
    let Some(token) = context.meta.get_progress_token() else { return std::future::pending().await };
    let began = Instant::now();
    loop {
        tokio::time::sleep(PROGRESS_EVERY).await;
        let seconds = began.elapsed().as_secs();
        let progress = ProgressNotificationParam::new(token.clone(), seconds as f64);
        let _ = context.peer.notify_progress(progress.with_message(format!("{name} has run for {seconds} s"))).await;
    }
}
