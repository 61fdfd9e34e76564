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
use touba_base::Problem;
use touba_engine::{Interrupt, Interrupts, is_ignored};

/// The signals that ask a program to end.
const ENDING: [i32; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];

/// The interrupts for a call. Any signal that would end the supervisor cancels it, so that there is still an outcome.
pub fn cancelling() -> Result<Interrupts, Problem> {
    listen(&ENDING, |_| Interrupt::Cancel)
}

/// The interrupts for a command, which is passed each signal. A second one that asks it to end leaves it no choice.
pub fn forwarding() -> Result<Interrupts, Problem> {
    let mut was_asked = false;
    listen(&[&ENDING[..], &[SIGUSR1, SIGUSR2, SIGWINCH]].concat(), move |signal| {
        if ENDING.contains(&signal) {
            if was_asked {
                return Interrupt::Cancel;
            }
            was_asked = true;
        }
        Interrupt::Signal(signal)
    })
}

/// Turns signals into interrupts. Call this inside the runtime. Once that has ended, each signal does what it always does.
fn listen(wanted: &[i32], mut translate: impl FnMut(i32) -> Interrupt + Send + 'static) -> Result<Interrupts, Problem> {
    let wanted: Vec<_> = wanted.iter().copied().filter(|signal| !is_ignored(*signal)).collect();
    let listening = Listening::default();
    let register = || -> io::Result<_> {
        for signal in &wanted {
            register_conditional_default(*signal, listening.is_over.clone())?;
        }
        let (reader, writer) = UnixStream::pair()?;
        SignalDelivery::with_pipe(reader, writer.into_std()?, SignalOnly, &wanted)
    };
    let mut signals = register().map_err(Problem::exhausted)?;
    let (sender, interrupts) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        let _listening = listening;
        // Only a read that finds nothing makes the socket wait again.
        while signals.get_read().readable().await.is_ok() {
            while signals.get_read().try_read(&mut [0; 64]).is_ok() {}
            for signal in signals.pending() {
                // Nobody may be listening any more.
                let _ = sender.send(translate(signal));
            }
        }
    });
    Ok(interrupts)
}

/// When this is dropped, each signal gets its default action back.
#[derive(Default)]
struct Listening {
    is_over: Arc<AtomicBool>,
}

impl Drop for Listening {
    fn drop(&mut self) {
        self.is_over.store(true, Ordering::SeqCst);
    }
}
