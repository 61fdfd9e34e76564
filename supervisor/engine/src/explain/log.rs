//! Collects the denials of one call, for a caller that wants them with the outcome.

use std::sync::{Arc, Mutex, PoisonError};

use super::{DeniedAttempt, Digest, Observer};

/// How many denials an outcome lists.
const MAX_DENIALS: usize = 20;

#[derive(Clone, Default)]
pub struct DenialLog(Arc<Mutex<(Digest, Vec<DeniedAttempt>)>>);

impl DenialLog {
    pub fn observer(&self) -> Observer {
        let log = self.clone();
        Arc::new(move |denied| {
            let (digest, told) = &mut *log.0.lock().unwrap_or_else(PoisonError::into_inner);
            told.extend(digest.admit(denied));
        })
    }

    /// Gives the denials. Where there are too many, the last are kept, since a program stops at its cause.
    pub fn take(&self, has_failed: bool) -> Vec<DeniedAttempt> {
        let (digest, mut told) = std::mem::take(&mut *self.0.lock().unwrap_or_else(PoisonError::into_inner));
        if has_failed {
            told.extend(digest.last_resort());
        }
        told.split_off(told.len().saturating_sub(MAX_DENIALS))
    }
}
