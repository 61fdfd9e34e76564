//! Which variables a model may set for a command.

use std::collections::BTreeMap;
use std::path::Path;

use touba_base::{Result, ToolCode};
use touba_policies::Policy;

use crate::quoted;
use crate::wildcard::matches_name;

/// The names that a model may not set, in upper or lower case. A `*` stands for any beginning or end.
const RESERVED: &[&str] = &[
    // The sandbox's own.
    "PATH",
    "HOME",
    "TMPDIR",
    "PWD",
    "TOUBA_*",
    // The dynamic loader and the C library.
    "LD_*",
    "DYLD_*",
    "GLIBC_TUNABLES",
    "GCONV_PATH",
    "LOCPATH",
    "NLSPATH",
    "HOSTALIASES",
    "RES_OPTIONS",
    // What makes an interpreter load other code first.
    "BASH_ENV",
    "ENV",
    "BASH_FUNC_*",
    "SHELLOPTS",
    "IFS",
    "NODE_OPTIONS",
    "NODE_PATH",
    "PYTHONPATH",
    "PYTHONHOME",
    "PYTHONSTARTUP",
    "PYTHONUSERBASE",
    "PERL5*",
    "PERLLIB",
    "RUBYOPT",
    "RUBYLIB",
    "CLASSPATH",
    "*JAVA_OPTIONS",
    "JAVA_TOOL_OPTIONS",
    // What makes a toolchain start another program in its place.
    "GIT_EXEC_PATH",
    "GIT_CONFIG*",
    "GIT_SSH*",
    "RUSTUP_HOME",
    "RUSTC",
    "*RUSTC_WRAPPER",
    "*RUSTC_WORKSPACE_WRAPPER",
    "GOROOT",
    "GOTOOLCHAIN",
    // Proxies, and whom TLS trusts.
    "*PROXY*",
    "SSL_CERT_*",
    "*_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "*_CAINFO",
];

/// Checks that each variable is well formed, and is neither reserved nor one that the policy sets.
pub(crate) fn check(variables: &BTreeMap<String, String>, policy: &Policy) -> Result<()> {
    for (name, value) in variables {
        let is_word = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        if name.is_empty() || !is_word || value.contains('\0') {
            let hint = "A name has letters, digits and `_`. A value holds no zero byte.";
            return Err(ToolCode::InputInvalid.because(format!("the variable {} is malformed", quoted(name)), hint));
        }
        let upper = name.to_ascii_uppercase();
        let is_reserved = RESERVED.iter().any(|pattern| matches_name(pattern, &upper));
        if is_reserved || policy.sandbox.env.contains_key(name) || policy.secrets.contains(name) {
            let hint = "Leave it out of `env`. Only the user can set it, in `harness.policy.sandbox.env`.";
            return Err(
                ToolCode::VariableNotAllowed.because(format!("the variable {} cannot be set", quoted(name)), hint)
            );
        }
    }
    Ok(())
}

/// Gives the variables that let toolchains build in `home` when the workspace is read-only. Go and npm keep their
/// caches there anyway.
pub(super) fn building_in(home: &Path) -> [(String, String); 2] {
    let target = home.join("target").to_string_lossy().into();
    [("CARGO_TARGET_DIR".into(), target), ("GIT_OPTIONAL_LOCKS".into(), "0".into())]
}
