//! What a person types in answer to one question.
//!
//! A command can print what looks like a question, can make some terminals type, and can withdraw one question for
//! another just before the key comes down. So an answer that allows is a number, which is drawn for this one question
//! and which the command never sees.

use touba_engine::HostAnswer;

pub struct Choices {
    once: String,
    run: String,
}

impl Choices {
    pub fn draw() -> Self {
        let random = u32::from_str_radix(&touba_records::random_hex::<4>(), 16).expect("that is hexadecimal");
        // Their first digits differ, so a slip of the finger cannot turn one into the other.
        Self { once: (1000 + random % 4000).to_string(), run: (6000 + random / 4000 % 4000).to_string() }
    }

    pub fn prompt(&self, destination: impl std::fmt::Display) -> String {
        let Self { once, run } = self;
        format!("Type {once} to allow {destination} once, {run} for this run, or only Enter to refuse: ")
    }

    /// Gives `None` if the line is none of the answers.
    pub fn answer_in(&self, line: &str) -> Option<HostAnswer> {
        match line.trim() {
            typed if typed == self.once => Some(HostAnswer::Once),
            typed if typed == self.run => Some(HostAnswer::Run),
            "" | "n" | "no" => Some(HostAnswer::No),
            _ => None,
        }
    }
}
