//! Turns the signals that the supervisor gets into interrupts for the sandbox.

use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH};
use signal_hook::iterator::Signals;
use tokio::sync::mpsc;
use touba_engine::{Interrupt, Interrupts, exhausted, is_ignored};
use touba_policies::Refusal;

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

fn listen(wanted: &[i32], mut translate: impl FnMut(i32) -> Interrupt + Send + 'static) -> Result<Interrupts, Refusal> {
    let mut signals = Signals::new(wanted.iter().filter(|signal| !is_ignored(**signal))).map_err(exhausted)?;
    let (sender, interrupts) = mpsc::unbounded_channel();
    let relay = move || {
        for signal in &mut signals {
            // With no sandbox left to look after, the signal does what it always does.
            if sender.send(translate(signal)).is_err() {
                let _ = signal_hook::low_level::emulate_default_handler(signal);
            }
        }
    };
    std::thread::Builder::new().stack_size(64 << 10).spawn(relay).map_err(exhausted)?;
    Ok(interrupts)
}
