//! What a mechanism has decided for one view.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use touba_policies::Rights;
use touba_protocol::Instruction;
use touba_resolve::View;

use crate::seccomp::{self, Abilities, Referrals, UnixSockets};

/// How a view is enforced, as far as that is the same for each launch.
#[derive(Clone, Debug)]
pub struct Enforcement {
    pub landlock_abi: u32,
    /// The Landlock rules. Each holds for all that lies beneath its path, across mounts too.
    pub(crate) rules: Arc<BTreeMap<PathBuf, Rights>>,
    /// The directories that are shown but for something beneath them. Their entries have rules, and they have none.
    pub(crate) split_directories: Arc<BTreeMap<PathBuf, SplitDirectory>>,
    pub(crate) abilities: Abilities,
    pub(crate) scratch: ScratchPaths,
}

/// A directory that is shown entry by entry.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SplitDirectory {
    /// Whether the files in it that are named like libraries have no rules, and are opened by the broker.
    pub brokers_libraries: bool,
}

pub(crate) fn is_named_like_a_library(name: &OsStr) -> bool {
    name.to_str().is_some_and(|name| name.ends_with(".so") || name.ends_with(".a") || name.contains(".so."))
}

/// The places that a handler may write, and that vanish with it.
#[derive(Clone, Debug)]
pub(crate) struct ScratchPaths {
    /// One file system holds the others, so that one size bounds them together.
    pub mount: PathBuf,
    pub home: PathBuf,
    pub temp: PathBuf,
    pub shared_memory: PathBuf,
    /// Its rule, if `rules` cannot have that because each launch has another place.
    pub rights: Rights,
}

impl ScratchPaths {
    /// Gives the directory that one of a view's scratch directories leads to.
    pub fn directory_for(&self, path: &Path) -> PathBuf {
        self.home.with_file_name(path.file_name().unwrap_or_default())
    }
}

impl Enforcement {
    /// What Landlock or the broker allows at a real path. Mounts may still hide it, or keep it read-only.
    pub fn rights_at(&self, path: &Path) -> Rights {
        let in_scratch = path.starts_with(&self.scratch.mount).then_some(self.scratch.rights);
        let brokered = self.is_a_brokered_library(path).then_some(Rights::READ);
        path.ancestors().filter_map(|above| self.rules.get(above)).copied().chain(in_scratch).chain(brokered).collect()
    }

    /// Whether a regular file at this real path may be read, although Landlock has no rule for it.
    pub fn is_a_brokered_library(&self, path: &Path) -> bool {
        let directory = path.parent().and_then(|directory| self.split_directories.get(directory));
        directory.is_some_and(|it| it.brokers_libraries) && path.file_name().is_some_and(is_named_like_a_library)
    }

    /// Whether the handler shares the host's mounts, processes and network, so that the broker must guard those.
    pub fn is_without_namespaces(&self) -> bool {
        self.abilities.without_namespaces.is_some()
    }

    /// Whether the handler may make the netlink socket that lists interfaces.
    pub fn reads_interfaces(&self) -> bool {
        self.abilities.reads_interfaces
    }

    /// Whether the broker makes, binds and connects each socket, because the host's network is there and not granted.
    pub fn makes_sockets(&self) -> bool {
        self.abilities.without_namespaces.is_some_and(|it| it.makes_sockets)
    }

    /// Whether all names in a real directory may be listed, although no rule says so.
    pub fn is_split(&self, directory: &Path) -> bool {
        self.split_directories.contains_key(directory)
    }

    /// The file system whose content counts as the call's memory.
    pub fn scratch(&self) -> &Path {
        &self.scratch.mount
    }

    /// Gives the directory that holds `HOME` and the view's scratch directories, and then the one that `path` leads to.
    /// Both start at the top of the scratch space, with `/`.
    pub fn places_in_scratch(&self, path: &Path) -> [PathBuf; 2] {
        let ScratchPaths { mount, home, .. } = &self.scratch;
        let from_the_top =
            |path: &Path| Path::new("/").iter().chain(path.strip_prefix(mount).unwrap_or(path)).collect();
        [from_the_top(touba_base::paths::parent(home)), from_the_top(&self.scratch.directory_for(path))]
    }

    /// Gives the view's variables, with `HOME` and `TMPDIR` unless it sets them itself.
    pub fn environment(&self, view: &View) -> BTreeMap<String, OsString> {
        let mut environment = view.environment.clone();
        environment.entry("HOME".into()).or_insert_with(|| self.scratch.home.clone().into());
        environment.entry("TMPDIR".into()).or_insert_with(|| self.scratch.temp.clone().into());
        if view.lasting.scratch_directories.contains(&view.directory) {
            environment.insert("PWD".into(), self.scratch.directory_for(&view.directory).into());
        }
        environment
    }

    /// Whether the seccomp program refers `connect` and `listen`, because only the broker can guard Unix sockets.
    pub fn brokers_unix_sockets(&self) -> bool {
        self.abilities.unix_sockets == UnixSockets::Brokered
    }

    /// Whether it refers those two calls for the broker to lead connections to the proxy.
    pub fn is_redirected(&self) -> bool {
        self.abilities.is_redirected || self.makes_sockets()
    }

    /// Whether it refers each `socket` that is one of [`seccomp::INTERNET_SOCKETS`], for the broker to make.
    pub fn is_given_sockets(&self) -> bool {
        self.abilities.is_given_sockets
    }

    /// Whether it refers each `chmod` that asks for the setgid bit and not for the setuid bit.
    pub fn brokers_setgid(&self) -> bool {
        self.abilities.brokers_setgid
    }

    /// Whether it refers each [`seccomp::RENAME`].
    pub fn brokers_renames(&self) -> bool {
        self.abilities.brokers_renames
    }

    pub fn brokers_anything(&self) -> bool {
        self.brokers_unix_sockets() || self.is_redirected() || self.brokers_setgid() || self.brokers_renames()
    }

    /// Gives the seccomp program that `--dev` would bring, which is the same if the policy has that.
    pub fn filter_under_dev(&self) -> Vec<Instruction> {
        let abilities = Abilities { develops: !self.abilities.may_be_forked, ..self.abilities };
        seccomp::program(abilities, &Referrals::default())
    }

    /// Gives the seccomp program.
    pub fn filter(&self, referrals: &Referrals) -> Vec<Instruction> {
        seccomp::program(self.abilities, referrals)
    }
}
