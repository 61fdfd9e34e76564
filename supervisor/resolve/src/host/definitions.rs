//! Finds a preset or an agent's profile by its name.

use std::path::PathBuf;

use touba_base::files::open_file;
use touba_base::paths::has_extension;
use touba_base::spelling::hint_for_unknown;
use touba_base::{RefusalCode, Result, text};
use touba_policies::Definition;
use touba_policies::preset::Preset;

use super::places::settings_directories;
use super::reader::HostReader;

pub(crate) fn load<D: Definition>(reader: &HostReader, name: &str) -> Result<D> {
    if D::is_reserved(name)
        && let Some(definition) = D::built_in(name)
    {
        return Ok(definition);
    }
    let files = users_files::<D>(reader);
    let name_of = |file: &PathBuf| file.file_stem().unwrap_or_default().to_string_lossy().into_owned();
    let Some(file) = files.iter().find(|file| name_of(file) == name) else {
        if let Some(definition) = D::built_in(name) {
            return Ok(definition);
        }
        let names: Vec<_> = D::built_in_names().map(String::from).chain(files.iter().map(name_of)).collect();
        let hint = hint_for_unknown(name, &format!("{}s", D::KIND), names.iter().map(String::as_str));
        return Err(RefusalCode::PolicyInvalid.because(format!("there is no {} named {name:?}", D::KIND), hint));
    };
    if let Ok(route) = reader.follow(file) {
        reader.note_read(&route.real);
    }
    match open_file(file).and_then(|opened| text::read(&opened)) {
        Ok(source) => D::parse(&source, file),
        Err(error) => Err(D::flawed_file(file, 1, &text::cause(&error))),
    }
}

/// Whether a policy that names this preset gets one of Touba's, and not a file of the user's.
pub fn means_a_built_in_preset(name: &str) -> bool {
    load::<Preset>(&HostReader::default(), name).is_ok_and(|preset| !preset.is_users)
}

/// The files of the user's and the administrator's own. Of two with one name, the one that counts comes first.
pub(super) fn users_files<D: Definition>(reader: &HostReader) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for directory in settings_directories() {
        let entries = reader.list(&directory.join(format!("{}s", D::KIND))).unwrap_or_default();
        files.extend(entries.iter().map(|entry| entry.path()).filter(|file| has_extension(file, &["toml"])));
    }
    files
}
