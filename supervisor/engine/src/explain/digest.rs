//! Chooses which denials a reader hears of, so that the cause of a failure is not buried.

use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;

use super::harmless;
use super::policy_entry::PolicyEntry;
use super::reporter::DeniedAttempt;

/// After this many files of one of the system's directories, the directory stands for the rest.
const FILES_BY_NAME: usize = 2;
/// How many routine denials are kept. A program stops at its cause, so these are the last ones.
const LAST_ROUTINE: usize = 6;

/// Goes through the denials of one call, in their order.
#[derive(Default)]
pub struct Digest {
    counts: HashMap<PathBuf, usize>,
    routine: VecDeque<DeniedAttempt>,
    has_given_a_flag: bool,
}

impl Digest {
    /// Gives what to tell of a denial now, if anything.
    pub fn admit(&mut self, denied: &DeniedAttempt) -> Option<DeniedAttempt> {
        if denied.is_routine {
            if self.routine.len() == LAST_ROUTINE {
                self.routine.pop_front();
            }
            self.routine.push_back(denied.clone());
            return None;
        }
        self.has_given_a_flag |= denied.remedy.is_ok();
        let Some(directory) = directory_for(denied) else { return Some(denied.clone()) };
        let count = self.counts.entry(directory.clone()).or_default();
        *count += 1;
        if *count <= FILES_BY_NAME {
            return Some(denied.clone());
        }
        let attempt = format!("read more in {}", directory.display());
        (*count == FILES_BY_NAME + 1).then(|| DeniedAttempt::new(attempt, Ok(PolicyEntry::Read(directory))))
    }

    /// Gives the last routine denials, if no other had a flag. After a failure, the cause may be among them.
    pub fn last_resort(&self) -> Vec<DeniedAttempt> {
        if self.has_given_a_flag { Vec::new() } else { self.routine.clone().into() }
    }
}

/// Gives the directory of public files that a denied read lies in, such as `/usr/share/fonts` or `/etc/fonts`.
fn directory_for(denied: &DeniedAttempt) -> Option<PathBuf> {
    let Ok(PolicyEntry::Read(path)) = &denied.remedy else { return None };
    harmless::public_directory(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(path: &str) -> DeniedAttempt {
        DeniedAttempt::new(format!("read {path}"), Ok(PolicyEntry::Read(path.into())))
    }

    #[test]
    fn many_public_files_become_their_directory_and_private_ones_do_not() {
        for (directory, expected) in [("/usr/share/fonts/a", 3), ("/home/user/a", 40), ("/etc/ssl/private", 40)] {
            let mut digest = Digest::default();
            let told = (0..40).filter_map(|number| digest.admit(&read(&format!("{directory}/{number}"))));
            assert_eq!(told.count(), expected, "{directory}");
        }
    }

    #[test]
    fn routine_denials_are_told_only_for_lack_of_any_other() {
        let mut digest = Digest::default();
        assert_eq!(digest.admit(&read("/a").routine()), None);
        assert_eq!(digest.last_resort(), [read("/a").routine()]);
        digest.admit(&read("/b"));
        assert_eq!(digest.last_resort(), []);
    }
}
