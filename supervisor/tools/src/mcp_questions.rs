//! Puts questions about hosts to the person at an MCP client, by elicitation.
//!
//! Until MCP 2025-11-25 the server sends a request of its own. From 2026-07-28 it may send none: the tool's call is
//! answered with the question, goes on meanwhile, and is taken up again when the client repeats it with the answer.

use rmcp::RoleServer;
use rmcp::model::{
    ClientResult, ElicitRequest, InputRequest, InputRequiredResult, InputResponses, ProtocolVersion, ServerRequest,
};
use rmcp::service::{PeerRequestOptions, RequestContext};
use serde_json::{Value, json};
use tokio::sync::{Mutex, mpsc};
use touba_engine::{HostAnswer, Question};

const KEY: &str = "host";

/// The questions of a server's commands.
pub struct Asking {
    questions: Mutex<mpsc::UnboundedReceiver<Question>>,
    /// This takes those that the client cannot show.
    elsewhere: mpsc::UnboundedSender<Question>,
}

impl Asking {
    pub fn new(questions: mpsc::UnboundedReceiver<Question>, elsewhere: mpsc::UnboundedSender<Question>) -> Self {
        Self { questions: questions.into(), elsewhere }
    }

    /// Deals with the questions that come during a call, until there is one that must be the call's result.
    pub(crate) async fn during_a_call(&self, context: &RequestContext<RoleServer>) -> Question {
        let elicitation = json!(context.client_capabilities())["elicitation"].take();
        let has_forms =
            elicitation.is_object() && (elicitation.get("form").is_some() || elicitation.get("url").is_none());
        let may_send_requests =
            context.protocol_version().is_none_or(|version| version < ProtocolVersion::V_2026_07_28);
        loop {
            let Some(question) = self.questions.lock().await.recv().await else { return std::future::pending().await };
            match (has_forms, may_send_requests) {
                _ if question.reply.is_closed() => {}
                (false, _) => drop(self.elsewhere.send(question)),
                (true, true) => drop(tokio::spawn(send(question, context.peer.clone()))),
                (true, false) => return question,
            }
        }
    }
}

/// Makes the result of a call that waits for an answer. The client repeats `state` with that.
pub(crate) fn as_a_result(question: &Question, state: String) -> InputRequiredResult {
    InputRequiredResult::new(Some([(KEY.into(), InputRequest::Elicitation(request_for(question)))].into()), Some(state))
}

pub(crate) fn answer_from(question: Question, responses: Option<&InputResponses>) {
    if let Some(answer) = responses.and_then(|responses| answer_in(responses.get(KEY)?)) {
        let _ = question.reply.send(answer);
    }
}

async fn send(mut question: Question, client: rmcp::Peer<RoleServer>) {
    let request = ServerRequest::ElicitRequest(request_for(&question));
    let Ok(mut sent) = client.send_cancellable_request(request, PeerRequestOptions::no_options()).await else { return };
    let result = tokio::select! {
        result = &mut sent.rx => result,
        () = question.reply.closed() => return drop(sent.cancel(None).await),
    };
    if let Ok(Ok(ClientResult::ElicitResult(result))) = result
        && let Some(answer) = answer_in(&json!(result))
    {
        let _ = question.reply.send(answer);
    }
}

fn request_for(Question { destination, .. }: &Question) -> ElicitRequest {
    let choice = json!({
        "type": "string",
        "title": "Allow it",
        "enum": ["once", "run", "no"],
        "enumNames": ["Once", "Until Touba is started again", "No"],
    });
    let params = json!({
        "mode": "form",
        "message": format!("A confined command wants to reach {destination}, which is not listed."),
        "requestedSchema": {"type": "object", "properties": {"answer": choice}, "required": ["answer"]},
    });
    ElicitRequest::new(serde_json::from_value(params).expect("that is a form"))
}

fn answer_in(result: &Value) -> Option<HostAnswer> {
    match result["action"].as_str()? {
        "accept" => HostAnswer::named(result["content"]["answer"].as_str()?),
        "decline" => Some(HostAnswer::No),
        _ => None,
    }
}
