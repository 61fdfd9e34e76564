//! Runs the code blocks of a page in one shell, and compares what they print with what the page shows.
//!
//! A page may have two kinds of block:
//!
//! - In a `console` block, a line that begins with `$ ` is a command, and a `\` at its end continues it. The lines
//!   below it are its stdout and stderr. In those, `…` stands for any text, and a line of `…` alone for any lines.
//! - Any other block is a file, and the text before it must end with "Save this as `NAME`:".

use touba_tests::{Project, Run};

/// The shell prints this and the exit status after each command.
const END_OF_COMMAND: &str = "\u{1e}";

struct Step {
    command: String,
    shown: Vec<String>,
}

/// Panics at the first command that prints something else than the page shows. A command may fail only if the page
/// shows what it then prints.
pub fn follow(p: &Project, page: &str, variables: &[(&str, &str)]) {
    let steps = steps_of(page);
    assert!(!steps.is_empty(), "there is nothing to run in:\n{page}");

    let mut script = String::from("exec 2>&1\n");
    for Step { command, .. } in &steps {
        // The subshell restores the status, for a page that goes on to show `echo $?`.
        script +=
            &format!("{command}\nstatus=$?; printf '{END_OF_COMMAND}%s{END_OF_COMMAND}' $status; (exit $status)\n");
    }
    let run = Run::of(p.command("bash", &["-c", &script]).envs(variables.iter().copied()));

    let parts: Vec<_> = run.stdout.split(END_OF_COMMAND).collect();
    assert_eq!(parts.len(), 2 * steps.len() + 1, "the shell ended early: {run:#?}");
    for (Step { command, shown }, result) in steps.iter().zip(parts.chunks(2)) {
        let (printed, status) = (result[0], result[1]);
        let lines: Vec<_> = printed.lines().collect();
        assert!(lines_match(shown, &lines), "$ {command}\nprinted:\n{printed}\nThe page shows:\n{}", shown.join("\n"));
        assert!(status == "0" || !shown.is_empty(), "$ {command}\nfailed silently, with status {status}");
    }
}

fn steps_of(page: &str) -> Vec<Step> {
    let mut steps = Vec::new();
    let parts: Vec<_> = page.split("```").collect();
    for pair in parts.chunks_exact(2) {
        let (prose, (language, content)) = (pair[0], pair[1].split_once('\n').unwrap());
        if language == "console" {
            steps.extend(commands_of(content));
        } else {
            let name = name_to_save_as(prose).unwrap_or_else(|| panic!("this block would not be tested:\n{content}"));
            steps.push(Step { command: format!("cat > {name} <<'END_OF_FILE'\n{content}END_OF_FILE"), shown: vec![] });
        }
    }
    steps
}

fn commands_of(block: &str) -> Vec<Step> {
    let mut steps: Vec<Step> = Vec::new();
    for line in block.lines() {
        if let Some(command) = line.strip_prefix("$ ") {
            steps.push(Step { command: command.to_owned(), shown: vec![] });
            continue;
        }
        let step = steps.last_mut().expect("a console block begins with a command");
        if step.command.ends_with('\\') {
            step.command += &format!("\n{line}");
        } else {
            step.shown.push(line.to_owned());
        }
    }
    steps
}

fn name_to_save_as(prose: &str) -> Option<String> {
    let prose = prose.trim_end().replace('\n', " ");
    let (_, name) = prose.strip_suffix("`:")?.rsplit_once("Save this as `")?;
    Some(name.to_owned())
}

fn lines_match(shown: &[String], printed: &[&str]) -> bool {
    match shown.split_first() {
        None => printed.is_empty(),
        Some((line, rest)) if line == "…" => {
            (0..=printed.len()).any(|skipped| lines_match(rest, &printed[skipped..]))
        }
        Some((line, rest)) => !printed.is_empty() && line_matches(line, printed[0]) && lines_match(rest, &printed[1..]),
    }
}

fn line_matches(shown: &str, printed: &str) -> bool {
    let Some((start, rest)) = shown.split_once('…') else {
        return shown == printed;
    };
    let Some(printed) = printed.strip_prefix(start) else {
        return false;
    };
    (0..=printed.len()).filter_map(|skipped| printed.get(skipped..)).any(|tail| line_matches(rest, tail))
}

#[test]
fn only_what_a_page_leaves_out_may_differ() {
    let shown = ["a…c", "…", "end"].map(String::from);
    assert!(lines_match(&shown, &["abbc", "end"]));
    assert!(lines_match(&shown, &["ac", "more", "lines", "end"]));
    for printed in [&["abd", "end"][..], &["xac", "end"], &["a", "c", "end"], &["ac"], &["ac", "end", "more"]] {
        assert!(!lines_match(&shown, printed), "{printed:?}");
    }
}

#[test]
#[should_panic(expected = "The page shows")]
fn a_page_that_has_drifted_fails() {
    follow(&touba_tests::project(), "```console\n$ echo new\nold\n```\n", &[]);
}
