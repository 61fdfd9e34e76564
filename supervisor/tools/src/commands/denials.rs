//! Tells a model what the sandbox denied a command.

use std::sync::{Arc, Mutex, PoisonError};

use touba_engine::{DeniedAttempt, Digest, Observer};
use touba_policies::options::by_flag;

/// How many denials a result lists.
const MAX_DENIALS: usize = 20;

/// Collects the denials of one command.
#[derive(Clone, Default)]
pub(crate) struct DenialLog(Arc<Mutex<(Digest, Vec<DeniedAttempt>)>>);

impl DenialLog {
    pub fn observer(&self) -> Observer {
        let log = self.clone();
        Arc::new(move |denied| {
            let (digest, told) = &mut *log.0.lock().unwrap_or_else(PoisonError::into_inner);
            told.extend(digest.admit(denied));
        })
    }

    /// Gives a line for each denial. Where there are too many, the last are kept, since a program stops at its cause.
    pub fn lines(&self, has_failed: bool) -> Vec<String> {
        let (digest, mut told) = std::mem::take(&mut *self.0.lock().unwrap_or_else(PoisonError::into_inner));
        if has_failed {
            told.extend(digest.last_resort());
        }
        let start = told.len().saturating_sub(MAX_DENIALS);
        told[start..].iter().map(|denied| touba_base::text::shorten(&describe(denied))).collect()
    }
}

fn describe(DeniedAttempt { attempt, remedy, .. }: &DeniedAttempt) -> String {
    let entry = match remedy {
        Ok(entry) => entry,
        Err(reason) => return format!("{attempt}: {reason}"),
    };
    let (flag, value) = entry.flag("".as_ref());
    let options = by_flag(flag.trim_start_matches('-')).map(|option| option.expanded()).unwrap_or_default();
    let keys: Vec<_> = options.iter().filter_map(|option| option.key()).collect();
    if keys.is_empty() {
        return format!("{attempt}: this command cannot");
    }
    let value = value.unwrap_or("true".into());
    format!("{attempt}: only the user can allow it, with {value} in `{}` of --config", keys.join("` and `"))
}
