//! `sandbox.deny_paths`: what is hidden inside a tree that is shown.

use std::path::{Path, PathBuf};

use touba_base::Result;
use touba_base::paths::real_so_far;

use super::Advice;
use super::listed::DENIED;
use crate::host::glob::Glob;
use crate::host::reader::HostReader;
use crate::host::route::Route;
use crate::refusals::{invalid_path, outside_every_grant};
use crate::view::tree::{FileTree, Restriction};

/// Hides what the paths and globs match. It refuses to hide what is `needed`, such as the program itself.
pub(crate) fn restrict(
    reader: &HostReader,
    tree: &mut FileTree,
    paths: &[PathBuf],
    needed: &[&Path],
    advice: &mut Advice,
) -> Result<()> {
    let mut routes = Vec::new();
    for path in paths {
        let found = DENIED.follow_all(reader, tree, path)?;
        if !found.is_empty() {
            routes.extend(found);
        } else if may_come_into_a_grant(tree, path)? {
            advice.notes.push(format!("The denied path {} hides nothing at present.", path.display()));
        } else {
            advice.warnings.push(outside_every_grant(DENIED.label, path));
        }
    }
    for route in &routes {
        if let Some(needed) = needed.iter().find(|needed| needed.starts_with(&route.real)) {
            let flaw = format!("would hide {}, which the call needs", needed.display());
            return Err(invalid_path(DENIED.label, &route.real, flaw, "Deny a narrower path."));
        }
        refuse_a_removable_link(tree, route, &routes)?;
    }
    for route in &routes {
        tree.restrict(&route.real, Restriction::Denied);
    }
    Ok(())
}

/// A link itself cannot be restricted. With the link gone, the next call would not hide what it led to.
fn refuse_a_removable_link(tree: &FileTree, route: &Route, all: &[Route]) -> Result<()> {
    let Some(link) = route.links.iter().find(|link| tree.is_writable(&link.path)) else { return Ok(()) };
    let is_denied_by_name = all.iter().any(|other| other.links.is_empty() && route.real.starts_with(&other.real));
    if is_denied_by_name {
        return Ok(());
    }
    let hint = format!("Deny {} as well.", route.real.display());
    Err(invalid_path(DENIED.label, &link.path, "is a link that the handler could remove", hint))
}

/// Whether a path or glob that matches nothing now could match something that is shown to a later call.
fn may_come_into_a_grant(tree: &FileTree, path: &Path) -> Result<bool> {
    let is_near = |path: &Path| tree.shows_anything_near(&real_so_far(path));
    let begins_near = |glob: &Glob| glob.base != Path::new("/") && is_near(&glob.base);
    Ok(is_near(path) || Glob::readings(path)?.iter().any(begins_near))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::show::Findings;
    use crate::testing::Folder;

    fn deny(folder: &Folder, names: &[&str]) -> Result<(Findings, Advice)> {
        let (mut found, mut advice) = (folder.granted(&["p"], &["p"]), Advice::default());
        let needed = folder.path("p/tool/main.py");
        restrict(&HostReader::default(), &mut found.tree, &folder.paths(names), &[&needed], &mut advice)?;
        Ok((found, advice))
    }

    #[test]
    fn a_glob_hides_its_matches_and_a_path_that_hides_nothing_is_pointed_out() {
        let folder = Folder::new();
        for name in ["p/a.pem", "p/d/b.pem", "p/c.txt", "other/c.pem"] {
            folder.write(name, "");
        }
        let (found, advice) = deny(&folder, &["p/**/*.pem", "p/.env", "other/c.pem"]).unwrap();
        assert_eq!(folder.restricted(&found, Restriction::Denied), ["p/a.pem", "p/d/b.pem"]);
        assert!(advice.notes.concat().contains("p/.env hides nothing at present"));
        assert!(advice.warnings.concat().contains("other/c.pem lies outside every grant"));
    }

    #[test]
    fn a_denial_that_could_not_hold_or_would_stop_the_call_is_refused() {
        let folder = Folder::new();
        folder.write("p/tool/main.py", "");
        folder.link("p/.env", folder.write("p/real.env", ""));
        assert!(deny(&folder, &["p/tool"]).err().unwrap().message.contains("which the call needs"));
        assert!(deny(&folder, &["p/.env"]).err().unwrap().message.contains("could remove"));
        assert!(deny(&folder, &["p/.env", "p/real.env"]).is_ok());
    }
}
