//! The caller's name and email for git, and nothing else of its settings: they name credentials and programs to run.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::discover::Finder;
use crate::paths::{parent, read_text};
use crate::scratch::OWN_DIRECTORY;
use crate::view::Guard;

const MAX_INCLUDE_DEPTH: usize = 3;

impl Finder {
    /// Call this once the denied paths are known: git refuses to add a directory that holds one, unless it ignores it.
    pub fn configure_git(&mut self) {
        let [settings, ignored] = ["gitconfig", "gitignore"].map(|name| Path::new(OWN_DIRECTORY).join(name));
        let denied = self.view.entries.iter().filter(|(_, entry)| entry.guard == Guard::Denied);
        let lines = denied.filter_map(|(path, _)| {
            let repository = path.ancestors().skip(1).find(|above| above.join(".git").exists()).unwrap_or(&self.base);
            let name = path.strip_prefix(repository).ok()?.to_str().filter(|name| !name.contains('\n'))?;
            Some(format!(
                "/{}\n",
                ["\\", "*", "?", "[", " "]
                    .iter()
                    .fold(name.to_owned(), |name, special| name.replace(special, &format!("\\{special}")))
            ))
        });
        self.view.text(&ignored, lines.collect::<String>());
        self.view.text(&settings, format!("{}[core]\n\texcludesFile = {}\n", identity(), ignored.display()));
        self.environment.insert("GIT_CONFIG_SYSTEM".into(), settings.into());
    }
}

fn identity() -> String {
    let home = std::env::home_dir().unwrap_or_default();
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let settings = variable("XDG_CONFIG_HOME").unwrap_or_else(|| home.join(".config"));
    let own = variable("GIT_CONFIG_GLOBAL")
        .map_or_else(|| vec![settings.join("git/config"), home.join(".gitconfig")], |file| vec![file]);

    let mut found = BTreeMap::new();
    [PathBuf::from("/etc/gitconfig")].iter().chain(&own).for_each(|file| read(file, &home, 0, &mut found));
    for (key, name) in [("name", "GIT_AUTHOR_NAME"), ("email", "GIT_AUTHOR_EMAIL")] {
        found.extend(std::env::var(name).ok().map(|value| (key.to_owned(), value)));
    }
    let quoted = |value: &str| value.replace('\\', r"\\").replace('"', "\\\"").replace(char::is_control, " ");
    found.iter().fold("[user]\n".into(), |text, (key, value)| format!("{text}\t{key} = \"{}\"\n", quoted(value)))
}

fn read(file: &Path, home: &Path, depth: usize, found: &mut BTreeMap<String, String>) {
    let mut section = String::new();
    for mut line in read_text(file).unwrap_or_default().lines().map(str::trim) {
        if let Some((heading, rest)) = line.strip_prefix('[').and_then(|line| line.split_once(']')) {
            (section, line) = (heading.trim().to_ascii_lowercase(), rest);
        }
        let Some((key, text)) = line.split_once('=') else { continue };
        match (section.as_str(), key.trim().to_ascii_lowercase().as_str()) {
            ("user", key @ ("name" | "email")) => drop(found.insert(key.into(), value(text))),
            ("include", "path") if depth < MAX_INCLUDE_DEPTH => {
                let path = value(text);
                let included = path.strip_prefix("~/").map_or_else(|| parent(file).join(&path), |rest| home.join(rest));
                read(&included, home, depth + 1, found);
            }
            _ => {}
        }
    }
}

fn value(text: &str) -> String {
    let (mut value, mut is_quoted, mut characters) = (String::new(), false, text.chars());
    while let Some(character) = characters.next() {
        match character {
            '"' => is_quoted = !is_quoted,
            '#' | ';' if !is_quoted => break,
            '\\' => value.extend(characters.next()),
            other => value.push(other),
        }
    }
    value.trim().into()
}
