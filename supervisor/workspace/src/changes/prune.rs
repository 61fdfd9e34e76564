//! Frees the room of a store because a person asks for that.

use std::path::Path;
use std::time::Duration;

use serde::Serialize;
use touba_base::Result;

use super::history::History;
use super::place_of;
use super::settings::Settings;
use super::store::{Store, now_ms};

/// What is to be dropped.
pub struct Pruning<'a> {
    /// The real path of a workspace. Without one, the snapshots of lasting sandboxes are meant.
    pub workspace: Option<&'a Path>,
    /// All that is older than this. Without it, the settings decide.
    pub age: Option<Duration>,
    /// Whether the versions that lie in numbered files go too, whatever their age.
    pub includes_old_history: bool,
}

#[derive(Default, Serialize)]
pub struct Pruned {
    /// How many changes, archived versions and snapshots were dropped.
    pub dropped: u64,
    pub freed_bytes: u64,
    /// The size of the store now.
    pub bytes: u64,
}

pub fn prune(Pruning { workspace, age, includes_old_history }: Pruning) -> Result<Pruned> {
    let place = place_of(workspace)?;
    let mut pruned = Pruned::default();
    if let Some(store) = Store::existing(&place)? {
        let (count, size, now) = (store.count()?, store.size()?, now_ms() + 1);
        match age {
            Some(age) => store.prune(now.saturating_sub(age.as_millis().min(i64::MAX as u128) as i64))?,
            None => {
                store.keep_within(&Settings::load(workspace)?, workspace, now)?;
                store.prune(0)?;
            }
        }
        let bytes = store.size()?;
        pruned = Pruned { dropped: count - store.count()?, freed_bytes: size.saturating_sub(bytes), bytes };
    }
    if includes_old_history {
        let files = History::at(touba_base::paths::parent(&place)).numbered_files;
        for id in files.numbers().iter().map(u64::to_string) {
            pruned.freed_bytes += files.record(&id).ok().and_then(|record| record.before).map_or(0, |blob| blob.bytes);
            files.remove(&id)?;
            pruned.dropped += 1;
        }
    }
    Ok(pruned)
}
