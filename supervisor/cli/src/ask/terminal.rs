//! A question on the terminal that the command prints to.

use touba_engine::HostAnswer;
use touba_engine::console::Console;
use touba_policies::Destination;

use super::choices::Choices;

const MAX_TRIES: usize = 3;

pub fn ask(mut console: Console, destination: &Destination, is_wanted: impl Fn() -> bool) -> Option<HostAnswer> {
    let choices = Choices::draw();
    console.say("touba: The command wants to reach a host that is not listed.\n").ok()?;
    for _ in 0..MAX_TRIES {
        console.say(&format!("touba: {}", choices.prompt(destination))).ok()?;
        let Some(line) = console.read_line(&is_wanted) else { break };
        if let Some(answer) = choices.answer_in(&line) {
            return Some(answer);
        }
    }
    let _ = console.say("\ntouba: There was no answer, so it is refused.\n");
    None
}
