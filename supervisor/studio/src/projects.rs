//! Projects and their directories. A stored row is checked anew before each use, and twice as hard before a deletion.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use touba_base::durable::{PRIVATE, PendingFile, sync_directory_of};
use touba_base::files::open_regular;
use touba_base::paths::overlap;
use touba_base::{Problem, Result, StudioCode, text};
use touba_records::{RunStore, random_hex};
use touba_runs::{Fence, PROJECT_FILE};
use touba_tools::Workspace;
use touba_workspace::WorkspaceRecords;

use crate::database::ProjectRow;
use crate::fence::fence_around;
use crate::studio::Studio;
use crate::{locked, quoted};

/// The directory, inside the data directory, of the projects that Studio makes.
const MADE: &str = "projects";
/// The file that shows that Studio made a project. No handler can reach it there.
const MARK: &str = ".touba/made-by-studio";
/// Begins the name of a project on its way in or out. No slug begins so.
const PASSING: &str = ".passing-";
const MAX_NAME_CHARACTERS: usize = 100;
const MAX_SLUG_BYTES: usize = 64;

/// A project whose row and directory have passed the checks.
pub(crate) struct CheckedProject {
    pub row: ProjectRow,
    /// The real path of its directory.
    pub root: PathBuf,
}

fn is_slug(text: &str) -> bool {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-');
    is_plain && (1..=MAX_SLUG_BYTES).contains(&text.len())
}

fn invalid(message: String, hint: &str) -> Problem {
    StudioCode::ProjectInvalid.because(message, hint)
}

fn storage(action: &str, path: &Path, error: &std::io::Error) -> Problem {
    Problem::storage(action, path, error).recoded(StudioCode::StorageFailed)
}

fn row_in(all: &[ProjectRow], slug: &str) -> Result<ProjectRow> {
    all.iter().find(|row| row.slug == slug).cloned().ok_or_else(|| {
        StudioCode::NotFound.because(format!("there is no project {}", quoted(slug)), "Choose one from the list.")
    })
}

impl Studio {
    /// Finds a project's row, without checking it.
    pub fn row(&self, slug: &str) -> Result<ProjectRow> {
        row_in(&self.database.projects()?, slug)
    }

    /// Finds a project, and checks it.
    pub fn project(&self, slug: &str) -> Result<CheckedProject> {
        let all = self.database.projects()?;
        self.checked(row_in(&all, slug)?, &all)
    }

    pub fn place_of(&self, row: &ProjectRow) -> PathBuf {
        self.settings.data.join(&row.path)
    }

    /// Checks that a row still names a directory that Studio may use. `all` are the rows of every project.
    pub fn checked(&self, row: ProjectRow, all: &[ProjectRow]) -> Result<CheckedProject> {
        let root = self.place_of(&row);
        check_row(&row)?;
        if root.canonicalize().ok().as_ref() != Some(&root) || !root.is_dir() {
            let message = format!("{} is gone, or is now reached through a link", root.display());
            return Err(invalid(message, "Put it back, or remove the project from Studio."));
        }
        if row.mark.is_none() {
            self.check_foreign(&root, all.iter().filter(|other| other.id != row.id))?;
        }
        self.check_directory(&root)?;
        Ok(CheckedProject { row, root })
    }

    /// Checks that a directory which Studio did not make is a project or a workspace, and overlaps nothing else.
    fn check_foreign<'a>(&self, root: &Path, mut others: impl Iterator<Item = &'a ProjectRow>) -> Result<()> {
        let name = root.display();
        if let Some(other) = others.find(|other| overlap(root, &self.place_of(other))) {
            let hint = "Each project needs a directory of its own, neither inside nor around another's.";
            return Err(invalid(format!("{name} overlaps the project {}", quoted(&other.slug)), hint));
        }
        if overlap(root, &self.settings.data) {
            return Err(invalid(format!("{name} overlaps Studio's data directory"), "Keep the two apart."));
        }
        if let Some(path) = self.settings.allowance.paths.iter().find(|path| overlap(root, path)) {
            let message =
                format!("{name} overlaps --allow-path {}, which other projects may be granted", path.display());
            return Err(invalid(message, "Allow a directory that holds no project."));
        }
        // Otherwise the token would open the editor on any directory of the account's, such as `~/.ssh`.
        if root.join(PROJECT_FILE).symlink_metadata().is_err() && !WorkspaceRecords::of(root)?.directory.is_dir() {
            let message = format!("{name} has no {PROJECT_FILE}, and Touba has recorded no agent's work there");
            return Err(invalid(
                message,
                "Start a project there with `touba init`, or give the directory that the agent ran in.",
            ));
        }
        Ok(())
    }

    fn check_directory(&self, root: &Path) -> Result<()> {
        if self.settings.signing_key.as_ref().is_some_and(|key| key.path.starts_with(root)) {
            return Err(invalid(format!("{} holds the signing key", root.display()), "Keep the key elsewhere."));
        }
        // A cloned project could otherwise have Studio keep and read its runs anywhere.
        let own = RunStore::of(root).directory;
        let mut places = ["build", "heads", "runs"].map(|name| own.join(name)).into_iter().chain([own.clone()]);
        match places.find(|place| place.is_symlink()) {
            Some(link) => {
                Err(invalid(format!("{} is a link", link.display()), "Studio keeps runs inside the project."))
            }
            None => WorkspaceRecords::of(root).map(drop),
        }
    }

    /// Adds a project: a new one from the template or, with a path, one that exists.
    pub fn add_project(&self, name: String, path: Option<&str>) -> Result<ProjectRow> {
        if name.trim().is_empty() || name.chars().count() > MAX_NAME_CHARACTERS || name.contains('\0') {
            let hint = format!("Give 1 to {MAX_NAME_CHARACTERS} characters, without a zero byte.");
            return Err(StudioCode::RequestInvalid.because("the project's name is empty or unusable", hint));
        }
        let _alone = locked(&self.registry);
        let others = self.database.projects()?;
        let slug = self.free_slug(&name, &others);
        let Some(path) = path else { return self.make(slug, name) };

        let hint = "Give the full path of a directory. Studio does not expand `~`.";
        let real = if Path::new(path).is_absolute() {
            fs::canonicalize(path)
        } else {
            Err(std::io::Error::other("it is not a full path"))
        };
        let root =
            real.map_err(|error| invalid(format!("cannot use {}: {}", quoted(path), text::cause(&error)), hint))?;
        let stored = root
            .to_str()
            .ok_or_else(|| invalid(format!("{} leads to a name that is not UTF-8", quoted(path)), hint))?;
        // One that Studio made, and was told to forget.
        let own = root.strip_prefix(self.settings.data.join(MADE)).ok().and_then(Path::to_str);
        let own = own.filter(|slug| is_slug(slug) && others.iter().all(|other| other.slug != *slug));
        if let Some((slug, mark)) = own.zip(mark_of(&root)) {
            return self.database.add_project(slug.into(), name, format!("{MADE}/{slug}"), Some(mark));
        }
        self.check_foreign(&root, others.iter())?;
        self.check_directory(&root)?;
        self.database.add_project(slug, name, stored.into(), None)
    }

    fn free_slug(&self, name: &str, others: &[ProjectRow]) -> String {
        let words: Vec<_> = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
        let mut stem = if words.is_empty() { "project".into() } else { words.join("-").to_ascii_lowercase() };
        stem.truncate(MAX_SLUG_BYTES - 16);
        let is_free = |slug: &String| {
            others.iter().all(|other| other.slug != *slug)
                && self.settings.data.join(MADE).join(slug).symlink_metadata().is_err()
        };
        let mut slugs = [stem.clone()].into_iter().chain((2_u64..).map(|number| format!("{stem}-{number}")));
        slugs.find(is_free).expect("only so many are taken")
    }

    /// Makes a project from the template. The directory is whole before it has its name, and has that before the row
    /// exists.
    fn make(&self, slug: String, name: String) -> Result<ProjectRow> {
        let path = format!("{MADE}/{slug}");
        let mark = random_hex::<16>();
        let draft = self.passing_place();
        let root = self.settings.data.join(&path);
        self.check_directory(&root)?;
        let fill = || {
            touba_runs::init(&draft)?;
            RunStore::of(&draft).make()?;
            PendingFile::new(&draft.join(MARK), mark.as_bytes(), PRIVATE)?.create()?;
            let named = sync_directory_of(&draft.join(PROJECT_FILE)).and_then(|()| fs::rename(&draft, &root));
            named.and_then(|()| sync_directory_of(&root)).map_err(|error| storage("create", &root, &error))
        };
        if let Err(problem) = fill() {
            let _ = fs::remove_dir_all(&draft);
            return Err(problem);
        }
        let added = self.database.add_project(slug, name, path, Some(mark));
        if added.is_err() {
            let _ = fs::remove_dir_all(&root);
        }
        added
    }

    /// Says whether the directory went too. `created_at` tells the project that was shown from a later one of its slug.
    pub fn delete_project(&self, slug: &str, with_directory: bool, created_at: Option<&str>) -> Result<bool> {
        let _alone = locked(&self.registry);
        let row = self.row(slug)?;
        if created_at.is_some_and(|shown| shown != row.created_at) {
            let message = format!("the project that was shown is gone, and another is now called {}", quoted(slug));
            return Err(StudioCode::NotFound.because(message, "Nothing was removed. Load the list again."));
        }
        let _turn = self.turn_alone(row.id)?;
        let root = self.place_of(&row);
        if !with_directory || row.mark.is_none() {
            self.database.remove_project(row.id)?;
            return Ok(false);
        }
        check_row(&row)?;
        let is_own = mark_of(&root) == row.mark;
        if !is_own && root.symlink_metadata().is_ok() {
            let message = format!("{} does not bear the mark of the directory that Studio made", root.display());
            return Err(invalid(
                message,
                "Nothing was deleted. Remove the project from Studio, and keep its directory.",
            ));
        }
        let records = WorkspaceRecords::of(&root)?;
        let passing = self.passing_place();
        if is_own {
            let moved = fs::rename(&root, &passing).and_then(|()| sync_directory_of(&root));
            moved.map_err(|error| storage("remove", &root, &error))?;
        }
        // A later project of this name would otherwise inherit its history.
        let _ = remove_tree(&records.directory);
        let _ = remove_tree(&records.home);
        if let Err(problem) = self.database.remove_project(row.id) {
            let _ = fs::rename(&passing, &root);
            return Err(problem);
        }
        match remove_tree(&passing) {
            Err(error) if is_own => Err(storage("remove all of", &passing, &error)),
            _ => Ok(is_own),
        }
    }

    fn passing_place(&self) -> PathBuf {
        self.settings.data.join(MADE).join(format!("{PASSING}{}", random_hex::<8>()))
    }

    /// Removes what a crash has left of a project that was being made or deleted.
    pub fn sweep_projects(&self) {
        let entries = fs::read_dir(self.settings.data.join(MADE)).into_iter().flatten().flatten();
        let passing = entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(PASSING.as_bytes()));
        for entry in passing {
            let _ = remove_tree(&entry.path());
        }
    }

    pub fn fence(&self, project: &CheckedProject) -> Fence {
        fence_around(project.root.clone(), self.settings.allowance.clone())
    }

    pub fn workspace(&self, project: &CheckedProject) -> Result<Workspace> {
        Workspace::of_a_person(&project.root, self.settings.redactor.clone())
    }
}

/// Reads the mark in a project's directory. No link is followed on the way.
fn mark_of(root: &Path) -> Option<String> {
    open_regular(&root.join(MARK)).and_then(|file| text::read(&file)).ok()
}

/// Removes a directory, also where a handler has left directories that cannot be written. It follows no link.
fn remove_tree(root: &Path) -> io::Result<()> {
    if fs::remove_dir_all(root).is_ok() {
        return Ok(());
    }
    let mut directories = if root.is_symlink() { Vec::new() } else { vec![root.to_owned()] };
    while let Some(directory) = directories.pop() {
        let _ = fs::set_permissions(&directory, fs::Permissions::from_mode(0o700));
        for entry in fs::read_dir(&directory).into_iter().flatten().flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                directories.push(entry.path());
            }
        }
    }
    fs::remove_dir_all(root)
}

fn check_row(ProjectRow { slug, path, mark, .. }: &ProjectRow) -> Result<()> {
    let is_placed = if mark.is_some() { *path == format!("{MADE}/{slug}") } else { Path::new(path).is_absolute() };
    if is_slug(slug) && is_placed {
        return Ok(());
    }
    let message =
        format!("the stored slug and directory of the project {} are not as Studio writes them", quoted(slug));
    Err(invalid(message, "Something has changed the database. Remove the project from Studio, and keep its directory."))
}
