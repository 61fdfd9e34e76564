//! Reads the system's and the caller's own settings of git, as git would for one repository.

use std::path::{Path, PathBuf};

use globset::GlobBuilder;
use touba_base::paths::{absolute_variable, parent, real_so_far};
use touba_policies::Rights;

use super::Repository;
use crate::git_config::{self, Setting};
use crate::host::reader::HostReader;
use crate::view::tree::FileTree;

/// git's own limit.
const MAX_INCLUDE_DEPTH: usize = 10;

/// What the files outside the repository say.
#[derive(Default)]
pub(super) struct CallersSettings {
    /// In git's order, so that the last of a name counts.
    pub settings: Vec<Setting>,
    /// The text of the caller's own list of ignored files, and of attributes.
    pub ignored: String,
    pub attributes: String,
    /// What was passed over, in words for the caller.
    unread: Vec<String>,
}

impl CallersSettings {
    pub fn read(reader: &HostReader, tree: &FileTree, repository: Option<&Repository>) -> Self {
        let mut callers = Self::default();
        for file in git_config::global_files() {
            callers.include(reader, repository, &file, 0);
        }
        for (key, variable) in [("name", "GIT_AUTHOR_NAME"), ("email", "GIT_AUTHOR_EMAIL")] {
            if let Some(value) = std::env::var_os(variable) {
                callers.settings.push(Setting { section: "user".into(), subsection: None, key: key.into(), value });
            }
        }
        callers.ignored = callers.read_list(reader, tree, "core.excludesfile", "ignore");
        callers.attributes = callers.read_list(reader, tree, "core.attributesfile", "attributes");
        callers
    }

    /// Names each setting that would change what git records, and that cannot be applied.
    pub fn warnings(&self, reader: &HostReader, tree: &FileTree, repository: Option<&Repository>) -> Vec<String> {
        let mut differences = self.unread.clone();
        for (name, effect) in [("commit.gpgsign", "commits"), ("tag.gpgsign", "tags")] {
            if self.last(name).is_some_and(Setting::is_true) {
                differences.push(format!("{name}, so {effect} made there are not signed"));
            }
        }
        if self.last("core.hookspath").is_some_and(|setting| !setting.value.is_empty()) {
            differences.push("core.hooksPath, so those hooks do not run".into());
        }
        if let Some(repository) = repository {
            differences.extend(self.drivers_in_use(reader, repository));
            differences.extend(unseen_files(reader, tree, repository));
        }
        differences.iter().map(|what| format!("git in the sandbox does without your {what}.")).collect()
    }

    fn last(&self, name: &str) -> Option<&Setting> {
        self.settings.iter().rfind(|setting| setting.name() == name)
    }

    fn include(&mut self, reader: &HostReader, repository: Option<&Repository>, file: &Path, depth: usize) {
        for setting in git_config::settings(reader.read_text(file).unwrap_or_default().as_bytes()) {
            let Some(included) = setting.included(file) else {
                self.settings.push(setting);
                continue;
            };
            match holds(setting.subsection.as_deref(), file, repository) {
                Some(true) if depth < MAX_INCLUDE_DEPTH => self.include(reader, repository, &included, depth + 1),
                Some(_) => {}
                None => self.unread.push(format!("{}, whose condition Touba does not test", included.display())),
            }
        }
    }

    /// Reads the file that a setting names or, without that, the one of this name among git's own.
    fn read_list(&mut self, reader: &HostReader, tree: &FileTree, setting: &str, name: &str) -> String {
        let usual = || {
            let settings = absolute_variable("XDG_CONFIG_HOME").or_else(|| Some(std::env::home_dir()?.join(".config")));
            Some(settings?.join("git").join(name))
        };
        let file = self.last(setting).map(|setting| setting.path(Path::new(""))).or_else(usual);
        let Some(route) = file.filter(|file| file.is_absolute()).and_then(|file| reader.follow(&file).ok()) else {
            return String::new();
        };
        // The handler gets this text, so it must have no say in where it comes from.
        if let Some(link) = route.links.iter().find(|link| tree.is_writable(&link.path)) {
            self.unread.push(format!("{}, which is a link that a command could change", link.path.display()));
            return String::new();
        }
        reader.read_text(&route.real).unwrap_or_default()
    }

    /// Names the caller's filters and merge drivers that the repository asks for. They are programs to run.
    fn drivers_in_use(&self, reader: &HostReader, repository: &Repository) -> Vec<String> {
        let mut drivers = Vec::new();
        for setting in &self.settings {
            let is_a_program = ["clean", "smudge", "process", "driver"].contains(&setting.key.as_str());
            if let Some(name) = &setting.subsection
                && is_a_program
                && !super::passed::is_passed(setting)
            {
                drivers.push(format!("{}={name}", setting.section));
            }
        }
        drivers.dedup();
        if !drivers.is_empty() {
            let files = [repository.top.join(".gitattributes"), repository.directory.join("info/attributes")];
            let texts = files.map(|file| reader.read_text(&file).unwrap_or_default());
            let words = || texts.iter().chain([&self.attributes]).flat_map(|text| text.split_whitespace());
            drivers.retain(|driver| words().any(|word| word == driver));
        }
        drivers.iter().map(|driver| format!("program for `{driver}`")).collect()
    }
}

/// Tests the condition of an `includeIf` in `file`. Gives `None` for a kind whose answer can change during a call.
fn holds(condition: Option<&str>, file: &Path, repository: Option<&Repository>) -> Option<bool> {
    let Some(condition) = condition else { return Some(true) };
    let Some(repository) = repository else { return Some(false) };
    let (kind, pattern) = condition.split_once(':')?;
    if kind != "gitdir" && kind != "gitdir/i" {
        return None;
    }
    let beneath = |start: &Path, rest| format!("{}/{rest}", globset::escape(&real_so_far(start).to_string_lossy()));
    let mut pattern = match pattern.split_once('/') {
        Some(("~", rest)) => beneath(&std::env::home_dir()?, rest),
        Some((".", rest)) => beneath(parent(file), rest),
        Some(("", _)) => pattern.into(),
        _ => format!("**/{pattern}"),
    };
    if pattern.ends_with('/') {
        pattern += "**";
    }
    let glob = GlobBuilder::new(&pattern).literal_separator(true).case_insensitive(kind == "gitdir/i").build().ok()?;
    Some(glob.compile_matcher().is_match(&repository.directory))
}

/// Names the files that the repository's own settings point to, and that the sandbox does not have.
fn unseen_files(reader: &HostReader, tree: &FileTree, repository: &Repository) -> Vec<String> {
    let is_linked = parent(&repository.directory).ends_with("worktrees");
    let config = if is_linked { parent(parent(&repository.directory)) } else { &repository.directory }.join("config");
    if !tree.rights_at(&config).contains(Rights::READ) {
        return Vec::new();
    }
    let mut unseen = Vec::new();
    for setting in git_config::settings(&reader.read_bytes(&config).unwrap_or_default()) {
        let path: PathBuf = match (&*setting.section, &setting.subsection, setting.key.as_str()) {
            ("core", None, "excludesfile" | "attributesfile" | "hookspath") => setting.path(&repository.top),
            ("include", None, "path") => setting.path(parent(&config)),
            _ => continue,
        };
        // Inside, `~` is another directory.
        let is_in_home = setting.value.as_encoded_bytes().starts_with(b"~");
        let is_seen = |real: PathBuf| !is_in_home && tree.rights_at(&real).contains(Rights::READ);
        if path.canonicalize().is_ok_and(|real| !is_seen(real) && path != Path::new("/dev/null")) {
            unseen.push(format!("{}, which the repository's {} names", path.display(), setting.name()));
        }
    }
    unseen
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Folder;

    #[test]
    fn a_file_is_included_where_git_would_include_it() {
        let folder = Folder::new();
        let repository = Repository { top: folder.path("work/app"), directory: folder.path("work/app/.git") };
        let test = |condition| holds(Some(condition), &folder.path("config"), Some(&repository));
        for condition in ["gitdir:./work/", "gitdir:work/", "gitdir:app/.git", "gitdir/i:WORK/"] {
            assert_eq!(test(condition), Some(true), "{condition}");
        }
        for condition in ["gitdir:./work", "gitdir:/work/", "gitdir:WORK/", "gitdir:./*/.git"] {
            assert_eq!(test(condition), Some(false), "{condition}");
        }
        assert_eq!(test("onbranch:main"), None);
    }
}
