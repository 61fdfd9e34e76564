//! Rewords advice for Studio's operator. The rest of Touba writes it for somebody at a terminal, or for a model.

use touba_policies::options::by_flag;

/// What a terminal or a model would do, and what the operator does.
const PHRASES: [(&str, &str); 17] = [
    (
        "Review what `touba prepare --mode plan` shows, then run `touba prepare --mode write`",
        "Review Rights, then choose Prepare",
    ),
    ("Write it with `touba prepare --mode write`", "Choose Prepare first"),
    ("Run `touba prepare --mode check`", "Rights shows what has changed"),
    ("run `touba prepare` again", "choose Prepare again"),
    (
        "Correct the path, or start a project with `touba init`",
        "Correct the path, create the file, or undo its removal in History",
    ),
    ("Go on with `touba run --resume`", "Open the run, and choose Resume"),
    ("Go on with --resume", "Open the run, and choose Resume"),
    ("Record which with `touba resolve`", "Open the run to record which"),
    ("or remove the checkpoint and begin a new run", "or close this run and start another"),
    ("Give the same --signing-key", "Start Studio with the `--signing-key` that the run began with"),
    ("Change it with a program, through execute_process", "Use another editor"),
    ("Go on without changing it, or ask the user", "Use another editor"),
    ("Ask the user to change it", "If you mean to change it, use another editor"),
    ("Or choose other paths with --path, or overwrite these with --force", "Or overwrite what has changed since"),
    ("and needs --allow-unconfined", "which Studio does not run"),
    ("--rw", "`sandbox.read_paths` beside `sandbox.write_paths`"),
    ("--code or --read", "`sandbox.code_paths` or `sandbox.read_paths`"),
];
/// A sentence that still has one of these is of no use to the operator.
const FOREIGN: [&str; 7] = [" --", "`--", "`touba ", "execute_process", "write_to_file", "view_file", "ast_inspect"];
/// A sentence that has one of these is meant for the operator, or is about the host, which no page can mend.
const OWN: [&str; 5] = ["Studio", "`touba serve", "`touba probe", "`touba changes prune", "`touba journal purge"];

/// Rewords a hint or a note.
pub(crate) fn for_the_operator(advice: &str) -> String {
    let mut advice = advice.to_owned();
    for (theirs, ours) in PHRASES {
        advice = advice.replace(theirs, ours);
    }
    let mut sentences = Vec::new();
    for sentence in advice.split_inclusive(". ") {
        if OWN.iter().any(|word| sentence.contains(word)) {
            sentences.push(sentence.to_owned());
            continue;
        }
        let sentence = sentence.split(' ').map(with_its_key).collect::<Vec<_>>().join(" ");
        if !FOREIGN.iter().any(|word| format!(" {sentence}").contains(word)) {
            sentences.push(sentence);
        }
    }
    sentences.concat().trim_end().into()
}

/// Replaces a flag by the key that does the same in a manifest.
fn with_its_key(word: &str) -> String {
    let flag = word.trim_end_matches([',', '.', ':']);
    match flag.strip_prefix("--").and_then(by_flag).and_then(|option| option.key()) {
        Some(key) => format!("`{key}`{}", &word[flag.len()..]),
        None => word.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_phrase_is_still_said_somewhere() {
        let top = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
        for (phrase, _) in PHRASES {
            let search = ["-rqF", "--include=*.rs", "--exclude=wording.rs", "-e", phrase, "supervisor", "policies"];
            let status = std::process::Command::new("grep").args(search).current_dir(top).status().unwrap();
            assert!(status.success(), "no hint has {phrase:?} any more, so its rewording is lost");
        }
    }

    #[test]
    fn a_flag_becomes_its_key_and_what_cannot_be_done_here_is_left_out() {
        for (advice, expected) in [
            ("Install it, or choose one with --interpreter.", "Install it, or choose one with `sandbox.interpreter`."),
            ("Correct the path. write_to_file makes it with `create_parents`.", "Correct the path."),
            ("Start Studio with `--allow-host a`.", "Start Studio with `--allow-host a`."),
        ] {
            assert_eq!(for_the_operator(advice), expected);
        }
    }
}
