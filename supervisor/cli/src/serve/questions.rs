//! Questions about hosts. They are the only messages that the server sends unasked, and only to a client that wants them.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use serde_json::json;
use tokio::sync::{mpsc, oneshot};
use touba_engine::{HostAnswer, Question, Questions};

use super::framing::RpcError;
use super::methods::{Answer, lock};
use super::params::AnswerParams;

pub struct OpenQuestions {
    /// The server ends once nothing else can write.
    output: mpsc::WeakSender<String>,
    count: AtomicU64,
    replies: Mutex<HashMap<u64, oneshot::Sender<HostAnswer>>>,
}

impl OpenQuestions {
    pub fn new(output: &mpsc::Sender<String>) -> Arc<Self> {
        Arc::new(Self { output: output.downgrade(), count: 0.into(), replies: Mutex::default() })
    }

    /// Begins the questions of one handler, sandbox or call. The client knows them by `asker`.
    pub fn begin(self: &Arc<Self>, asker: String) -> Arc<Questions> {
        let (questions, mut received) = Questions::new();
        let this = self.clone();
        tokio::spawn(async move {
            while let Some(question) = received.recv().await {
                let line = this.keep(question, &asker);
                let Some(output) = this.output.upgrade() else { return };
                let _ = output.send(line).await;
            }
        });
        questions
    }

    pub fn answer(&self, params: AnswerParams) -> Answer {
        let unknown = || RpcError::new(RpcError::INVALID_PARAMS, r#"`answer` must be "once", "run" or "no""#);
        let answer = HostAnswer::named(&params.answer).ok_or_else(unknown)?;
        let is_taken = lock(&self.replies).remove(&params.question).is_some_and(|reply| reply.send(answer).is_ok());
        Ok(json!({"taken": is_taken}).to_string())
    }

    /// Gives the notification for a question, and keeps the way to answer it.
    fn keep(&self, Question { destination, reply }: Question, asker: &str) -> String {
        let number = 1 + self.count.fetch_add(1, Ordering::Relaxed);
        let mut replies = lock(&self.replies);
        replies.retain(|_, reply| !reply.is_closed());
        replies.insert(number, reply);
        let (host, port) = (destination.host.to_string(), destination.port);
        let params = json!({"question": number, "asker": asker, "host": host, "port": port});
        format!("{}\n", json!({"jsonrpc": "2.0", "method": "question", "params": params}))
    }
}
