//! `protect_paths`: what is read-only inside a write grant.

use std::path::{Path, PathBuf};

use touba_base::paths::{parent, real_so_far};
use touba_protocol::Rights;

use crate::Result;
use crate::deny::PROTECTED;
use crate::discover::Finder;
use crate::grants::invalid;
use crate::paths::{Link, Route};
use crate::steering::Steering;
use crate::view::Guard;

impl Finder {
    /// A protection beats every grant, also one of a path beneath it.
    pub fn protect_as_asked(&mut self, paths: &[PathBuf], steering: &Steering) -> Result<()> {
        let mut routes = Vec::new();
        for path in paths {
            let path = without_all_beneath(path);
            let found = self.follow_all(&PROTECTED, path)?;
            if found.is_empty() {
                let path = path.display();
                self.warnings
                    .push(format!("The protected path {path} matches nothing in a grant, so it is not protected."));
            }
            routes.extend(found);
        }
        for route in &routes {
            self.refuse_a_replaceable_link(route, &routes)?;
        }
        for route in &routes {
            // A pool is not thrown away for a log that the host writes, but must be for a hook that changes.
            if !route.real.ancestors().any(|path| steering.had(path)) {
                crate::witness::content_is_irrelevant(&route.real, &route.metadata);
            }
            let beneath = self.view.beneath(&route.real).filter(|(_, entry)| entry.rights.contains(Rights::WRITE));
            let mut writable: Vec<_> = beneath.map(|(path, _)| path.to_owned()).collect();
            if self.is_writable(&route.real) {
                writable.push(route.real.clone());
            }
            for path in writable {
                self.guard(&path, Guard::ReadOnly);
            }
        }
        Ok(())
    }

    /// Nothing can be mounted on a link, so a handler could put another file in its place.
    fn refuse_a_replaceable_link(&self, route: &Route, all: &[Route]) -> Result<()> {
        let is_replaceable = |link: &&Link| {
            self.is_writable(&link.path) && !all.iter().any(|protected| link.path.starts_with(&protected.real))
        };
        let Some(link) = route.links.iter().find(is_replaceable) else { return Ok(()) };
        let hint = format!("Protect {} instead, or the directory that holds the link.", route.real.display());
        Err(invalid(PROTECTED.role, &link.path, "is a link that the handler could replace", hint))
    }

    /// Grants add up, so one for reading does not take away the right to write that a wider one gives.
    pub fn warn_of_reads_that_are_writable(&mut self, read_paths: &[PathBuf]) {
        for path in read_paths.iter().map(|path| real_so_far(path)) {
            if self.is_only_read_in_name(&path) {
                let short = path.strip_prefix(&self.base).unwrap_or(&path).display();
                self.warnings.push(format!(
                    "{} is granted for reading, but a grant above it makes it writable too. To keep it read-only, use \
                     --protect {short}, or `sandbox.protect_paths`.",
                    path.display()
                ));
            }
        }
    }

    fn is_only_read_in_name(&self, path: &Path) -> bool {
        let entries = || path.ancestors().filter_map(|above| self.view.entries.get(above));
        let is_named_for_writing = self.view.entries.get(path).is_some_and(|it| it.rights.contains(Rights::WRITE));
        // Inside a grant that is only for writing, naming a path for reading is the way to have both.
        let is_in_a_grant_of_both = entries().any(|entry| entry.rights.contains(Rights::READ | Rights::WRITE));
        !is_named_for_writing && is_in_a_grant_of_both && entries().all(|entry| entry.guard < Guard::Closed)
    }
}

/// `dir/**` and `dir/**/*` would match only what the directory holds now, and leave it open to new files.
fn without_all_beneath(mut path: &Path) -> &Path {
    while path.ends_with("**") || path.ends_with("**/*") {
        path = parent(path);
    }
    path
}
