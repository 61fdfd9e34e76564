//! The `--handler-diagnostics` file: a line of JSON for each failure.

use std::fs::{File, Permissions};
use std::io;
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use nix::fcntl::OFlag;
use touba_base::files::open_exactly;
use touba_base::{Problem, RefusalCode, text};
use touba_engine::{CallOutcome, Failure, OutcomeError};
use touba_resolve::without_planted_links;

/// The open file.
pub struct Diagnostics(File);

impl Diagnostics {
    /// Opens the file. This comes before the launch, so that a handler can neither make it nor lead it elsewhere.
    pub fn open(path: &Path) -> Result<Self, Problem> {
        open_private(path).map(Self).map_err(|error| {
            let message = format!("cannot open the diagnostics file {}: {}", path.display(), text::cause(&error));
            RefusalCode::PathInvalid
                .because(message, "Name a file of your own, not a link, in a directory that exists.")
        })
    }

    /// Appends an outcome's failure, if it has one. That is one write, so that the lines of concurrent calls do not mix.
    pub fn record(&self, outcome: &CallOutcome) {
        let Some(OutcomeError::Failed(failure)) = &outcome.error else { return };
        let line = serde_json::to_string(&Failure { reported: None, detail: None, ..failure.clone() })
            .unwrap_or_default()
            + "\n";
        if let Err(error) = (&self.0).write_all(line.as_bytes()) {
            crate::print::note(&format!("cannot write the diagnostics file: {}", text::cause(&error)));
        }
    }
}

fn open_private(path: &Path) -> io::Result<File> {
    let flags = OFlag::O_WRONLY | OFlag::O_APPEND | OFlag::O_CREAT | OFlag::O_NONBLOCK | OFlag::O_NOCTTY;
    let file = File::from(open_exactly(&without_planted_links(path)?, flags)?);
    let stat = file.metadata()?;
    if !stat.is_file() || stat.nlink() > 1 {
        return Err(io::Error::other("it is not a regular file with one name"));
    }
    file.set_permissions(Permissions::from_mode(0o600))?;
    Ok(file)
}
