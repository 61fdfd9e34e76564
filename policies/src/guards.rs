//! What stays as it is, although it lies in a write grant.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use touba_base::files::make_directory;
use touba_base::paths::{is_own, overlap};
use touba_base::text;
use touba_protocol::Rights;

use crate::Result;
use crate::discover::Finder;
use crate::grants::invalid;
use crate::paths::Route;
use crate::steering::{Closing, Placeholders, Steering, can_be_made, looks_like_a_project, needs_closing};
use crate::view::{Guard, Origin};

impl Finder {
    /// What is readable inside a write-only grant is found again by name for the next call. So it must not be
    /// possible to rename something else into its place, or into a directory that is searched for code.
    pub fn fix_what_is_readable_in_write_only_grants(&mut self) {
        let mut guards = BTreeMap::<PathBuf, Guard>::new();
        for (grant, _) in self.view.write_only() {
            let readable = self.view.beneath(grant).filter(|(_, entry)| entry.rights.contains(Rights::READ));
            for (path, origin) in readable.filter_map(|(path, entry)| Some((path, entry.origin?))) {
                let mut inside = path.ancestors().take_while(|above| *above != grant);
                let (root, guard) = match origin {
                    Origin::Data => (inside.next(), Guard::Pinned),
                    Origin::Code => (
                        inside.filter(|above| self.code_roots.iter().any(|root| root == above)).last(),
                        Guard::ReadOnly,
                    ),
                    Origin::Runtime | Origin::Package => (inside.last(), Guard::ReadOnly),
                };
                guards
                    .entry(root.unwrap_or(path).to_owned())
                    .and_modify(|known| *known = guard.max(*known))
                    .or_insert(guard);
            }
        }
        guards.iter().for_each(|(path, guard)| self.guard(path, *guard));
    }

    /// Guards what steers git, Touba and clients at the top of each write grant, and in the working directory.
    pub fn protect_steering(&mut self, write_paths: &[PathBuf], is_dry: bool) -> Result<(Steering, Placeholders)> {
        let roots = write_paths.iter().map(|path| Ok(self.find("write path", path)?.real));
        let roots = roots.collect::<Result<Vec<_>>>()?;
        let mut projects = self.projects(&roots);
        let to_close: Vec<_> = projects.iter().filter(|project| needs_closing(project, &roots)).cloned().collect();
        let placeholders = if is_dry { Placeholders::default() } else { make_placeholders(&to_close, &roots)? };
        for project in &to_close {
            self.close(Closing::of(project, &roots), is_dry);
        }

        // The agent tools guard the rest of their workspace themselves, to any depth.
        let is_agents = |path: &PathBuf| self.agents_trees.iter().any(|tree| path.starts_with(tree));
        projects.retain(|project| !is_agents(project));
        let roots: Vec<_> = roots.iter().filter(|root| !is_agents(root)).cloned().collect();
        let steering = Steering::note(&roots, &projects, &[], &Default::default());
        for path in steering.to_protect() {
            // A pool must notice a change to one of these, since it may then lead to other files.
            if let Some(route) = self.follow_to_protect(path)? {
                self.protect_route(path, &route, Guard::ReadOnly)?;
            }
        }
        Ok((steering, placeholders))
    }

    /// The directories in which a client may be open. A plain directory for output gets no placeholders.
    fn projects(&self, roots: &[PathBuf]) -> Vec<PathBuf> {
        let mut projects: Vec<_> = roots.iter().filter(|root| looks_like_a_project(root)).cloned().collect();
        // A grant of `/` shows what is in it, and not the directory itself.
        if roots.iter().any(|root| overlap(root, &self.base)) && self.base.parent().is_some() {
            projects.push(self.base.clone());
        }
        projects.sort();
        projects.dedup();
        projects
    }

    fn close(&mut self, closing: Closing, is_dry: bool) {
        for (paths, guard) in [(closing.closed, Guard::Closed), (closing.left_open, Guard::Pinned)] {
            for path in paths {
                let route = self.walker.follow(&path).ok();
                route.iter().for_each(|route| crate::witness::content_is_irrelevant(&route.real, &route.metadata));
                // If it is still absent, its directory is one that no handler can write either.
                if route.is_some() || is_dry || guard == Guard::Closed && can_be_made(&path) {
                    self.guard(&path, guard);
                }
            }
        }
        for link in closing.links {
            self.warnings.push(format!(
                "{} is a link. A command could change what it leads to, and a client could obey that before it \
                 is set aside at the end of the call. Put the file or directory itself there.",
                link.display()
            ));
        }
    }

    /// Keeps a handler from changing one of Touba's own files, although it lies in a write grant.
    pub fn protect(&mut self, path: &Path, guard: Guard) -> Result<()> {
        let Some(route) = self.follow_to_protect(path)? else { return Ok(()) };
        crate::witness::content_is_irrelevant(&route.real, &route.metadata);
        self.protect_route(path, &route, guard)
    }

    fn follow_to_protect(&mut self, path: &Path) -> Result<Option<Route>> {
        match self.walker.follow(path) {
            Ok(route) => Ok(Some(route)),
            // Another call may have closed a directory on the way, for this one to open again.
            Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied && self.could_be_reopened(path) => {
                let hint = "Restore your access to the directories above it (chmod u+x).";
                Err(invalid("file", path, "must stay read-only, and cannot be checked: permission denied", hint))
            }
            Err(_) => Ok(None),
        }
    }

    fn protect_route(&mut self, path: &Path, route: &Route, guard: Guard) -> Result<()> {
        self.refuse_replaceable_links(path, route)?;
        let rights = self.view.rights_at(&route.real);
        let is_shown = rights != Rights::NONE || self.view.beneath(&route.real).next().is_some();
        if rights.contains(Rights::WRITE) || guard == Guard::Denied && is_shown {
            self.guard(&route.real, guard);
        }
        Ok(())
    }

    fn could_be_reopened(&self, path: &Path) -> bool {
        let nearest = path.ancestors().find(|above| above.exists());
        nearest.is_some_and(|closed| is_own(closed) && self.is_writable(closed))
    }

    /// Nothing can be mounted on a link, so one that the handler can replace cannot be protected.
    fn refuse_replaceable_links(&self, path: &Path, route: &Route) -> Result<()> {
        if let Some(link) = route.links.iter().find(|link| self.is_writable(&link.path)) {
            let flaw = format!(
                "is reached through the link {}, which this policy lets the handler replace",
                link.path.display()
            );
            return Err(invalid(
                "file",
                path,
                flaw,
                format!("Use {} instead, or narrow the grant.", route.real.display()),
            ));
        }
        Ok(())
    }

    /// What does not exist cannot be covered, so a directory that the handler could make and fill is made first.
    pub fn protect_directory(&mut self, path: &Path, guard: Guard) -> Result<()> {
        // Most calls show nothing near it, and a pool of those should not be thrown away when it is made.
        let mut real = path.ancestors().filter_map(|above| above.canonicalize().ok());
        if !path.exists() && real.all(|real| self.view.rights_at(&real) == Rights::NONE) {
            return Ok(());
        }
        let Some((found, nearest)) = path.ancestors().find_map(|above| Some((above, self.walker.follow(above).ok()?)))
        else {
            return Ok(());
        };
        self.refuse_replaceable_links(path, &nearest)?;
        let missing = path.strip_prefix(found).unwrap_or(path);
        if missing.iter().next().is_some() && self.is_writable(&nearest.real) {
            let made = missing.iter().try_fold(nearest.real.clone(), |above, name| make_directory(&above, name));
            // A handler has no more right to it than the caller, unless it can change the mode.
            if let Some(error) = made
                .err()
                .filter(|error| is_own(&nearest.real) && error.kind() != std::io::ErrorKind::ReadOnlyFilesystem)
            {
                let flaw = format!("lies in a write grant, and cannot be made and protected: {}", text::cause(&error));
                return Err(invalid("directory", path, flaw, "Make it, or narrow the grant."));
            }
        }
        self.protect(path, guard)
    }

    /// Guards a path. Its ancestors in a write grant are pinned, since renaming one would carry the guard away.
    pub fn guard(&mut self, path: &Path, guard: Guard) {
        // Removing a path on the host lifts whatever is mounted on it in a sandbox that waits.
        if guard >= Guard::Emptied {
            crate::witness::reading(path);
        }
        self.view.guard(path, guard);
        for ancestor in path.ancestors().skip(1) {
            if !self.is_writable(ancestor) {
                break;
            }
            self.view.guard(ancestor, Guard::Pinned);
        }
    }
}

fn make_placeholders(projects: &[PathBuf], roots: &[PathBuf]) -> Result<Placeholders> {
    Placeholders::make(projects, roots).map_err(|(path, error)| {
        let flaw = format!("cannot be kept free of clients' hook files: {}", text::cause(&error));
        let hint = "Check that you can list and write that directory and that its disk has room, or narrow the grant.";
        invalid("path", &path, flaw, hint)
    })
}
