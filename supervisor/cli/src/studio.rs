//! `touba studio`.

use std::path::PathBuf;

use clap::Args;
use touba_base::Problem;
use touba_studio::{Server, StudioOptions};

use crate::process::{block_on, working_directory};
use crate::{contracts, print, signals, status};

/// What an author needs in order to write a project's files.
const AUTHORS_CONTRACTS: [&str; 4] = ["project.schema", "manifest.schema", "harness.schema", "hardened-profile"];

// The arguments of `studio`.
#[derive(Args)]
pub struct StudioArgs {
    /// With 0, the system chooses
    #[arg(long, value_name = "N", default_value_t = 8765)]
    port: u16,
    /// Holds the database, and the projects that Studio makes [default: ~/.local/share/touba/studio]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Let projects reach this host, and send it any secret that has no hosts of its own
    #[arg(long, value_name = "HOST")]
    allow_host: Vec<String>,
    /// Let projects use this variable, as they may any NAME_API_KEY. With hosts, it goes to those alone
    #[arg(long, value_name = "NAME[@HOST]")]
    secret: Vec<String>,
    /// Let projects be granted paths in this directory, beside those in their own
    #[arg(long, value_name = "DIR")]
    allow_path: Vec<PathBuf>,
    /// Sign the journals of runs with this Ed25519 key, in PEM
    #[arg(long, value_name = "FILE")]
    signing_key: Option<PathBuf>,
    /// The author's hosts, secrets and packages, as a policy
    #[arg(long, value_name = "FILE", requires = "author")]
    author_policy: Option<PathBuf>,
    /// A model's client, which reads a prompt on stdin and prints its answer. It can only propose changes
    #[arg(last = true, value_name = "AUTHOR")]
    author: Vec<String>,
}

pub fn run(args: StudioArgs) -> u8 {
    let served = block_on(serve(args)).flatten();
    served.unwrap_or_else(|problem| print::problem(&problem, status::FAILED))
}

async fn serve(args: StudioArgs) -> Result<u8, Problem> {
    let here = working_directory()?;
    let absolute = |path: Option<PathBuf>| path.map(|path| here.join(path));
    let server = Server::open(StudioOptions {
        port: args.port,
        data_directory: absolute(args.data_dir),
        paths: args.allow_path.iter().map(|path| here.join(path)).collect(),
        hosts: args.allow_host,
        secrets: args.secret,
        signing_key: absolute(args.signing_key),
        author: args.author,
        author_policy: absolute(args.author_policy),
        working_directory: here.clone(),
    })?;
    let signals = signals::cancelling()?;
    print::notes(server.notes());
    print::note("Studio is ready, until Ctrl-C. Open this link:");
    // Nobody can get in without the link.
    let status = print::result(&server.link(), status::DONE);
    if status == status::DONE {
        server.serve(signals).await?;
    }
    Ok(status)
}

/// Does one of Studio's commands, in the process that Studio has started for it.
pub fn work() -> u8 {
    let contracts = AUTHORS_CONTRACTS.map(|name| (name, contracts::find(name).expect("it is built in")));
    let done = block_on(async {
        touba_studio::work(&contracts, signals::cancelling()?).await;
        Ok(())
    });
    match done.flatten() {
        Ok(()) => status::DONE,
        Err(refusal) => print::problem(&refusal, status::FAILED),
    }
}
