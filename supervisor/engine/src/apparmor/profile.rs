//! Writes the profile for this copy of Touba, and the commands that load it.

use std::path::Path;

use touba_base::RefusalCode::Unavailable;
use touba_base::Result;

use super::in_force::weak_part;
use crate::{Engine, host};

const TEMPLATE: &str = include_str!("../../../../packaging/apparmor/touba.in");
const PACKAGED: &str = "/usr/bin/touba";
const LOCAL_DIRECTORY: &str = "/usr/local/bin";

/// Gives the name of a program's profile, and of its file. A package's and a local one can be loaded side by side.
fn name_for(touba: &Path) -> &'static str {
    if touba == Path::new(PACKAGED) { "touba" } else { "touba-local" }
}

/// Gives the text of the profile for this very program, provided that only root can change it and its helpers.
pub fn profile() -> Result<String> {
    let programs = [host::own_program()?.into(), host::find_launcher()?, host::find_bwrap()?];
    let [touba, launcher, bwrap] = programs.map(|path| path.canonicalize().unwrap_or(path));
    if let Some(flaw) = [&touba, &launcher, &bwrap].into_iter().find_map(|path| flaw(path)) {
        return Err(Unavailable
            .because(format!("there can be no profile for this copy: {flaw}"), commands(&touba, &launcher, &bwrap)));
    }
    let text = TEMPLATE.replace("@NAME@", name_for(&touba)).replace("@TOUBA@", &touba.to_string_lossy());
    Ok(text.replace("@BWRAP@", &bwrap.to_string_lossy()))
}

/// Says why a profile must not name a path, if it must not. Whoever can replace a program that a profile names has what
/// the profile grants.
fn flaw(real: &Path) -> Option<String> {
    if let Some(weak) = weak_part(real) {
        return Some(format!("{} is not root's alone", weak.display()));
    }
    if !is_plain(real) {
        return Some(format!("{} has a character that AppArmor would read as a pattern", real.display()));
    }
    None
}

/// Whether a path means only itself, both to AppArmor and to a shell.
fn is_plain(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().iter().all(|byte| byte.is_ascii_alphanumeric() || b"/._+-".contains(byte))
}

/// Says what to type so that this engine may make user namespaces.
pub(crate) fn remedy(engine: &Engine, bwrap: &Path) -> String {
    let programs = [host::own_path().into(), engine.launcher.clone(), bwrap.into()];
    let [touba, launcher, bwrap] = programs.map(|path| path.canonicalize().unwrap_or(path));
    commands(&touba, &launcher, &bwrap)
}

/// Says what to type so that these three programs run under a profile, after installing them if need be.
fn commands(touba: &Path, launcher: &Path, bwrap: &Path) -> String {
    const LEAD: &str = "Allow user namespaces for Touba alone, with an AppArmor profile";
    if let Some(flaw) = flaw(bwrap) {
        return format!("Use the system's bubblewrap, since {flaw}. Then run `touba probe` again.");
    }
    if flaw(touba).is_none() && flaw(launcher).is_none() {
        return format!("{LEAD}: `{}`", command_to_load(touba));
    }
    let local = Path::new(LOCAL_DIRECTORY).join("touba");
    let mut obstacle = flaw(Path::new(LOCAL_DIRECTORY));
    if obstacle.is_none() && touba == local {
        obstacle = flaw(touba);
    }
    if let Some(flaw) = obstacle {
        return format!(
            "{LEAD}. That needs touba and touba-sandbox where only root can change them, and {flaw}. Then run \
             `touba probe` again."
        );
    }
    let install = format!("sudo install -m 755 {} {} {LOCAL_DIRECTORY}", quoted(touba), quoted(launcher));
    let load = command_to_load(&local);
    format!("{LEAD} for a copy that root owns: `{install} && {load}`. From then on, run {}.", local.display())
}

fn command_to_load(touba: &Path) -> String {
    let file = format!("/etc/apparmor.d/{}", name_for(touba));
    format!(
        "{} probe --apparmor-profile | sudo tee {file} >/dev/null && sudo apparmor_parser -r {file}",
        touba.display()
    )
}

/// Writes a path as one word for a shell.
fn quoted(path: &Path) -> String {
    if is_plain(path) {
        return path.display().to_string();
    }
    format!("'{}'", path.to_string_lossy().replace('\'', r"'\''"))
}
