//! The flags that make up a policy. But for `--policy` and `--cwd`, they come from [`touba_policies::options`].

use std::fs::File;
use std::path::{Path, PathBuf};

use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};
use touba_base::{Problem, RefusalCode, text};
use touba_policies::options::{OPTIONS, OptionKind, PolicyOption, Unit};
use touba_policies::{DetailLevel, FlagValue, GivenFlag, Policy, PublishedPort};
use touba_resolve::{Request, Target};

use crate::process::working_directory;
use touba_base::units;

/// What a command line says of a policy.
pub struct PolicyArgs {
    /// Each `--policy`. A second one is refused, since a restriction in the first must not be lost.
    files: Vec<PathBuf>,
    cwd: Option<PathBuf>,
    /// The other flags, in the order of the table.
    flags: Vec<GivenFlag>,
}

impl PolicyArgs {
    /// The request to run `target` under the policy file and the flags.
    pub fn request(&self, target: Target) -> Result<Request, Problem> {
        let base = working_directory()?;
        let mut policy = match &self.files[..] {
            [] => Policy::default(),
            [file] => load(file)?,
            _ => return Err(RefusalCode::PolicyInvalid.because("--policy is given twice", "Merge the files into one.")),
        };
        policy.add_flags(&self.flags)?;
        Ok(Request { directory: self.cwd.clone(), protected: self.files.clone(), ..Request::new(policy, target, base) })
    }
}

/// Reads and checks a policy file. Its relative paths start at the file's directory.
fn load(path: &Path) -> Result<Policy, Problem> {
    let unreadable = |error| {
        let message = format!("cannot read the policy {}: {}", path.display(), text::cause(&error));
        RefusalCode::PolicyInvalid.because(message, "Give --policy a JSON file in UTF-8 or UTF-16, up to 16 MiB.")
    };
    let file = File::open(path).map_err(unreadable)?;
    let source = text::read(&file).map_err(unreadable)?;
    let mut policy = Policy::parse_file(&source, path)?;

    // A pipe, such as `<(…)`, lies in no directory of the user's.
    let path = std::path::absolute(path).map_err(unreadable)?;
    if path.is_file() && !path.starts_with("/dev/stdin") {
        policy.anchor(touba_base::paths::parent(&path));
    } else {
        policy.anchor(&std::env::current_dir().map_err(unreadable)?);
    }
    Ok(policy)
}

impl clap::Args for PolicyArgs {
    fn augment_args(command: Command) -> Command {
        let path_flag = |name: &'static str| Arg::new(name).long(name).value_parser(value_parser!(PathBuf));
        let file = path_flag("policy")
            .value_name("FILE")
            .action(ArgAction::Append)
            .help("A policy in JSON. The other flags add to it");
        let cwd = path_flag("cwd").value_name("DIR").help("The handler's working directory. It grants nothing");
        let (limits, rights): (Vec<_>, Vec<_>) =
            OPTIONS.iter().partition(|option| matches!(option.kind, OptionKind::Number { .. }));
        command
            .next_help_heading("Policy")
            .args_override_self(true)
            .arg(file)
            .args(rights.into_iter().filter_map(argument_of))
            .arg(cwd)
            .args(limits.into_iter().filter_map(argument_of))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for PolicyArgs {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut flags = Vec::new();
        for option in OPTIONS {
            let Some(flag) = option.flag else { continue };
            for value in values_of(option, flag.name, matches) {
                flags.push(GivenFlag { option, value });
            }
        }
        let files = matches.get_many("policy").unwrap_or_default().cloned().collect();
        Ok(Self { files, cwd: matches.get_one("cwd").cloned(), flags })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

/// The flag of a row, if it has one. A list's flag may be repeated, and of any other the last one counts.
fn argument_of(option: &PolicyOption) -> Option<Arg> {
    use OptionKind::*;

    let flag = option.flag?;
    let argument = Arg::new(flag.name).long(flag.name).value_name(flag.value_name).help(flag.help);
    Some(match option.kind {
        Switch | Boolean(_) => argument.action(ArgAction::SetTrue),
        Paths(_) | Programs(_) | Shorthand(_) => {
            argument.action(ArgAction::Append).value_parser(value_parser!(PathBuf))
        }
        OnePath(_) | Program(_) => argument.value_parser(value_parser!(PathBuf)),
        Names(_) | Hosts(_) | Variables(_) | Secrets(_) | SecretHosts(_) => argument.action(ArgAction::Append),
        Ports(_) => argument.action(ArgAction::Append).value_parser(value_parser!(PublishedPort)),
        Detail(_) => argument.value_parser(DetailLevel::NAMES),
        Number { unit: Unit::Milliseconds, .. } => argument.value_parser(units::milliseconds),
        Number { unit: Unit::Bytes, .. } => argument.value_parser(units::bytes),
        Number { unit: Unit::Count, .. } => argument.value_parser(value_parser!(u64)),
    })
}

/// The value of each use of a row's flag, as [`argument_of`] had it parsed.
fn values_of(option: &PolicyOption, name: &str, matches: &ArgMatches) -> Vec<FlagValue> {
    use OptionKind::*;

    match option.kind {
        Switch | Boolean(_) if matches.get_flag(name) => vec![FlagValue::None],
        Switch | Boolean(_) => Vec::new(),
        Paths(_) | Programs(_) | Shorthand(_) | OnePath(_) | Program(_) => {
            matches.get_many(name).unwrap_or_default().cloned().map(FlagValue::Path).collect()
        }
        Names(_) | Hosts(_) | Variables(_) | Secrets(_) | SecretHosts(_) | Detail(_) => {
            matches.get_many(name).unwrap_or_default().cloned().map(FlagValue::Text).collect()
        }
        Ports(_) => matches.get_many(name).unwrap_or_default().copied().map(FlagValue::Port).collect(),
        Number { .. } => matches.get_many(name).unwrap_or_default().copied().map(FlagValue::Number).collect(),
    }
}
