//! Makes the choice of mise and asdf, which both keep a version in `installs/TOOL/VERSION`, beside their `shims`.
//!
//! A handler can write the files that make the choice. So they choose among what is installed there, and no further.

use std::path::{Component, Path, PathBuf};

use touba_base::paths::{absolute_variable, parent};

use crate::host::reader::HostReader;

/// The files in a directory that choose versions. Of two that name one tool, the first counts. asdf reads only the last.
const FILES: [&str; 7] = [
    "mise.local.toml",
    ".mise.local.toml",
    "mise.toml",
    ".mise.toml",
    ".config/mise.toml",
    ".config/mise/config.toml",
    ".tool-versions",
];
/// asdf's names for some tools, and mise's.
const ALIASES: [(&str, &str); 2] = [("nodejs", "node"), ("golang", "go")];

/// Whether a path lies in a version that mise or asdf has installed.
pub(crate) fn is_installed(reader: &HostReader, path: &Path) -> bool {
    let mut installs = path.ancestors().skip(2).filter(|above| above.ends_with("installs"));
    installs.any(|installs| reader.stat(&installs.with_file_name("shims")).is_ok())
}

/// Gives the directories of programs that a directory of shims stands for here, or `None` if it is neither manager's.
pub(crate) fn behind(reader: &HostReader, shims: &Path, working_directory: &Path) -> Option<Vec<PathBuf>> {
    if !shims.ends_with("shims") {
        return None;
    }
    let installs = reader.follow(&parent(shims).join("installs")).ok()?.real;
    let is_asdf = parent(shims).ends_with(".asdf") || absolute_variable("ASDF_DATA_DIR").as_deref() == shims.parent();
    let (names, prefix) = if is_asdf { (&FILES[FILES.len() - 1..], "ASDF") } else { (&FILES[..], "MISE") };

    let mut choices = choices_in_variables(prefix);
    let home = std::env::home_dir();
    for directory in working_directory.ancestors().chain(home.as_deref()) {
        for name in names {
            choices.extend(choices_in(reader, &directory.join(name)));
        }
    }
    if let Some(settings) = absolute_variable("XDG_CONFIG_HOME").filter(|_| !is_asdf) {
        choices.extend(choices_in(reader, &settings.join("mise/config.toml")));
    }

    let (mut chosen, mut directories) = (Vec::new(), Vec::new());
    for (tool, versions) in choices {
        let mut tool = tool.replace([':', '/'], "-").replace('@', "");
        if let Some((_, of_mise)) = ALIASES.iter().find(|(of_asdf, _)| *of_asdf == tool && !is_asdf) {
            tool = of_mise.to_string();
        }
        if !chosen.contains(&tool) {
            for version in versions {
                directories.extend(programs_of(reader, &installs, &Path::new(&tool).join(version)));
            }
            chosen.push(tool);
        }
    }
    Some(directories)
}

/// A tool, and its versions in the order in which they are tried.
type Choice = (String, Vec<String>);

/// Reads variables such as `ASDF_NODEJS_VERSION`.
fn choices_in_variables(prefix: &str) -> Vec<Choice> {
    let mut choices = Vec::new();
    for (name, value) in std::env::vars_os() {
        let tool =
            name.to_str().and_then(|name| name.strip_prefix(prefix)?.strip_prefix('_')?.strip_suffix("_VERSION"));
        if let Some(tool) = tool {
            let versions = value.to_string_lossy().split_whitespace().map(String::from).collect();
            choices.push((tool.to_lowercase().replace('_', "-"), versions));
        }
    }
    choices
}

fn choices_in(reader: &HostReader, file: &Path) -> Vec<Choice> {
    let Some(text) = reader.read_text(file) else { return Vec::new() };
    let mut choices = Vec::new();
    if file.ends_with(".tool-versions") {
        for line in text.lines() {
            let mut words = line.split('#').next().unwrap_or_default().split_whitespace().map(String::from);
            choices.extend(words.next().map(|tool| (tool, words.collect())));
        }
    } else if let Ok(settings) = text.parse::<toml::Table>() {
        for (tool, value) in settings.get("tools").and_then(toml::Value::as_table).into_iter().flatten() {
            // A version is a string, or a table that has one. There may be a list of either.
            let entries = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            let versions = entries.iter().filter_map(|entry| entry.get("version").unwrap_or(entry).as_str());
            choices.push((tool.clone(), versions.map(String::from).collect()));
        }
    }
    choices
}

/// Gives the real path of the directory that has the programs of `TOOL/VERSION`. mise keeps links for `20` and `latest`.
fn programs_of(reader: &HostReader, installs: &Path, version: &Path) -> Option<PathBuf> {
    if version.iter().count() != 2 || !version.components().all(|name| matches!(name, Component::Normal(_))) {
        return None;
    }
    let mut top = reader.follow(&installs.join(version)).ok()?.real;
    // Some archives have one directory at their top, and asdf keeps Go in `go`.
    let entries = reader.list(&top).ok()?;
    if let [only] = &entries[..]
        && only.file_name() != "bin"
        && only.file_type().is_ok_and(|kind| kind.is_dir())
    {
        top = only.path();
    }
    let mut candidates = ["go/bin", "bin", ""].into_iter().filter_map(|name| reader.follow(&top.join(name)).ok());
    Some(candidates.find(|route| route.metadata.is_dir())?.real)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Folder;

    fn chosen(folder: &Folder, manager: &str) -> Vec<PathBuf> {
        behind(&HostReader::default(), &folder.path(manager).join("shims"), &folder.path("work/app")).unwrap()
    }

    #[test]
    fn the_nearest_file_chooses_among_what_is_installed() {
        let folder = Folder::new();
        for name in ["node/18.1.0/bin/node", "node/20.2.0/bin/node", "uv/1.0/uv-linux/uv", "npm-a-b/1/bin/b"] {
            folder.write(&format!("mise/installs/{name}"), "");
        }
        folder.link("mise/installs/node/20", "./20.2.0");
        folder.write("work/.tool-versions", "nodejs 18.1.0\nuv 0.1 1.0 # a comment\n");
        folder.write("work/app/mise.toml", "[tools]\nnode = '20'\n'npm:@a/b' = [{ version = '1' }]\n");
        let expected = ["node/20.2.0/bin", "npm-a-b/1/bin", "uv/1.0/uv-linux"];
        assert_eq!(chosen(&folder, "mise"), expected.map(|name| folder.path("mise/installs").join(name)));
    }

    #[test]
    fn asdf_has_its_own_names_and_no_version_leads_outside() {
        let folder = Folder::new();
        for name in [".asdf/installs/golang/1.22/go/bin/go", ".asdf/installs/golang/1.22/bin/tool", "private/bin/tool"]
        {
            folder.write(name, "");
        }
        let private = folder.path("private");
        let versions = format!("golang 1.22\na ../../../private\nb {}\n.. ..\n", private.display());
        folder.write("work/app/.tool-versions", &versions);
        assert_eq!(chosen(&folder, ".asdf"), [folder.path(".asdf/installs/golang/1.22/go/bin")]);
    }
}
