//! A question on the terminal that the command prints to.
//!
//! The command can print what looks like a question, and can make some terminals type. So an answer is a number that is
//! drawn for this one question, and that the command never sees. Whatever is typed at a false question allows nothing.

use touba_engine::HostAnswer;
use touba_engine::console::Console;
use touba_policies::Destination;

const MAX_TRIES: usize = 3;

pub fn ask(mut console: Console, destination: &Destination, is_wanted: impl Fn() -> bool) -> Option<HostAnswer> {
    let random = u32::from_str_radix(&touba_records::random_hex::<4>(), 16).ok()?;
    // Their first digits differ, so a slip of the finger cannot turn one into the other.
    let [once, run] = [1000 + random % 4000, 6000 + random / 4000 % 4000].map(|number| number.to_string());
    console.say(&format!("touba: The command wants to reach {destination}, which is not listed.\n")).ok()?;
    for _ in 0..MAX_TRIES {
        let prompt = format!("touba: Type {once} to allow it once, {run} for this run, or only Enter to refuse: ");
        console.say(&prompt).ok()?;
        let Some(line) = console.read_line(&is_wanted) else { break };
        match line.trim() {
            typed if typed == once => return Some(HostAnswer::Once),
            typed if typed == run => return Some(HostAnswer::Run),
            "" | "n" | "no" => return Some(HostAnswer::No),
            _ => {}
        }
    }
    let _ = console.say("\ntouba: There was no answer, so it is refused.\n");
    None
}
