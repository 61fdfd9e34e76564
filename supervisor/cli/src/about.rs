//! What Touba says of itself: its version, its completions and its manual pages.

use std::path::{Path, PathBuf};

use clap::CommandFactory;
use serde_json::json;

use crate::args::Cli;
use crate::print::{self, Format};
use crate::status;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const EPILOGUE: &str = "The exit status is 0 when done, 1 on failure, 2 for wrong usage, 75 when a run waits for approval, \
    124 on a timeout and 125 if nothing was launched. exec passes on its command's.\n\n\
    The manual is in share/doc/touba, beside share/man. Its page on commands lists the environment variables.";

pub fn version(format: Format) -> u8 {
    if format == Format::Text {
        return print::result(&format!("touba {VERSION}"), status::DONE);
    }
    let archive = sdk_archive().map(|path| path.to_string_lossy().into_owned());
    print::json(&json!({"name": "touba", "version": VERSION, "distribution": {"sdk_archive": archive}}), status::DONE)
}

/// The JavaScript SDK's archive, if this program came in a package or the tarball, wherever that was unpacked.
fn sdk_archive() -> Option<PathBuf> {
    let share = touba_engine::own_path().parent()?.parent()?.join("share/touba");
    let archive = share.join(format!("sdk/touba-{VERSION}.tgz"));
    let is_installed = archive.is_file() && share.join("lib/contracts/hardened/profile.json").is_file();
    is_installed.then_some(archive)
}

/// The command line without the commands by which Touba calls itself, which the generators would offer too.
fn public_commands() -> clap::Command {
    let all = Cli::command();
    let public = all.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    clap::Command::new("touba")
        .version(VERSION)
        .about(all.get_about().cloned().unwrap_or_default())
        .args(all.get_arguments().cloned())
        .subcommand_required(true)
        .subcommands(public)
}

pub fn completions(shell: clap_complete::Shell) -> u8 {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut public_commands(), "touba", &mut script);
    print::result(String::from_utf8_lossy(&script).trim_end(), status::DONE)
}

pub fn man_pages(directory: &Path) -> u8 {
    if let Err(error) = clap_mangen::generate_to(public_commands().after_help(EPILOGUE), directory) {
        print::note(&format!("cannot write to {}: {error}", directory.display()));
        return status::FAILED;
    }
    status::DONE
}
