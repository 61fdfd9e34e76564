//! Finds the secrets in a change's files while their values are known.
//!
//! Whoever reads the change later may not have those variables. The store has the files anyway, so noting which of their
//! bytes are secret reveals nothing more. A secret that no file holds is never stored.

use std::collections::{BTreeSet, HashSet};

use touba_base::redact::Style;
use touba_base::text::Encoding;
use touba_base::{Redactor, Result};

use super::node::Edit;
use super::store::Store;

/// No larger file is ever shown.
pub(super) const MAX_SHOWN_BYTES: u64 = 4 << 20;
/// A command that holds a secret can spell it in any number of ways.
const MAX_SPELLINGS: usize = 256;

/// Gives each run of bytes that is a secret, in the spelling that these edits have. Gives `None` if there are too many.
pub(super) fn find(store: &Store, edits: &[Edit], redactor: &Redactor) -> Result<Option<BTreeSet<Vec<u8>>>> {
    let (mut found, mut seen) = (BTreeSet::new(), HashSet::new());
    for edit in edits.iter().take_while(|_| !redactor.is_empty()) {
        found.extend(spellings_in(edit.path.as_os_str().as_encoded_bytes(), redactor));
        for node in [edit.before, edit.after].iter().flatten().filter(|node| node.size <= MAX_SHOWN_BYTES) {
            let Some(digest) = node.digest().filter(|digest| seen.insert(**digest)) else { continue };
            let bytes = store.read(digest)?;
            let (encoding, mark_length) = Encoding::from_mark(&bytes);
            found.extend(spellings_in(encoding.decode_lossy(&bytes[mark_length..]).as_bytes(), redactor));
        }
        if found.len() > MAX_SPELLINGS {
            return Ok(None);
        }
    }
    Ok(Some(found))
}

fn spellings_in(text: &[u8], redactor: &Redactor) -> BTreeSet<Vec<u8>> {
    let mut found = BTreeSet::new();
    if !redactor.finds(text) {
        return found;
    }
    // A secret may hold the byte that masks it, so only a second mask shows all of it.
    let [one, other] = [b'*', b'#'].map(|byte| redactor.whole(text, Style::Mask(byte)));
    let mut run = Vec::new();
    // The last byte is one more than the text has, and ends the last run.
    for (index, byte) in text.iter().chain([&0]).enumerate() {
        if one.get(index) != other.get(index) {
            run.push(*byte);
        } else if !run.is_empty() {
            found.insert(std::mem::take(&mut run));
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_is_found_whole() {
        let redactor = Redactor::new(["*päss#word*".as_bytes()]);
        let found = spellings_in(r"a=*päss#word* b=*p\u00e4ss#word*".as_bytes(), &redactor);
        assert_eq!(found, [r"*p\u00e4ss#word*", "*päss#word*"].map(|text| text.as_bytes().to_vec()).into());
    }
}
