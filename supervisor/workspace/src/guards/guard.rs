//! The guard of one resolved policy: what is read-only while its handlers run, and what is swept when they stop.

use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use touba_base::paths::overlap;
use touba_base::{Result, text};
use touba_resolve::{Draft, GuardedPaths, HostReader, Request, invalid_path};

use super::closed::{Closing, looks_like_a_project, needs_closing};
use super::guarded_files::{GuardedFiles, Scope};
use super::placeholders::{Placeholders, can_be_made};
use super::set_aside::SetAside;

/// Guards the top of each write grant, and the working directory. Its placeholders stay while any clone of it lives.
#[derive(Clone, Debug)]
pub struct Guard {
    files: GuardedFiles,
    placeholders: Arc<Placeholders>,
}

impl Guard {
    /// Notes what is to be guarded in a draft's write grants, and makes the placeholders. It also gives the paths that
    /// the draft must restrict.
    pub fn set_up(reader: &HostReader, request: &Request, draft: &Draft) -> Result<(Self, GuardedPaths)> {
        let roots = draft.write_grants();
        let projects = find_projects(reader, &roots, &request.base);
        let to_close: Vec<_> = projects.iter().filter(|project| needs_closing(project, &roots)).cloned().collect();
        let placeholders = if request.is_dry { Placeholders::default() } else { make_placeholders(&to_close, &roots)? };

        let mut paths = GuardedPaths::default();
        let mut closed = Vec::new();
        for project in &to_close {
            let closing = Closing::of(project, &roots);
            for path in &closing.closed {
                reader.note_made(path);
            }
            closed.extend_from_slice(&closing.closed);
            close(&mut paths, closing, request.is_dry);
        }

        let files = note(reader, draft, roots, projects, closed);
        paths.read_only = existing(&files, request);
        Ok((Self { files, placeholders: placeholders.into() }, paths))
    }

    /// Notes the same, for a mechanism that can make nothing read-only. It gives the guarded files that exist, which a
    /// handler could then change. A new one is still set aside afterwards.
    pub fn without_mounts(reader: &HostReader, request: &Request, draft: &Draft) -> (Self, Vec<PathBuf>) {
        let roots = draft.write_grants();
        let projects = find_projects(reader, &roots, &request.base);
        let files = note(reader, draft, roots, projects, Vec::new());
        let exposed = existing(&files, request);
        (Self { files, placeholders: Arc::default() }, exposed)
    }

    /// Whether a project has placeholders, or closed directories, that rely on this.
    pub fn holds_a_project(&self) -> bool {
        !self.placeholders.is_empty()
    }

    /// The locks that keep the placeholders in place. A launcher holds them until its sandbox is empty, and no handler
    /// may get one.
    pub fn marks(&self) -> Vec<BorrowedFd<'_>> {
        self.placeholders.marks()
    }

    /// Sets aside each guarded file that has appeared. Call this only while no process of the handler's can run.
    pub fn sweep(&self) -> Vec<SetAside> {
        let replaced = self.placeholders.replaced_projects();
        let mut set_aside = self.placeholders.sweep();
        set_aside.extend(self.files.sweep_top_except(&replaced));
        set_aside
    }

    /// Keeps of a path only the names that the handler cannot have chosen.
    pub fn without_payload(&self, set_aside: &SetAside) -> SetAside {
        self.files.without_payload(set_aside)
    }
}

fn note(
    reader: &HostReader,
    draft: &Draft,
    mut roots: Vec<PathBuf>,
    mut projects: Vec<PathBuf>,
    mut closed: Vec<PathBuf>,
) -> GuardedFiles {
    // The agent tools' record covers the rest of their workspace.
    let is_recorded = |path: &PathBuf| draft.agents_trees().iter().any(|tree| path.starts_with(tree));
    for list in [&mut roots, &mut projects, &mut closed] {
        list.retain(|path| !is_recorded(path));
    }
    let scope = Scope { roots: &roots, projects: &projects, nested: &[] };
    GuardedFiles::note(reader, &scope, &closed, &Default::default())
}

fn existing(files: &GuardedFiles, request: &Request) -> Vec<PathBuf> {
    files.to_protect().map(Path::to_owned).chain(request.guarded.iter().cloned()).collect()
}

/// The directories in which a client may be open. A plain directory for output is none, and gets no placeholders.
fn find_projects(reader: &HostReader, roots: &[PathBuf], base: &Path) -> Vec<PathBuf> {
    let mut projects: Vec<_> = roots.iter().filter(|root| looks_like_a_project(reader, root)).cloned().collect();
    // A grant of `/` shows what is in it, and not the directory itself.
    if roots.iter().any(|root| overlap(root, base)) && base.parent().is_some() {
        projects.push(base.to_owned());
    }
    projects.sort();
    projects.dedup();
    projects
}

fn make_placeholders(projects: &[PathBuf], roots: &[PathBuf]) -> Result<Placeholders> {
    Placeholders::make(projects, roots).map_err(|(path, error)| {
        let flaw = format!("cannot be kept free of clients' hook files: {}", text::cause(&error));
        let hint = "Check that you can list and write that directory and that its disk has room, or narrow the grant.";
        invalid_path("path", &path, flaw, hint)
    })
}

fn close(paths: &mut GuardedPaths, closing: Closing, is_dry: bool) {
    for path in closing.closed {
        // One that is still absent, and that no handler could make, needs no mount.
        if is_dry || path.exists() || can_be_made(&path) {
            paths.closed.push(path);
        }
    }
    paths.left_open.extend(closing.left_open.into_iter().filter(|path| is_dry || path.exists()));
    for link in closing.links {
        paths.warnings.push(format!(
            "{} is a link. A command could change what it leads to, and a client could obey that before it is set \
             aside at the end of the call. Put the file or directory itself there.",
            link.display()
        ));
    }
}
