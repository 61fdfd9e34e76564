//! Lets a handler list a directory that only leads to what it is shown.
//!
//! A Landlock rule would let it list all that lies beneath too. And Python, which imports by listing, would find packages
//! that it cannot read. So the handler gets a directory of links in its place, with one for each name that the view has.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::sys::stat::Mode;
use touba_mechanisms::Enforcement;
use touba_policies::Rights;
use touba_resolve::{Node, Origin, View};

use crate::task::link_to;

pub(super) struct Listings {
    /// No rule covers this, so a handler cannot change what is in it.
    place: PathBuf,
    /// The directory of links that stands for each real one.
    made: HashMap<PathBuf, PathBuf>,
}

impl Listings {
    pub fn beneath(place: &Path) -> Self {
        Self { place: place.into(), made: HashMap::new() }
    }

    /// Opens the listing of a directory that has no rule. `directory` is that, open with `O_PATH`.
    pub fn open(
        &mut self,
        view: &View,
        enforcement: &Enforcement,
        real: &Path,
        directory: &OwnedFd,
    ) -> nix::Result<OwnedFd> {
        let open_to_list = |path: &Path| open(path, OFlag::O_DIRECTORY | OFlag::O_CLOEXEC, Mode::empty());
        if enforcement.is_split(real) {
            return open_to_list(&link_to(directory));
        }
        // In fork mode, the launcher removes those that a call has had made.
        if let Some(Ok(links)) = self.made.get(real).map(|links| open_to_list(links)) {
            return Ok(links);
        }
        let names = names_in(view, real);
        if names.is_empty() && view.tree.get(real).is_none() {
            return Err(Errno::ENOENT);
        }
        let mut on_the_host = fs::read_dir(link_to(directory)).map_err(|_| Errno::EACCES)?.map_while(Result::ok);
        // Programs that walk a tree of code pass links by. What merely lies above a grant may gain a private name.
        let is_code = view.tree.beneath(real).any(|(_, entry)| entry.origin.is_some())
            && view
                .tree
                .beneath(real)
                .all(|(_, entry)| entry.origin != Some(Origin::Data) && !entry.rights.contains(Rights::WRITE));
        if is_code && on_the_host.all(|entry| names.contains(&*entry.file_name()) || entry.file_name() == "__pycache__")
        {
            return open_to_list(&link_to(directory));
        }
        let new_place = self.place.join(self.made.len().to_string());
        let links = self.made.entry(real.into()).or_insert(new_place);
        make_links(links, real, &names).map_err(|_| Errno::ENOSPC)?;
        open_to_list(links)
    }
}

fn names_in<'a>(view: &'a View, directory: &'a Path) -> BTreeSet<&'a OsStr> {
    let depth = directory.iter().count();
    let shown = view.tree.beneath(directory).filter(|(_, entry)| !matches!(entry.node, Node::Absent));
    let on_the_host = shown.filter(|(path, _)| !path.starts_with(view.tree.own_directory()));
    on_the_host.filter_map(|(path, _)| path.iter().nth(depth)).collect()
}

fn make_links(place: &Path, real: &Path, names: &BTreeSet<&OsStr>) -> io::Result<()> {
    fs::create_dir(place)?;
    for name in names {
        symlink(real.join(name), place.join(name))?;
    }
    Ok(())
}
