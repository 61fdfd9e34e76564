//! Patterns for names, in which a `*` stands for any characters and nothing else is special.

/// Says whether the whole of a name fits a pattern.
pub(crate) fn matches_name(pattern: &str, name: &str) -> bool {
    let Some((head, more)) = pattern.split_once('*') else { return pattern == name };
    let (middle, tail) = more.rsplit_once('*').unwrap_or(("", more));
    let Some(mut rest) = name.strip_prefix(head).and_then(|rest| rest.strip_suffix(tail)) else { return false };
    for part in middle.split('*') {
        let Some((_, after)) = rest.split_once(part) else { return false };
        rest = after;
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stands_for_any_characters_and_the_other_parts_may_not_overlap() {
        for (pattern, name) in [("PATH", "PATH"), ("LD_*", "LD_"), ("*PROXY*", "NO_PROXY"), ("a*b*c*d", "a-b-c-d")] {
            assert!(matches_name(pattern, name), "{pattern} {name}");
        }
        for (pattern, name) in [("PATH", "PATHS"), ("ab*ba", "aba"), ("a*b*c*d", "a-c-b-d")] {
            assert!(!matches_name(pattern, name), "{pattern} {name}");
        }
    }
}
