//! A run's journal. An input is its lines, to which the chain's numbers and hashes are added here.

use std::fs;
use std::sync::LazyLock;

use serde_json::json;
use touba_records::{RunStore, sha256};

static PLACE: LazyLock<tempfile::TempDir> = LazyLock::new(|| tempfile::tempdir().unwrap());

/// What opens can be verified, and no longer once a byte is changed or its last line is cut off.
pub fn check(input: &[u8]) -> bool {
    let (mut journal, mut previous, mut records) = (Vec::new(), String::new(), 0);
    for line in input.split(|byte| *byte == b'\n').filter(|line| !line.is_empty()) {
        let link = format!(r#"{{"seq":{records},"prev":"{previous}","#);
        let line = line.strip_prefix(b"{").map_or(line.to_vec(), |rest| [link.as_bytes(), rest].concat());
        (previous, records) = (sha256(&line), records + 1);
        journal.extend(line.into_iter().chain(*b"\n"));
    }
    let store = RunStore::of(PLACE.path());
    let directory = store.make().unwrap().join("r");
    let head = json!({"head_version": "touba-journal-head-v1", "records": records, "sha256": previous});
    fs::create_dir_all(&directory)
        .and_then(|()| fs::write(store.directory.join("heads/r.json"), head.to_string()))
        .unwrap();
    let verify = |bytes: &[u8]| {
        fs::write(directory.join("journal.jsonl"), bytes).unwrap();
        store.verify("r", None, |record| drop(record.event.describe()))
    };
    let (verified, Ok(history)) = (verify(&journal), store.history("r")) else { return false };
    assert_eq!(verified.unwrap().records, records);
    assert!(history.ended.iter().chain(&history.settled).all(|step| *step < history.steps.len()));

    assert!(verify(&journal[..journal.len() - 1]).is_err());
    let chosen = input.iter().map(|byte| usize::from(*byte)).sum::<usize>() % journal.len();
    journal[chosen] ^= 1;
    assert!(verify(&journal).is_err());
    true
}
