//! The pipes of one call.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use tokio::net::unix::pipe;
use tokio::sync::watch;
use touba_base::Redactor;
use touba_resolve::View;
use touba_resolve::runners::{INPUT_DESCRIPTOR, RESULT_DESCRIPTOR};

use crate::capture;
use crate::relay::Relays;
use crate::sandbox::HandlerIo;

/// What the caller chooses about a call, beside its policy.
#[derive(Clone, Copy, Debug, Default)]
pub struct CallOptions {
    /// Copy what the handler prints to the supervisor's stderr. It may hold the handler's data.
    pub show_stderr: bool,
    /// Less time than the policy gives. A sandbox that waits has its deadline already, so the supervisor holds this one.
    pub timeout: Option<Duration>,
}

/// The supervisor's ends of a call's pipes.
pub(super) struct CallPipes {
    /// This is taken to write the request, and then closed.
    pub request: Option<pipe::Sender>,
    pub answer: pipe::Receiver,
    /// What the handler prints, if that is thrown away.
    chatter: Option<pipe::Receiver>,
    /// What copies it to the supervisor's stderr, if it is shown.
    pub relays: Option<Relays>,
}

impl CallPipes {
    /// Gives the supervisor's ends, and the handler's.
    pub fn new(view: &View, options: CallOptions, redactor: &Redactor) -> io::Result<(Self, HandlerIo)> {
        let (handlers_request, request) = io::pipe()?;
        let request = Some(pipe::Sender::from_owned_fd(request.into())?);
        let (answer, handlers_answer) = capture::output_pipe()?;
        let mut pipes = Self { request, answer, chatter: None, relays: None };
        let mut handlers = HandlerIo::default();

        let printed: OwnedFd = if options.show_stderr {
            let mut relays = Relays::new(redactor.clone())?;
            let (reader, writer) = io::pipe()?;
            relays.output(reader.into(), io::stderr(), view.policy.sandbox.limits.max_output_bytes)?;
            handlers.copies = relays.take_copies();
            pipes.relays = Some(relays);
            writer.into()
        } else {
            let (reader, writer) = capture::output_pipe()?;
            pipes.chatter = Some(reader);
            writer
        };
        handlers.descriptors = if view.is_function {
            let (empty_input, _) = io::pipe()?;
            // A template's runner takes them in this order.
            vec![
                (0, empty_input.into()),
                (1, printed.try_clone()?),
                (2, printed),
                (INPUT_DESCRIPTOR, handlers_request.into()),
                (RESULT_DESCRIPTOR, handlers_answer),
            ]
        } else {
            vec![(0, handlers_request.into()), (1, handlers_answer), (2, printed)]
        };
        Ok((pipes, handlers))
    }

    /// Reads and drops what the handler prints, so that it never blocks on a full pipe, until `is_over` is true.
    pub async fn discard_chatter(&self, is_over: watch::Receiver<bool>) {
        if let Some(pipe) = &self.chatter {
            capture::drain(pipe, is_over, |_| {}).await;
        }
    }
}
