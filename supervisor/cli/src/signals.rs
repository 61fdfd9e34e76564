//! Turns the signals that the supervisor gets into interrupts for the sandbox.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH};
use signal_hook::flag::register_conditional_default;
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::SignalOnly;
use tokio::net::UnixStream;
use tokio::sync::mpsc;
use touba_base::Refusal;
use touba_engine::{Interrupt, Interrupts, exhausted, is_ignored};

const ENDING: [i32; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];

/// For a call: any signal that would end the supervisor cancels it, so that there is still an outcome.
pub fn cancelling() -> Result<Interrupts, Refusal> {
    listen(&ENDING, |_| Interrupt::Cancel)
}

/// For a command: signals are passed on. A second one that asks it to end does not leave it the choice.
pub fn forwarding() -> Result<Interrupts, Refusal> {
    let mut was_asked = false;
    listen(&[&ENDING[..], &[SIGUSR1, SIGUSR2, SIGWINCH]].concat(), move |signal| {
        match ENDING.contains(&signal) && std::mem::replace(&mut was_asked, true) {
            true => Interrupt::Cancel,
            false => Interrupt::Signal(signal),
        }
    })
}

/// Call this inside the runtime. Once that has ended, each signal does what it always does.
fn listen(wanted: &[i32], mut translate: impl FnMut(i32) -> Interrupt + Send + 'static) -> Result<Interrupts, Refusal> {
    let wanted: Vec<_> = wanted.iter().copied().filter(|signal| !is_ignored(*signal)).collect();
    let listening = Listening::default();
    let register = || -> io::Result<_> {
        wanted
            .iter()
            .try_for_each(|signal| register_conditional_default(*signal, listening.is_over.clone()).map(drop))?;
        let (reader, writer) = UnixStream::pair()?;
        SignalDelivery::with_pipe(reader, writer.into_std()?, SignalOnly, &wanted)
    };
    let mut signals = register().map_err(exhausted)?;
    let (sender, interrupts) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        let _listening = listening;
        // Only a read that finds nothing makes the socket wait again.
        while signals.get_read().readable().await.is_ok() {
            while signals.get_read().try_read(&mut [0; 64]).is_ok() {}
            let _ = signals.pending().try_for_each(|signal| sender.send(translate(signal)));
        }
    });
    Ok(interrupts)
}

#[derive(Default)]
struct Listening {
    is_over: Arc<AtomicBool>,
}

impl Drop for Listening {
    fn drop(&mut self) {
        self.is_over.store(true, Ordering::SeqCst);
    }
}
