//! Finds the part of cgroup v2 that has been delegated to the supervisor, if any has.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, io};

use nix::unistd::{AccessFlags, access, geteuid};

use crate::sys;

const MOUNT: &str = "/sys/fs/cgroup";
/// How long the user manager may take to say whether a unit is delegated.
const ANSWER_LIMIT: Duration = Duration::from_secs(3);

/// Where calls' cgroups can be made, if anywhere.
pub(crate) fn delegated() -> Option<PathBuf> {
    let own = own_cgroup()?;
    place_for_calls(Path::new(MOUNT), &own, |cgroup| has_delegation_mark(cgroup) || is_delegated_user_unit(cgroup))
}

/// The directory of the cgroup that this process is in.
pub(super) fn own_cgroup() -> Option<PathBuf> {
    let membership = fs::read_to_string("/proc/self/cgroup").ok()?;
    let path = membership.lines().find_map(|line| line.strip_prefix("0::/"))?;
    locate(Path::new(MOUNT), path, std::process::id())
}

/// The directory of a process's cgroup, given its path as `/proc` shows it.
fn locate(mount: &Path, path: &str, process: u32) -> Option<PathBuf> {
    // The path starts at the root of the cgroup namespace. The process may be outside that root, and the mount may be
    // another namespace's, where the same path names another cgroup.
    if path.split('/').any(|name| name == "..") {
        return None;
    }
    let directory = mount.join(path);
    let members = fs::read_to_string(directory.join("cgroup.procs")).ok()?;
    let is_member = members.lines().any(|member| member.parse() == Ok(process));
    is_member.then_some(directory)
}

/// The cgroup in which a supervisor that is in `own` may make those of its calls.
fn place_for_calls(mount: &Path, own: &Path, is_delegated: impl FnOnce(&Path) -> bool) -> Option<PathBuf> {
    if own == mount {
        // Only the root of the whole hierarchy may hold both processes and controllers for its children. The root of
        // a container's cgroup namespace may not, and its parent is out of sight.
        let is_free = lists_controllers(own, "cgroup.subtree_control") && is_writable(own) && !is_systemds_root(own);
        return is_free.then(|| own.to_owned());
    }
    let parent = own.parent()?;
    if !lists_controllers(parent, "cgroup.controllers") || !is_writable(parent) || is_systemds_root(parent) {
        return None;
    }
    // A mark on the supervisor's own cgroup shows that another manager has the parent, and has handed out a part.
    if has_delegation_mark(own) {
        return None;
    }
    is_delegated(parent).then(|| parent.to_owned())
}

/// Whether one of a cgroup's lists of controllers has the two that a call needs.
pub(super) fn lists_controllers(cgroup: &Path, list: &str) -> bool {
    let controllers = fs::read_to_string(cgroup.join(list)).unwrap_or_default();
    ["memory", "pids"].iter().all(|wanted| controllers.split_whitespace().any(|name| name == *wanted))
}

fn is_writable(cgroup: &Path) -> bool {
    [cgroup, &cgroup.join("cgroup.procs")].iter().all(|path| access(*path, AccessFlags::W_OK).is_ok())
}

/// Whether a systemd manages this cgroup's children. A user manager's cgroup, and that of a container which runs
/// systemd, are marked as delegated, but to that systemd. Each keeps its own process in `init.scope`.
fn is_systemds_root(cgroup: &Path) -> bool {
    cgroup.join("init.scope").exists()
}

/// The system manager marks each unit that has `Delegate=`. Only root can read the first of the two names.
fn has_delegation_mark(cgroup: &Path) -> bool {
    [c"trusted.delegate", c"user.delegate"].iter().any(|name| sys::is_attribute_one(cgroup, name))
}

/// Whether this is a unit of the account's user manager that has `Delegate=`. A user manager marks nothing, so it has
/// to be asked. That costs a process, but only a supervisor that is in a subgroup of such a unit gets so far.
fn is_delegated_user_unit(cgroup: &Path) -> bool {
    let Some(unit) = user_unit(cgroup, geteuid().as_raw()) else { return false };
    match show_user_unit(unit) {
        Ok(properties) => shows_delegation(&properties, cgroup),
        Err(error) => {
            tracing::warn!("cannot ask the user manager whether {unit} is delegated: {error}");
            false
        }
    }
}

/// The name of the service or scope that this cgroup would be, if it lies in the tree of the account's user manager.
fn user_unit(cgroup: &Path, account: u32) -> Option<&str> {
    let manager = format!("user@{account}.service");
    let is_in_its_tree = cgroup.parent()?.iter().any(|name| name == manager.as_str());
    let name = cgroup.file_name()?.to_str()?;
    let can_be_delegated = name.ends_with(".service") || name.ends_with(".scope");
    (is_in_its_tree && can_be_delegated).then_some(name)
}

/// What `systemctl` prints of a user unit's delegation and cgroup.
fn show_user_unit(unit: &str) -> io::Result<String> {
    let mut systemctl = Command::new("/usr/bin/systemctl")
        .args(["--user", "show", "--property=Delegate,ControlGroup", "--", unit])
        .env_clear()
        .env("XDG_RUNTIME_DIR", format!("/run/user/{}", geteuid()))
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()?;
    let deadline = Instant::now() + ANSWER_LIMIT;
    while systemctl.try_wait()?.is_none() {
        if Instant::now() > deadline {
            systemctl.kill()?;
            systemctl.wait()?;
            return Err(io::ErrorKind::TimedOut.into());
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    Ok(String::from_utf8_lossy(&systemctl.wait_with_output()?.stdout).into_owned())
}

/// Whether a unit's properties say that it is delegated, and that this very cgroup is the unit's.
fn shows_delegation(properties: &str, cgroup: &Path) -> bool {
    let is_delegated = properties.lines().any(|line| line == "Delegate=yes");
    let path = properties.lines().find_map(|line| line.strip_prefix("ControlGroup=/"));
    is_delegated && path.is_some_and(|path| Path::new(MOUNT).join(path) == cgroup)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MANAGER: &str = "user.slice/user-7.slice/user@7.service";

    /// Ordinary directories that stand for these cgroups and those above them. Each holds process 42.
    fn tree(cgroups: &[&str]) -> tempfile::TempDir {
        let mount = tempfile::tempdir().unwrap();
        for cgroup in cgroups.iter().flat_map(|cgroup| Path::new(cgroup).ancestors()) {
            let directory = mount.path().join(cgroup);
            fs::create_dir_all(&directory).unwrap();
            fs::write(directory.join("cgroup.controllers"), "cpu memory pids\n").unwrap();
            fs::write(directory.join("cgroup.subtree_control"), "memory pids\n").unwrap();
            fs::write(directory.join("cgroup.procs"), "42\n").unwrap();
        }
        mount
    }

    /// Where a supervisor in `own` puts its calls, if only the cgroup `delegated` is delegated.
    fn place(mount: &Path, own: &str, delegated: &str) -> Option<String> {
        let place = place_for_calls(mount, &mount.join(own), |cgroup| cgroup == mount.join(delegated))?;
        Some(place.strip_prefix(mount).unwrap().to_str().unwrap().into())
    }

    #[test]
    fn only_a_delegated_parent_with_both_controllers_is_used() {
        let mount = tree(&["app.slice/a.service/main"]);
        let (unit, subgroup) = ("app.slice/a.service", "app.slice/a.service/main");
        assert_eq!(place(mount.path(), subgroup, unit).as_deref(), Some(unit));
        assert_eq!(place(mount.path(), subgroup, "app.slice"), None);
        assert_eq!(place(mount.path(), unit, unit), None);
        fs::write(mount.path().join(unit).join("cgroup.controllers"), "pids\n").unwrap();
        assert_eq!(place(mount.path(), subgroup, unit), None);
    }

    #[test]
    fn the_root_of_a_systemd_is_never_used() {
        for (own, root) in [("", ""), ("container", ""), ("manager/a.service", "manager")] {
            let mount = tree(&[own]);
            assert_eq!(place(mount.path(), own, root).as_deref(), Some(root));
            fs::create_dir(mount.path().join(root).join("init.scope")).unwrap();
            assert_eq!(place(mount.path(), own, root), None);
        }
    }

    #[test]
    fn a_path_of_another_cgroup_namespace_is_not_followed() {
        let mount = tree(&["a", "b"]);
        assert_eq!(locate(mount.path(), "a", 42), Some(mount.path().join("a")));
        assert_eq!(locate(mount.path(), "a", 4), None);
        assert_eq!(locate(&mount.path().join("a"), "../b", 42), None);
    }

    #[test]
    fn the_user_manager_is_asked_only_about_its_own_services_and_scopes() {
        let slice = Path::new(MOUNT).join(MANAGER).join("app.slice");
        assert_eq!(user_unit(&slice.join("a.service"), 7), Some("a.service"));
        assert_eq!(user_unit(&slice.join("a.scope"), 7), Some("a.scope"));
        assert_eq!(user_unit(&slice.join("a.service"), 8), None);
        assert_eq!(user_unit(&slice, 7), None);
        assert_eq!(user_unit(slice.parent().unwrap(), 7), None);
    }

    #[test]
    fn the_user_manager_must_name_the_delegation_and_the_cgroup() {
        let unit = Path::new(MOUNT).join(MANAGER).join("a.service");
        assert!(shows_delegation(&format!("ControlGroup=/{MANAGER}/a.service\nDelegate=yes\n"), &unit));
        assert!(!shows_delegation(&format!("ControlGroup=/{MANAGER}/a.service\nDelegate=no\n"), &unit));
        assert!(!shows_delegation(&format!("ControlGroup=/{MANAGER}/app.slice/a.service\nDelegate=yes\n"), &unit));
        assert!(!shows_delegation("", &unit));
    }
}
