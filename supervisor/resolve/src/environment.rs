//! The handler's variables. None is inherited from the caller.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use touba_policies::{Sandbox, placeholder};

use crate::host::system::SYSTEM_PATH;

type Variables = BTreeMap<String, OsString>;

/// The lists that Touba adds to, each with its separator. A policy's value goes after Touba's, not in its place.
const LISTS: [(&str, &str); 2] = [("NODE_OPTIONS", " "), ("PYTHONPATH", ":")];

/// The variables that say where a handler is. `path` has the directories of its programs.
pub(crate) fn own(state_directory: Option<&Path>, working_directory: &Path, path: &[PathBuf]) -> Variables {
    let systems = SYSTEM_PATH.iter().map(Path::new).filter(|system| !path.iter().any(|known| known == system));
    let directories: Vec<&OsStr> = path.iter().map(AsRef::as_ref).chain(systems.map(Path::as_os_str)).collect();
    let mut variables = Variables::new();
    variables.insert("PATH".into(), directories.join(":".as_ref()));
    variables.insert("PWD".into(), working_directory.into());
    if let Some(home) = state_directory {
        variables.insert("HOME".into(), home.into());
    }
    variables
}

/// Without a network, package managers try again for up to a minute. These make them fail at once, and so say why.
pub(crate) fn without_retries() -> Variables {
    let names = ["npm_config_fetch_retries", "PIP_RETRIES", "UV_HTTP_RETRIES", "CARGO_NET_RETRY"];
    names.into_iter().map(|name| (name.into(), "0".into())).collect()
}

/// Each of these overrides the ones before: Touba's own, those that the stages found, the policy's, and placeholders.
pub(crate) fn merge(own: Variables, found: Variables, sandbox: &Sandbox) -> Variables {
    let mut variables = own;
    variables.extend(found);
    for (name, value) in &sandbox.env {
        if let Some((_, separator)) = LISTS.iter().find(|(list, _)| list == name)
            && let Some(list) = variables.get_mut(name)
        {
            list.push(separator);
            list.push(value);
        } else {
            variables.insert(name.clone(), value.into());
        }
    }
    for name in sandbox.secret_hosts.keys() {
        variables.insert(name.clone(), placeholder(name).into());
    }
    variables
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_policy_overrides_a_variable_but_only_adds_to_a_list_and_never_replaces_a_placeholder() {
        let found = Variables::from([("LANG".into(), "C".into()), ("NODE_OPTIONS".into(), "--require a".into())]);
        let mut sandbox = Sandbox::default();
        sandbox.env = ["LANG", "NODE_OPTIONS", "KEY"].map(|name| (name.into(), "x".into())).into();
        sandbox.secret_hosts.insert("KEY".into(), Vec::new());
        let merged = merge(own(None, "/p".as_ref(), &["/tool/bin".into()]), found, &sandbox);
        let values = ["LANG", "NODE_OPTIONS", "KEY", "PATH"].map(|name| merged[name].to_str().unwrap());
        assert_eq!(values, ["x", "--require a x", &placeholder("KEY"), "/tool/bin:/usr/local/bin:/usr/bin:/bin"]);
    }
}
