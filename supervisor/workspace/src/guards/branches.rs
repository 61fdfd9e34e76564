//! Which changes to a guarded `config` are harmless: those that git makes when it renames, deletes or tracks a branch.
//!
//! The texts are compared line by line, and a new line must have exactly the form in which git writes it. So no line
//! can mean more to git than it does here.

use std::collections::HashSet;

const MAX_NAME_BYTES: usize = 255;

/// Whether `new` has all of `old` outside the sections of branches, and adds only harmless lines inside those.
pub fn changes_only_branches(old: &[u8], new: &[u8]) -> bool {
    let (Some(old), Some(new)) = (Lines::of(old), Lines::of(new)) else { return false };
    let remotes: HashSet<_> = old.others.iter().filter_map(|line| name_in_heading(line, "remote")).collect();
    let in_place: HashSet<_> = old.of_branches.iter().collect();
    let movable: HashSet<_> = old.of_branches.iter().map(|(_, line)| *line).filter(|line| is_a_remark(line)).collect();
    let is_allowed = |entry @ (_, line): &(&str, &[u8])| {
        in_place.contains(entry) || movable.contains(line) || is_harmless(line, &remotes)
    };
    old.others == new.others && new.of_branches.iter().all(is_allowed)
}

/// The lines of a file of settings, without the headings of branches.
#[derive(Default)]
struct Lines<'a> {
    /// Each with the name of its branch.
    of_branches: Vec<(&'a str, &'a [u8])>,
    others: Vec<&'a [u8]>,
}

impl<'a> Lines<'a> {
    /// Gives `None` if a backslash may join a line to one that could be moved, or that looks like a heading.
    fn of(text: &'a [u8]) -> Option<Self> {
        let mut lines = Self::default();
        let (mut branch, mut is_continued) = (None, false);
        for line in text.strip_suffix(b"\n").unwrap_or(text).split(|byte| *byte == b'\n') {
            let is_heading = line.trim_ascii_start().starts_with(b"[");
            if is_continued && (is_heading || branch.is_some()) {
                return None;
            }
            is_continued = line.trim_ascii_end().ends_with(b"\\");
            if is_heading {
                branch = name_in_heading(line, "branch");
            }
            match branch {
                None => lines.others.push(line),
                Some(_) if is_heading => {}
                Some(branch) => lines.of_branches.push((branch, line)),
            }
        }
        if is_continued { None } else { Some(lines) }
    }
}

/// Gives the name in a line such as `[branch "main"]`.
fn name_in_heading<'a>(line: &'a [u8], section: &str) -> Option<&'a str> {
    let rest = str::from_utf8(line).ok()?.strip_prefix('[')?.strip_prefix(section)?;
    rest.strip_prefix(" \"")?.strip_suffix("\"]").filter(|name| is_simple(name))
}

fn is_harmless(line: &[u8], remotes: &HashSet<&str>) -> bool {
    let setting = str::from_utf8(line).ok().and_then(|line| line.strip_prefix('\t')?.split_once(" = "));
    let Some((key, value)) = setting else { return false };
    match key.to_ascii_lowercase().as_str() {
        // Any other value would be an address, to which the user's next push would go.
        "remote" | "pushremote" => value == "." || remotes.contains(value),
        "merge" => value.starts_with("refs/") && is_simple(value),
        "rebase" => ["true", "false", "merges", "interactive"].contains(&value),
        _ => false,
    }
}

/// Whether a line of the user's steers nothing, so that it may follow its branch to a new name.
fn is_a_remark(line: &[u8]) -> bool {
    const STARTS: [&str; 6] =
        ["#", ";", "description = ", "vscode-merge-base = ", "gh-merge-base = ", "github-pr-owner-number = "];
    line.trim_ascii().is_empty() || STARTS.iter().any(|start| line.trim_ascii().starts_with(start.as_bytes()))
}

fn is_simple(name: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&name.len()) && !name.contains(|c: char| c.is_control() || " \\\"[]=".contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    const CORE: &str = "[core]\n\tbare = false\n\thooksPath = hooks\n[remote \"origin\"]\n\turl = ../a\n";
    const MAIN: &str = "[branch \"main\"]\n\tremote = origin\n\tdescription = \"the first\"\n";

    fn is_allowed(old: &str, new: &str) -> bool {
        changes_only_branches(old.as_bytes(), new.as_bytes())
    }

    #[test]
    fn a_branch_may_be_renamed_deleted_and_tracked() {
        let old = format!("{CORE}{MAIN}");
        let tracked =
            "[branch \"fix/#1\"]\n\tremote = .\n\tmerge = refs/heads/main\n\trebase = merges\n\tpushremote = origin\n";
        for new in [old.clone(), CORE.into(), old.replace("\"main\"", "\"trunk\""), format!("{old}{tracked}")] {
            assert!(is_allowed(&old, &new), "{new}");
        }
    }

    #[test]
    fn nothing_else_may_be_added_removed_or_moved() {
        let old = format!("{CORE}{MAIN}");
        for added in [
            "[core]\n\tfsmonitor = x",
            "\r[core] fsmonitor = x",
            "[branch \"a\"] [core] fsmonitor = x #\"]",
            "\tremote = https://elsewhere.test/a",
            "\tremote = origin\r[core]",
            "\tmerge = refs/a\\",
            "\tmergeoptions = -s x",
            "\tpushRemote = ext::x",
        ] {
            assert!(!is_allowed(&old, &format!("{old}{added}\n")), "{added}");
        }
        assert!(!is_allowed(&old, &old.replace("\thooksPath", "[branch \"a\"]\n\thooksPath")));
        assert!(!is_allowed(&old, &old.replace("../a", "../b")));
        assert!(!is_allowed(&old, MAIN));
        let with_a_fork = format!("{CORE}[branch \"pr\"]\n\tremote = https://fork.test/a\n");
        assert!(is_allowed(
            &with_a_fork,
            &format!("{with_a_fork}{MAIN}").replace("\tdescription = \"the first\"\n", "")
        ));
        assert!(!is_allowed(&with_a_fork, &with_a_fork.replace("\"pr\"", "\"main\"")));
        let continued = "[alias]\n\ta = !x \\\n[core]\n";
        assert!(!is_allowed(continued, &continued.replace("[core]", "[branch \"a\"]\n[core]")));
    }
}
