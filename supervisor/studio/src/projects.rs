//! Projects and their directories. A stored row is checked anew before each use, and twice as hard before a deletion.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use touba_base::durable::{Draft, PRIVATE, sync_directory_of};
use touba_base::files::open_regular;
use touba_base::paths::overlap;
use touba_base::{Problem, Result, StudioCode, text};
use touba_records::{Store, random_hex};
use touba_runs::{Fence, PROJECT_FILE};
use touba_tools::Desk;
use touba_workspace::WorkspaceRecords;

use crate::database::ProjectRow;
use crate::fence::fence_around;
use crate::quoted;
use crate::studio::{Studio, locked};

const MADE: &str = "projects";
/// No handler can reach it there.
const MARK: &str = ".touba/made-by-studio";
/// A project on its way in or out. No slug begins so.
const PASSING: &str = ".passing-";
const MAX_NAME_CHARACTERS: usize = 100;
const MAX_SLUG_BYTES: usize = 64;

/// One that has passed the checks.
pub(crate) struct Project {
    pub row: ProjectRow,
    /// A real path.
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
    pub fn row(&self, slug: &str) -> Result<ProjectRow> {
        row_in(&self.database.projects()?, slug)
    }

    pub fn project(&self, slug: &str) -> Result<Project> {
        let all = self.database.projects()?;
        self.checked(row_in(&all, slug)?, &all)
    }

    pub fn place_of(&self, row: &ProjectRow) -> PathBuf {
        self.settings.data.join(&row.path)
    }

    pub fn checked(&self, row: ProjectRow, all: &[ProjectRow]) -> Result<Project> {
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
        Ok(Project { row, root })
    }

    /// For a directory that Studio did not make.
    fn check_foreign<'a>(&self, root: &Path, mut others: impl Iterator<Item = &'a ProjectRow>) -> Result<()> {
        let name = root.display();
        if let Some(other) = others.find(|other| overlap(root, &self.place_of(other))) {
            let hint = "Each project needs a directory of its own, neither inside nor around another's.";
            return Err(invalid(format!("{name} overlaps the project {}", quoted(&other.slug)), hint));
        } else if overlap(root, &self.settings.data) {
            return Err(invalid(format!("{name} overlaps Studio's data directory"), "Keep the two apart."));
        } else if let Some(path) = self.settings.allowance.paths.iter().find(|path| overlap(root, path)) {
            let message =
                format!("{name} overlaps --allow-path {}, which other projects may be granted", path.display());
            return Err(invalid(message, "Allow a directory that holds no project."));
        } else if root.join(PROJECT_FILE).symlink_metadata().is_err() {
            return Err(invalid(format!("{name} has no {PROJECT_FILE}"), "Start one there with `touba init`."));
        }
        Ok(())
    }

    fn check_directory(&self, root: &Path) -> Result<()> {
        if self.settings.signing_key.as_ref().is_some_and(|(key, _)| key.starts_with(root)) {
            return Err(invalid(format!("{} holds the signing key", root.display()), "Keep the key elsewhere."));
        }
        // A cloned project could otherwise have Studio keep and read its runs anywhere.
        let own = Store::of(root).directory;
        let mut places = ["build", "heads", "runs"].map(|name| own.join(name)).into_iter().chain([own.clone()]);
        match places.find(|place| place.is_symlink()) {
            Some(link) => {
                Err(invalid(format!("{} is a link", link.display()), "Studio keeps runs inside the project."))
            }
            None => WorkspaceRecords::of(root).map(drop),
        }
    }

    /// From the template or, with a path, from a directory that exists.
    pub fn add_project(&self, name: String, path: Option<&str>) -> Result<ProjectRow> {
        if name.trim().is_empty() || name.chars().count() > MAX_NAME_CHARACTERS || name.contains('\0') {
            let hint = format!("Give 1 to {MAX_NAME_CHARACTERS} characters, without a zero byte.");
            return Err(StudioCode::RequestInvalid.because("the project's name is empty or unusable", hint));
        }
        let (_alone, others) = (locked(&self.registry), self.database.projects()?);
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

    /// The directory is whole before it has its name, and has that before the row exists.
    fn make(&self, slug: String, name: String) -> Result<ProjectRow> {
        let (path, mark, draft) = (format!("{MADE}/{slug}"), random_hex::<16>(), self.passing_place());
        let root = self.settings.data.join(&path);
        self.check_directory(&root)?;
        let fill = || {
            touba_runs::init(&draft)?;
            Store::of(&draft).make()?;
            Draft::new(&draft.join(MARK), mark.as_bytes(), PRIVATE)?.create()?;
            let named = sync_directory_of(&draft.join(PROJECT_FILE)).and_then(|()| fs::rename(&draft, &root));
            named.and_then(|()| sync_directory_of(&root)).map_err(|error| storage("create", &root, &error))
        };
        fill().inspect_err(|_| _ = fs::remove_dir_all(&draft))?;
        self.database.add_project(slug, name, path, Some(mark)).inspect_err(|_| _ = fs::remove_dir_all(&root))
    }

    /// Says whether the directory went too. `created_at` tells the project that was shown from a later one of its slug.
    pub fn delete_project(&self, slug: &str, with_directory: bool, created_at: Option<&str>) -> Result<bool> {
        let (_alone, row) = (locked(&self.registry), self.row(slug)?);
        if created_at.is_some_and(|shown| shown != row.created_at) {
            let message = format!("the project that was shown is gone, and another is now called {}", quoted(slug));
            return Err(StudioCode::NotFound.because(message, "Nothing was removed. Load the list again."));
        }
        let (_turn, root) = (self.turn_alone(row.id)?, self.place_of(&row));
        let Some(mark) = row.mark.as_ref().filter(|_| with_directory) else {
            return self.database.remove_project(row.id).map(|()| false);
        };
        check_row(&row)?;
        let is_own = mark_of(&root).as_ref() == Some(mark);
        if !is_own && root.symlink_metadata().is_ok() {
            let message = format!("{} does not bear the mark of the directory that Studio made", root.display());
            return Err(invalid(
                message,
                "Nothing was deleted. Remove the project from Studio, and keep its directory.",
            ));
        }
        let (records, passing) = (WorkspaceRecords::of(&root)?, self.passing_place());
        if is_own {
            let moved = fs::rename(&root, &passing).and_then(|()| sync_directory_of(&root));
            moved.map_err(|error| storage("remove", &root, &error))?;
        }
        // A later project of this name would otherwise inherit its history.
        [&records.directory, &records.home].into_iter().for_each(|directory| _ = remove_tree(directory));
        self.database.remove_project(row.id).inspect_err(|_| _ = fs::rename(&passing, &root))?;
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
        passing.for_each(|entry| _ = remove_tree(&entry.path()));
    }

    pub fn fence(&self, project: &Project) -> Fence {
        fence_around(project.root.clone(), self.settings.allowance.clone())
    }

    pub fn desk(&self, project: &Project) -> Result<Desk> {
        Desk::of_a_person(&project.root, self.settings.redactor.clone())
    }
}

/// No link is followed on the way.
fn mark_of(root: &Path) -> Option<String> {
    open_regular(&root.join(MARK)).and_then(|file| text::read(&file)).ok()
}

/// Also where a handler has left directories that cannot be written. It follows no link.
fn remove_tree(root: &Path) -> std::io::Result<()> {
    fs::remove_dir_all(root).or_else(|_| {
        let mut directories = Vec::from_iter((!root.is_symlink()).then(|| root.to_owned()));
        while let Some(directory) = directories.pop() {
            let _ = fs::set_permissions(&directory, fs::Permissions::from_mode(0o700));
            let entries = fs::read_dir(&directory).into_iter().flatten().flatten();
            directories.extend(
                entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path()),
            );
        }
        fs::remove_dir_all(root)
    })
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
