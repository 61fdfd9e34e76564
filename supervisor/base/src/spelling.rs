//! Hints for a name that was misspelt.

/// The endings of keys that people leave off.
const UNITS: [&str; 3] = ["_ms", "_seconds", "_bytes"];
/// A longer word is compared with no name.
const MAX_NAME_CHARACTERS: usize = 256;
/// How many names a hint gives.
const MAX_LISTED: usize = 30;

/// The one candidate that `word` is a misspelling of, if there is one. Case and separators do not count, and nor does
/// a unit that was left off. A name that only shares a part with `word` is another name, and may be another right.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let letters = |name: &str| name.to_lowercase().replace(['_', '-'], "");
    let word = letters(word);
    let allowed_slips = match word.chars().count() {
        0..3 => 0,
        3..10 => 1,
        10..=MAX_NAME_CHARACTERS => 2,
        _ => return None,
    };
    let mut near = Vec::new();
    for candidate in candidates {
        let without_unit = UNITS.iter().find_map(|unit| candidate.strip_suffix(unit)).unwrap_or(candidate);
        let slips = |name: &str| strsim::osa_distance(&word, &letters(name));
        let slips = slips(candidate).min(slips(without_unit));
        if slips <= allowed_slips {
            near.push((slips, candidate));
        }
    }
    near.sort();
    near.dedup();
    match near[..] {
        [(fewest, _), (next, _), ..] if fewest == next => None,
        [(_, candidate), ..] => Some(candidate),
        [] => None,
    }
}

/// The hint for a `word` that is none of the `known` names: the near spelling if there is one, or else those names.
/// `kind` says what they are, in the plural.
pub fn hint_for_unknown<'a>(word: &str, kind: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<_> = known.into_iter().collect();
    if let Some(near) = nearest(word, known.iter().copied()) {
        return format!("Did you mean `{near}`?");
    }
    let listed: Vec<_> = known.iter().take(MAX_LISTED).map(|name| format!("`{name}`")).collect();
    if known.is_empty() {
        return format!("There are no {kind}.");
    }
    match known.len() - listed.len() {
        0 => format!("The {kind} are {}.", listed.join(", ")),
        more => format!("The {kind} are {} and {more} more.", listed.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_one_near_spelling_is_suggested() {
        let known = ["timeout_ms", "read_paths", "cat", "car"];
        assert_eq!(nearest("timeout", known), Some("timeout_ms"));
        assert_eq!(nearest("Read-Path", known), Some("read_paths"));
        assert_eq!(nearest("write_paths", known), None);
        assert_eq!(hint_for_unknown("cab", "keys", ["cat", "car"]), "The keys are `cat`, `car`.");
        assert_eq!(hint_for_unknown("cab", "keys", []), "There are no keys.");
    }
}
