//! Finds the names that git, Touba and clients would obey, by following what they follow.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs;
use std::fs::Metadata;
use std::io::ErrorKind::PermissionDenied;
use std::os::unix::ffi::OsStringExt;
use std::path::{Component, Path, PathBuf};

use touba_base::paths::parent;
use touba_resolve::git_config::{self, Setting};
use touba_resolve::{HostReader, MAX_LINKS};

use super::catalog::OWN_NAMES;

/// The keys of git's settings, in whatever section, whose values it runs as commands in the course of ordinary work.
const COMMAND_KEYS: [&str; 12] = [
    "command",
    "fsmonitor",
    "clean",
    "smudge",
    "process",
    "textconv",
    "external",
    "driver",
    "sshcommand",
    "editor",
    "pager",
    "helper",
];
/// How deep includes, pointers and submodules are followed, taken together.
const MAX_DEPTH: usize = 32;

/// What a path is to the program that obeys it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// A directory on the way to others. Only a link here is guarded.
    Way,
    /// `.git` or `commondir`, which as a file names a repository.
    Pointer,
    /// A repository's own file of settings.
    Config,
    /// A directory of hooks.
    Hooks,
    Other,
}

/// A path that git, Touba or a client would obey.
pub(super) struct Found<'a> {
    /// No link lies above it.
    pub path: &'a Path,
    pub kind: Kind,
    /// `None` if it is absent.
    pub stat: Option<&'a Metadata>,
    pub link: Option<&'a Path>,
}

/// What a scan is for: taking a note, sweeping or searching.
pub(super) trait Visitor {
    /// What is not accepted is not read or followed.
    fn accepts(&mut self, found: &Found) -> bool;

    /// Whether to follow a path that a setting names.
    fn follows(&mut self, _lead: &Path) -> bool {
        true
    }

    /// Whether to take a directory for a repository, although it is not named `.git`.
    fn admits(&mut self, _directory: &Path) -> bool {
        true
    }

    /// Whether a directory that was shut can now be looked into.
    fn reopens(&mut self, _directory: &Path) -> bool {
        false
    }
}

/// Where a scan looks. All are real paths.
pub(super) struct Scope<'a> {
    /// It looks for every kind of guarded file at the top of these.
    pub roots: &'a [PathBuf],
    /// It looks for clients' files in these too.
    pub projects: &'a [PathBuf],
    /// It looks for repositories in these.
    pub nested: &'a [PathBuf],
}

pub(super) fn scan(reader: &HostReader, scope: &Scope, visitor: &mut dyn Visitor) {
    let Scope { roots, projects, nested } = *scope;
    if roots.is_empty() {
        return;
    }
    let mut scan = Scan::new(reader, visitor);
    for file in git_config::global_files().iter().filter(|file| file.is_absolute()) {
        let settings = scan.config(Path::new("/"), file, 0);
        scan.global.extend(settings.into_iter().filter(|setting| is_hooks_path(setting) || is_command(setting)));
    }
    for root in roots.iter().filter(|root| root.is_dir()) {
        for name in OWN_NAMES {
            scan.follow(root, name.as_ref(), Kind::Other);
        }
        scan.clients(root, roots);
        // A repository further up can keep its hooks in here.
        let enclosing = root.ancestors().skip(1).find(|above| has_a_repository(reader, above));
        if let Some(project) = enclosing {
            scan.clients(project, roots);
        }
        scan.work_tree(root, 0);
        if let Some(project) = enclosing {
            scan.work_tree(project, 0);
        }
    }
    for project in projects.iter().filter(|project| !roots.contains(project)) {
        scan.clients(project, roots);
    }
    for directory in nested {
        scan.follow(directory, ".touba".as_ref(), Kind::Other);
        scan.work_tree(directory, 0);
    }
}

/// A pool must notice one that is made later, so the look is logged.
fn has_a_repository(reader: &HostReader, directory: &Path) -> bool {
    let pointer = directory.join(".git");
    reader.stat(&pointer).is_ok() && pointer.exists()
}

/// Scans one directory as a bare repository.
pub(super) fn scan_repository(reader: &HostReader, directory: &Path, visitor: &mut dyn Visitor) {
    Scan::new(reader, visitor).repository(directory, directory, 0);
}

fn is_hooks_path(setting: &Setting) -> bool {
    &*setting.section == "core" && setting.key == "hookspath" && !setting.value.is_empty()
}

fn is_command(setting: &Setting) -> bool {
    COMMAND_KEYS.contains(&setting.key.as_str())
}

/// Where a `.git` or `commondir` file with these bytes points.
pub(super) fn pointed_to(file: &Path, bytes: &[u8]) -> Option<PathBuf> {
    let line = if file.ends_with("commondir") { bytes } else { bytes.strip_prefix(b"gitdir: ")? };
    let end = line.iter().rposition(|byte| !b"\r\n".contains(byte)).map_or(0, |last| last + 1);
    Some(OsString::from_vec(line[..end].into()).into())
}

/// The text of a file at a real path. What is not UTF-8 is replaced, since only words in ASCII are looked for.
pub(super) fn read_text(reader: &HostReader, real: &Path) -> Option<String> {
    reader.read_bytes(real).map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

/// One scan. In its methods, `directory` is where a name is looked up, and `tree` the work tree in which hooks run.
pub(super) struct Scan<'a> {
    pub reader: &'a HostReader,
    visitor: &'a mut dyn Visitor,
    /// The caller's own `core.hooksPath` and commands.
    global: Vec<Setting>,
    /// Each repository or settings file, with the directory that it was seen from.
    seen: HashSet<(PathBuf, PathBuf)>,
    /// The real path of each file whose commands have been read, with the tree that they are run in.
    pub read: HashSet<(PathBuf, PathBuf)>,
}

impl<'a> Scan<'a> {
    fn new(reader: &'a HostReader, visitor: &'a mut dyn Visitor) -> Self {
        Self { reader, visitor, global: Vec::new(), seen: HashSet::new(), read: HashSet::new() }
    }

    /// Visits the repository that a directory holds, points to, or is.
    fn work_tree(&mut self, directory: &Path, depth: usize) {
        self.pointer(directory, ".git", directory, depth);
        if !directory.ends_with(".git") {
            self.if_repository(directory, directory, depth);
        }
    }

    /// Visits a directory if git would take it for a repository. Until then its
    /// `config` is a file like any other, and must not pass for the user's.
    fn if_repository(&mut self, directory: &Path, tree: &Path, depth: usize) {
        if !self.has_head(directory) {
            return;
        }
        let [objects, refs, common] = ["objects", "refs", "commondir"].map(|name| directory.join(name));
        let missing: Vec<_> =
            [objects, refs, common.clone()].into_iter().filter(|path| self.look(path).is_none()).collect();
        if missing.len() > 1 && missing.contains(&common) {
            for path in missing {
                self.end(path, Kind::Other, None);
            }
        } else if self.visitor.admits(directory) {
            self.repository(directory, tree, depth);
        }
    }

    /// Visits `.git` or `commondir`, and the repository that it is or names.
    fn pointer(&mut self, directory: &Path, name: &str, tree: &Path, depth: usize) {
        match self.follow(directory, name.as_ref(), Kind::Pointer) {
            Some((real, stat)) if stat.is_dir() => self.repository(&real, tree, depth),
            Some((real, _)) => {
                let to = self.reader.read_bytes(&real).and_then(|bytes| pointed_to(&real, &bytes));
                let Some((target, _)) = to.and_then(|to| self.follow(directory, &to, Kind::Way)) else { return };
                match name {
                    "commondir" => self.repository(&target, tree, depth),
                    _ => self.if_repository(&target, tree, depth),
                }
            }
            None => {}
        }
    }

    /// Visits a repository's settings and hooks, and all that they lead to.
    fn repository(&mut self, directory: &Path, tree: &Path, depth: usize) {
        if depth == MAX_DEPTH || !self.seen.insert((directory.into(), tree.into())) {
            return;
        }
        self.pointer(directory, "commondir", tree, depth + 1);
        let settings = ["config", "config.worktree"].map(|name| self.config(directory, name.as_ref(), 0));
        self.hooks(tree, directory, "hooks".as_ref());
        self.follow(directory, "objects/info/alternates".as_ref(), Kind::Other);

        let all = || settings.iter().flatten().chain(&self.global);
        let hooks_paths: Vec<_> = all().filter(|it| is_hooks_path(it)).map(|setting| setting.path(tree)).collect();
        let commands: Vec<_> = all().filter(|it| is_command(it)).map(|setting| setting.value.clone()).collect();
        for hooks in &hooks_paths {
            // husky's hooks, in a directory named `_`, only start the scripts in the directory above.
            let is_huskys = hooks.ends_with(".husky/_") || hooks.ends_with("_") && hooks.join("husky.sh").exists();
            let hooks = if is_huskys { parent(hooks) } else { hooks };
            if self.visitor.follows(hooks) {
                self.hooks(tree, tree, hooks);
            }
        }
        for command in commands {
            self.command(tree, tree, command.to_string_lossy().trim_start_matches('!'), 0);
        }
        for setting in settings.iter().flatten().filter(|it| &*it.section == "core" && it.key == "worktree") {
            if let Some((tree, _)) = self.follow(directory, setting.value.as_ref(), Kind::Way) {
                self.work_tree(&tree, depth + 1);
            }
        }
        for name in ["worktrees", "modules"] {
            self.repositories_in(directory, name.as_ref(), depth + 1);
        }
    }

    /// Visits the repositories in `worktrees` or `modules`. A submodule's name may have several parts.
    fn repositories_in(&mut self, directory: &Path, name: &Path, depth: usize) {
        let Some((real, _)) = self.follow(directory, name, Kind::Way).filter(|(_, stat)| stat.is_dir()) else { return };
        if self.has_head(&real) {
            self.repository(&real, &real, depth);
        } else if depth < MAX_DEPTH && self.seen.insert((real.clone(), PathBuf::new())) {
            for name in self.names_in(&real) {
                self.repositories_in(&real, name.as_ref(), depth + 1);
            }
        }
    }

    /// Visits a file of settings, and gives them with those of the files that it includes.
    fn config(&mut self, directory: &Path, name: &Path, depth: usize) -> Vec<Setting> {
        let kind = if depth == 0 { Kind::Config } else { Kind::Other };
        let text = self.follow(directory, name, kind).and_then(|(real, _)| self.reader.read_bytes(&real));
        let mut settings = git_config::settings(&text.unwrap_or_default());
        let file = directory.join(name);
        for included in settings.iter().filter_map(|setting| setting.included(&file)).collect::<Vec<_>>() {
            let is_new = depth < MAX_DEPTH && self.seen.insert((included.clone(), directory.into()));
            if is_new && self.visitor.follows(&included) {
                settings.extend(self.config(directory, &included, depth + 1));
            }
        }
        settings
    }

    /// Visits a directory of hooks that are run in `tree`, and what they lead to.
    fn hooks(&mut self, tree: &Path, directory: &Path, name: &Path) {
        let Some((real, _)) = self.follow(directory, name, Kind::Hooks) else { return };
        for hook in self.files_in(&real) {
            if hook.extension().is_none_or(|extension| extension != "sample") {
                self.hook(tree, &hook, 0);
            }
        }
    }

    /// Gives the real paths of what a directory holds. A hook is often a link to a script in the work tree.
    pub(super) fn files_in(&mut self, directory: &Path) -> Vec<PathBuf> {
        let mut files = Vec::new();
        for name in self.names_in(directory) {
            let path = directory.join(&name);
            if !path.is_symlink() {
                files.push(path);
            } else if self.visitor.follows(&path) {
                files.extend(self.follow(directory, name.as_ref(), Kind::Other).map(|(real, _)| real));
            }
        }
        files
    }

    /// Whether to visit a path that a file names, for the first time on behalf of this tree.
    pub(super) fn is_new_lead(&mut self, path: &Path, tree: &Path) -> bool {
        let path: PathBuf = path.components().collect();
        self.seen.insert((path.clone(), tree.into())) && self.visitor.follows(&path)
    }

    /// git's own test: a link, a symbolic reference or an object's name.
    fn has_head(&mut self, directory: &Path) -> bool {
        let head = directory.join("HEAD");
        let is_valid = |text: String| {
            text.starts_with("ref:") || text.len() >= 40 && text.bytes().take(40).all(|byte| byte.is_ascii_hexdigit())
        };
        self.look(&head).is_some_and(|stat| !stat.is_dir() && read_text(self.reader, &head).is_none_or(is_valid))
    }

    /// Shows the visitor each link on the way from a real directory, and then the end. Gives that, if it exists.
    pub(super) fn follow(&mut self, directory: &Path, path: &Path, kind: Kind) -> Option<(PathBuf, Metadata)> {
        let (mut real, mut rest, mut links) = (directory.to_owned(), path.to_owned(), 0);
        let mut components = rest.components();
        while let Some(component) = components.next() {
            match component {
                Component::ParentDir => {
                    real.pop();
                }
                Component::CurDir => {}
                _ => real.push(component),
            }
            match self.look(&real) {
                Some(stat) if stat.is_symlink() => {
                    let target = fs::read_link(&real).ok()?;
                    let found = Found { path: &real, kind, stat: Some(&stat), link: Some(&target) };
                    if !self.visitor.accepts(&found) || links == MAX_LINKS {
                        return None;
                    }
                    real.pop();
                    (rest, links) = (target.join(components.as_path()), links + 1);
                    components = rest.components();
                }
                Some(_) if components.as_path().iter().next().is_some() => {}
                stat => return self.end(real.components().chain(components).collect(), kind, stat),
            }
        }
        let stat = self.look(&real);
        self.end(real, kind, stat)
    }

    /// Shows the visitor the end of a path, unless that is only on the way to others.
    fn end(&mut self, path: PathBuf, kind: Kind, stat: Option<Metadata>) -> Option<(PathBuf, Metadata)> {
        let is_way = kind == Kind::Way || kind == Kind::Pointer && stat.as_ref().is_some_and(Metadata::is_dir);
        let found = Found { path: &path, kind, stat: stat.as_ref(), link: None };
        if !is_way && !self.visitor.accepts(&found) {
            return None;
        }
        Some((path, stat?))
    }

    fn look(&mut self, path: &Path) -> Option<Metadata> {
        match self.reader.stat(path) {
            Err(error) if error.kind() == PermissionDenied && self.visitor.reopens(parent(path)) => {
                self.reader.stat(path).ok()
            }
            stat => stat.ok(),
        }
    }

    fn names_in(&mut self, directory: &Path) -> Vec<OsString> {
        self.reader.note_read(directory);
        let entries = match fs::read_dir(directory) {
            Err(error) if error.kind() == PermissionDenied && self.visitor.reopens(directory) => {
                fs::read_dir(directory)
            }
            entries => entries,
        };
        entries.into_iter().flatten().flatten().map(|entry| entry.file_name()).collect()
    }
}
