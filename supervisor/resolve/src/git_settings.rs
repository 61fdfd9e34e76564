//! The settings that git gets inside: the caller's name and email, and a list of what it must leave alone.
//!
//! Nothing else of the caller's settings is passed on, because they name credentials and programs to run.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::git_config;
use crate::host::reader::HostReader;
use crate::host::system::OWN_DIRECTORY;
use crate::show::Findings;
use crate::view::tree::{FileTree, Restriction};

const MAX_INCLUDE_DEPTH: usize = 3;

/// `base` is the caller's working directory.
pub(crate) fn show(reader: &HostReader, found: &mut Findings, base: &Path) {
    let [settings, ignored] = ["gitconfig", "gitignore"].map(|name| Path::new(OWN_DIRECTORY).join(name));
    let patterns = ignore_patterns(&found.tree, base);
    found.tree.add_text(&ignored, patterns);
    found.tree.add_text(&settings, format!("{}[core]\n\texcludesFile = {}\n", user_section(reader), ignored.display()));
    found.set_variable("GIT_CONFIG_SYSTEM", settings);
}

/// Whether a path is an empty directory with the sticky bit, which stands in for a guarded file that is absent.
pub fn is_placeholder(path: &Path) -> bool {
    let is_sticky = path.symlink_metadata().is_ok_and(|stat| stat.is_dir() && stat.mode() & libc::S_ISVTX != 0);
    is_sticky && path.read_dir().is_ok_and(|mut entries| entries.next().is_none())
}

/// git refuses to add a directory that holds a denied path, and `git clean` and `git stash -u` fail on a placeholder,
/// unless it ignores them.
fn ignore_patterns(tree: &FileTree, base: &Path) -> String {
    let mut patterns = String::new();
    for (path, entry) in tree.iter() {
        let is_denied = entry.restriction == Restriction::Denied;
        let is_in_the_way = is_denied || entry.restriction >= Restriction::Closed && is_placeholder(path);
        if !is_in_the_way {
            continue;
        }
        let repository = path.ancestors().skip(1).find(|above| above.join(".git").exists()).unwrap_or(base);
        if let Some(name) = path.strip_prefix(repository).ok().and_then(Path::to_str)
            && !name.contains('\n')
        {
            patterns += &format!("/{}\n", escape_pattern(name));
        }
    }
    patterns
}

fn escape_pattern(name: &str) -> String {
    let mut escaped = String::new();
    for character in name.chars() {
        if "\\*?[ ".contains(character) {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped
}

fn user_section(reader: &HostReader) -> String {
    let mut identity = BTreeMap::new();
    for file in git_config::global_files() {
        read_identity(reader, &file, 0, &mut identity);
    }
    for (key, variable) in [("name", "GIT_AUTHOR_NAME"), ("email", "GIT_AUTHOR_EMAIL")] {
        if let Ok(value) = std::env::var(variable) {
            identity.insert(key.to_owned(), value);
        }
    }
    let mut section = String::from("[user]\n");
    for (key, value) in identity {
        let quoted = value.replace('\\', r"\\").replace('"', "\\\"").replace(char::is_control, " ");
        section += &format!("\t{key} = \"{quoted}\"\n");
    }
    section
}

/// Takes `user.name` and `user.email` from a file, and from those that it always includes.
fn read_identity(reader: &HostReader, file: &Path, depth: usize, identity: &mut BTreeMap<String, String>) {
    for setting in git_config::settings(reader.read_text(file).unwrap_or_default().as_bytes()) {
        match (setting.section.as_str(), setting.key.as_str(), setting.included(file)) {
            ("user", "name" | "email", _) => {
                identity.insert(setting.key, setting.value.to_string_lossy().into());
            }
            ("include", _, Some(included)) if depth < MAX_INCLUDE_DEPTH => {
                read_identity(reader, &included, depth + 1, identity);
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Folder;

    #[test]
    fn a_denied_path_is_ignored_from_its_own_repository() {
        let folder = Folder::new();
        folder.write("inner/.git/HEAD", "");
        let mut tree = folder.granted(&["."], &[]).tree;
        tree.restrict(&folder.write("inner/my key[1]", ""), Restriction::Denied);
        tree.restrict(&folder.write("inner/kept", ""), Restriction::ReadOnly);
        assert_eq!(ignore_patterns(&tree, &folder.root), "/my\\ key\\[1]\n");
    }

    #[test]
    fn only_the_name_and_the_email_are_taken() {
        let (folder, mut identity) = (Folder::new(), BTreeMap::new());
        folder.write("more", "[user]\nemail = a@example\nsigningkey = private");
        let file = folder.write("config", "[user]\nname = A\n[credential]\nhelper = x\n[include]\npath = more");
        read_identity(&HostReader::default(), &file, 0, &mut identity);
        assert_eq!(Vec::from_iter(identity.into_values()), ["a@example", "A"]);
    }
}
