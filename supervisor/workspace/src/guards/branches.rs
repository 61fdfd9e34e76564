//! Which changes to a guarded `config` are harmless: those that git makes when it renames, deletes or tracks a branch.
//!
//! The texts are compared line by line, and a new line must have exactly the form in which git writes it. So no line
//! can mean more to git than it does here.

use std::collections::HashSet;

/// Whether `new` has all of `old` outside the sections of branches, and adds only harmless lines inside those.
pub fn changes_only_branches(old: &[u8], new: &[u8]) -> bool {
    let (Some(old), Some(new)) = (Lines::of(old), Lines::of(new)) else { return false };
    let known: HashSet<_> = old.of_branches.iter().collect();
    let remotes: HashSet<_> = old.others.iter().filter_map(|line| name_in_heading(line, "remote")).collect();
    old.others == new.others && new.of_branches.iter().all(|line| known.contains(line) || is_harmless(line, &remotes))
}

/// The lines of a file of settings, without the headings of branches.
#[derive(Default)]
struct Lines<'a> {
    of_branches: Vec<&'a [u8]>,
    others: Vec<&'a [u8]>,
}

impl<'a> Lines<'a> {
    /// Gives `None` if a backslash may join a line to one that could be moved, or that looks like a heading.
    fn of(text: &'a [u8]) -> Option<Self> {
        let mut lines = Self::default();
        let (mut is_in_a_branch, mut is_continued) = (false, false);
        for line in text.strip_suffix(b"\n").unwrap_or(text).split(|byte| *byte == b'\n') {
            let is_heading = line.trim_ascii_start().starts_with(b"[");
            if is_continued && (is_heading || is_in_a_branch) {
                return None;
            }
            is_continued = line.trim_ascii_end().ends_with(b"\\");
            if is_heading {
                is_in_a_branch = name_in_heading(line, "branch").is_some();
            }
            if !is_in_a_branch {
                lines.others.push(line);
            } else if !is_heading {
                lines.of_branches.push(line);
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
    match setting {
        // Any other value would be an address, to which the user's next push would go.
        Some(("remote", name)) => name == "." || remotes.contains(name),
        Some(("merge", name)) => name.starts_with("refs/") && is_simple(name),
        Some(("rebase", choice)) => ["true", "false"].contains(&choice),
        _ => false,
    }
}

fn is_simple(name: &str) -> bool {
    !name.is_empty() && !name.contains(|c: char| c.is_control() || " \\\"[]=".contains(c))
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
        let tracked = "[branch \"fix/#1\"]\n\tremote = .\n\tmerge = refs/heads/main\n\trebase = true\n";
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
        let continued = "[alias]\n\ta = !x \\\n[core]\n";
        assert!(!is_allowed(continued, &continued.replace("[core]", "[branch \"a\"]\n[core]")));
    }
}
