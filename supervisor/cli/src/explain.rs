//! `--explain`: a line on stderr for each denial, as it happens.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use serde::Serialize;
use touba_engine::{DeniedAttempt, Digest, Observer, PolicyEntry};

use crate::print;

/// Names that mean a key or a token, wherever they stand in a path.
const CREDENTIALS: [&str; 20] = [
    ".ssh",
    ".gnupg",
    ".aws",
    ".azure",
    ".kube",
    ".docker",
    "gcloud",
    ".netrc",
    ".npmrc",
    ".pypirc",
    ".pgpass",
    ".env",
    "id_rsa",
    "id_ed25519",
    "id_ecdsa",
    "shadow",
    "secret",
    "secrets",
    "token",
    "password",
];
/// The extensions of files that hold keys.
const CREDENTIAL_ENDINGS: [&str; 6] = ["pem", "key", "p12", "pfx", "kdbx", "env"];
const CAREFUL: &str = "careful: this looks like a credential";

/// Prints the denials of one call. Paths beneath `base` are shown relative to it.
#[derive(Clone)]
pub struct Explanation {
    base: PathBuf,
    digest: Arc<Mutex<Digest>>,
}

impl Explanation {
    pub fn new(base: PathBuf) -> Self {
        Self { base, digest: Arc::default() }
    }

    pub fn observer(&self) -> Observer {
        let Self { base, digest } = self.clone();
        Arc::new(move |denied| {
            if let Some(denied) = digest.lock().unwrap_or_else(PoisonError::into_inner).admit(denied) {
                print::note(&format!("denied: {}", describe(&denied, &base)));
            }
        })
    }

    /// Prints what else could be the cause of a command's failure.
    pub fn after_a_failure(&self) {
        for denied in self.digest.lock().unwrap_or_else(PoisonError::into_inner).last_resort() {
            print::note(&format!("denied, and usually harmless: {}", describe(&denied, &self.base)));
        }
    }
}

/// A denial, for a client of `serve` to put into its own words.
#[derive(Serialize)]
pub struct Denied {
    attempt: String,
    /// The flag that would allow it, without its dashes, and its value if it takes one.
    flag: Option<&'static str>,
    value: Option<String>,
    /// Why nothing would allow it, or why to think twice.
    remark: Option<String>,
}

impl Denied {
    pub fn new(denied: &DeniedAttempt, base: &Path) -> Self {
        let attempt = denied.attempt.clone();
        match &denied.remedy {
            Ok(need) => {
                let (flag, value) = need.flag(base);
                let remark = looks_like_a_credential(need, base).then(|| CAREFUL.into());
                Self { attempt, flag: Some(flag.trim_start_matches('-')), value, remark }
            }
            Err(reason) => Self { attempt, flag: None, value: None, remark: Some(reason.clone()) },
        }
    }
}

/// What was denied, and the flag that would allow it or the reason why none would.
pub fn describe(denied: &DeniedAttempt, base: &Path) -> String {
    match &denied.remedy {
        Ok(need) => format!("{}: allow with {}{}", denied.attempt, as_flag(need, base), warning(need, base)),
        Err(reason) => format!("{}: {reason}", denied.attempt),
    }
}

/// The flag that meets a need, quoted so that it can be pasted into a shell.
pub fn as_flag(need: &PolicyEntry, base: &Path) -> String {
    let is_plain = |text: &str| text.chars().all(|c| c.is_alphanumeric() || "_-./:@+=,".contains(c));
    match need.flag(base) {
        (flag, None) => flag.into(),
        (flag, Some(value)) if is_plain(&value) => format!("{flag} {value}"),
        (flag, Some(value)) => format!("{flag} '{}'", value.replace('\'', r"'\''")),
    }
}

/// Whether a need's path, beneath `base`, has a name that keys and tokens usually have.
pub fn looks_like_a_credential(need: &PolicyEntry, base: &Path) -> bool {
    let (PolicyEntry::Read(path) | PolicyEntry::Write(path) | PolicyEntry::ReadWrite(path)) = need else {
        return false;
    };
    let path = PathBuf::from(path.strip_prefix(base).unwrap_or(path).as_os_str().to_ascii_lowercase());
    let has_the_name = path.iter().any(|name| is_a_credentials_name(&name.to_string_lossy()));
    let has_the_ending = path.extension().is_some_and(|ending| CREDENTIAL_ENDINGS.iter().any(|known| ending == *known));
    has_the_name || has_the_ending
}

/// Whether a name, with or without its extensions, is one of [`CREDENTIALS`].
fn is_a_credentials_name(name: &str) -> bool {
    let is_named = |known: &&str| name.strip_prefix(known).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
    CREDENTIALS.iter().any(is_named) || name.contains("credential")
}

fn warning(need: &PolicyEntry, base: &Path) -> String {
    if looks_like_a_credential(need, base) { format!(" ({CAREFUL})") } else { String::new() }
}
