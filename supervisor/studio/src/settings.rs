//! What the operator decides at the start. No request changes any of it.

use std::fs::{DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use touba_base::durable::sync_directory_of;
use touba_base::paths::overlap;
use touba_base::{Problem, Redactor, Result, StudioCode, text};
use touba_policies::HostPattern;
use touba_records::{SigningKey, random_hex};
use touba_resolve::is_system;
use touba_runs::Allowance;

use crate::author::Author;
use crate::quoted;

/// The variables that may hold Studio's token. The first that is set counts. The second is the name that the Touba
/// agent runtime's console reads.
pub(crate) const TOKEN_VARIABLES: [&str; 2] = ["TOUBA_STUDIO_TOKEN", "AGENTL_STUDIO_TOKEN"];
const STRONG_TOKEN_BYTES: usize = 16;

/// The flags of `touba studio`. Every path is absolute.
pub struct StudioOptions {
    pub port: u16,
    pub data_directory: Option<PathBuf>,
    pub paths: Vec<PathBuf>,
    pub hosts: Vec<String>,
    /// `NAME` or `NAME@HOST`.
    pub secrets: Vec<String>,
    pub signing_key: Option<PathBuf>,
    pub author: Vec<String>,
    pub author_policy: Option<PathBuf>,
    /// Where the author's program is looked for.
    pub working_directory: PathBuf,
}

/// The operator's options, checked and ready for use.
pub(crate) struct StudioSettings {
    /// The real path of the data directory.
    pub data: PathBuf,
    pub token: String,
    pub is_token_made: bool,
    pub allowance: Allowance,
    pub signing_key: Option<JournalKey>,
    pub author: Option<Author>,
    /// Knows every secret that a project or the author could be given.
    pub redactor: Redactor,
    /// Notes to print on the operator's terminal.
    pub notes: Vec<String>,
    /// Keeps a second Studio out, which would take this one's commands for interrupted.
    _claim: File,
}

/// The key with which Studio's runs sign their journals.
pub(crate) struct JournalKey {
    /// The real path of the private key.
    pub path: PathBuf,
    pub public_hex: String,
}

fn invalid(message: String, hint: &str) -> Problem {
    StudioCode::SettingsInvalid.because(message, hint)
}

impl StudioSettings {
    /// Checks the options, and claims the data directory.
    pub fn of(options: StudioOptions) -> Result<Self> {
        let given = given_token()?;
        let mut allowance = allowance(&options.hosts, &options.secrets)?;
        let mut signing_key = None;
        if let Some(path) = &options.signing_key {
            let public_hex = SigningKey::load(path)?.public_hex();
            signing_key = Some(JournalKey { path: touba_base::paths::real_so_far(path), public_hex });
        }
        let author = Author::of(options.author, options.author_policy, options.working_directory)?;
        let authors_secrets = author.as_ref().map(|author| author.policy()).transpose()?.unwrap_or_default().secrets;
        if allowance.secrets.keys().chain(&authors_secrets).any(|name| TOKEN_VARIABLES.contains(&name.as_str())) {
            return Err(invalid("Studio's own token cannot be given as a secret".into(), "Leave it out."));
        }

        let (data, _claim) = claim(options.data_directory)?;
        for path in &options.paths {
            let real = touba_resolve::real_directory("allowed path", path)?;
            if real.to_str().is_none() {
                return Err(invalid(format!("the name of {} is not UTF-8", real.display()), "Rename it."));
            }
            if overlap(&real, &data) {
                let message = format!("--allow-path {} overlaps Studio's data in {}", real.display(), data.display());
                return Err(invalid(message, "Allow a narrower directory."));
            }
            allowance.paths.push(real);
        }
        let is_shown = |key: &Path| is_system(key) || allowance.paths.iter().any(|path| key.starts_with(path));
        if let Some(key) = &signing_key
            && is_shown(&key.path)
        {
            let message = format!("a project could be shown the signing key {}", key.path.display());
            return Err(invalid(
                message,
                "Keep it outside every --allow-path and the system's directories of programs.",
            ));
        }
        let mut notes = Vec::new();
        if given.as_ref().is_some_and(|token| token.len() < STRONG_TOKEN_BYTES) {
            let weak = "the token is short, and any account on this machine can try to guess it. Unset it to get a random one.";
            notes.push(weak.into());
        }
        Ok(Self {
            data,
            is_token_made: given.is_none(),
            token: given.unwrap_or_else(random_hex::<32>),
            redactor: allowance.redactor(&authors_secrets),
            notes,
            allowance,
            signing_key,
            author,
            _claim,
        })
    }
}

/// Reads the operator's own token from the environment, if there is one.
fn given_token() -> Result<Option<String>> {
    let set = |name| Some((name, std::env::var_os(name).filter(|value| !value.is_empty())?));
    let Some((name, value)) = TOKEN_VARIABLES.into_iter().find_map(set) else { return Ok(None) };
    let token = value.into_string().ok().filter(|token| token.bytes().all(|byte| byte.is_ascii_graphic()));
    token.map(Some).ok_or_else(|| {
        invalid(format!("{name} cannot be sent in a header"), "Use printable ASCII without spaces, or unset it.")
    })
}

fn allowance(hosts: &[String], secrets: &[String]) -> Result<Allowance> {
    let mut allowance = Allowance { hosts: hosts.into(), ..Allowance::default() };
    for secret in secrets {
        let (name, host) = secret.split_once('@').map_or((&**secret, None), |(name, host)| (name, Some(host)));
        // The text is not repeated: it may be a value.
        if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
            return Err(invalid("--secret is not NAME or NAME@HOST".into(), "Give a variable's name, never a value."));
        }
        allowance.secrets.entry(name.into()).or_default().extend(host.map(String::from));
    }
    let mut named = hosts.iter().chain(allowance.secrets.values().flatten());
    match named.find(|host| HostPattern::parse(host).is_none()) {
        None => Ok(allowance.clone()),
        Some(host) => Err(invalid(format!("{} is no host", quoted(host)), "Write host, *.host or host:port.")),
    }
}

/// Makes the data directory if need be, and locks it.
fn claim(chosen: Option<PathBuf>) -> Result<(PathBuf, File)> {
    let shared = std::env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let usual = || Some(shared.or_else(|| Some(std::env::home_dir()?.join(".local/share")))?.join("touba/studio"));
    let elsewhere = "Give --data-dir a directory of your own.";
    let path = chosen.or_else(usual).ok_or_else(|| invalid("there is no home to keep data in".into(), elsewhere))?;
    let unusable =
        |cause: &str| invalid(format!("cannot use the data directory {}: {cause}", path.display()), elsewhere);
    let open = || {
        DirBuilder::new().recursive(true).mode(0o700).create(path.join("projects"))?;
        let real = path.canonicalize()?;
        for made in real.ancestors().take(3) {
            let _ = sync_directory_of(made);
        }
        let directory = touba_base::files::open_directory(&real)?;
        Ok::<_, io::Error>((real, directory.metadata()?, directory))
    };
    let (real, stat, directory) = open().map_err(|error| unusable(&text::cause(&error)))?;
    if stat.uid() != nix::unistd::geteuid().as_raw() || stat.mode() & 0o022 != 0 {
        return Err(unusable("others can write it").with_hint(format!("{elsewhere} Or run chmod go-w on it.")));
    }
    if real.to_str().is_none() {
        return Err(unusable("its name is not UTF-8"));
    }
    match directory.try_lock() {
        Ok(()) => Ok((real, directory)),
        Err(TryLockError::WouldBlock) => Err(unusable("another Studio is using it")),
        Err(TryLockError::Error(error)) => Err(unusable(&text::cause(&error))),
    }
}
