//! The format of a preset, and the built-in definitions. `docs/presets.md` describes it for users.
//!
//! A *preset* is a named set of programs and files, such as all that `cargo` needs. A *baseline* has the same format,
//! but Touba applies it unasked. Resolution finds on the host what either lists.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::definition::{Definition, is_plain_path, is_variable};

/// Each built-in preset: its name, the programs that imply it when they are the command, and its definition.
///
/// A program that runs handlers, as Python, Node, Bun and Deno do, implies no more than it needs in order to start.
const PRESETS: [(&str, &[&str], &str); 20] = [
    ("shell", &["sh", "bash", "dash"], include_str!("../data/presets/shell.toml")),
    ("git", &["git"], include_str!("../data/presets/git.toml")),
    ("make", &["make", "cc", "gcc", "c++", "g++"], include_str!("../data/presets/make.toml")),
    ("cargo", &["cargo", "rustc"], include_str!("../data/presets/cargo.toml")),
    ("go", &["go"], include_str!("../data/presets/go.toml")),
    ("npm", &["npm", "npx"], include_str!("../data/presets/npm.toml")),
    ("pnpm", &["pnpm"], include_str!("../data/presets/pnpm.toml")),
    ("corepack", &["corepack"], include_str!("../data/presets/corepack.toml")),
    ("yarn", &["yarn"], include_str!("../data/presets/yarn.toml")),
    ("bun", &[], include_str!("../data/presets/bun.toml")),
    ("deno", &[], include_str!("../data/presets/deno.toml")),
    ("python", &["pip", "pip3"], include_str!("../data/presets/python.toml")),
    ("uv", &["uv", "uvx"], include_str!("../data/presets/uv.toml")),
    ("poetry", &["poetry"], include_str!("../data/presets/poetry.toml")),
    ("java", &["java", "javac", "jar"], include_str!("../data/presets/java.toml")),
    ("maven", &["mvn"], include_str!("../data/presets/maven.toml")),
    ("gradle", &["gradle"], include_str!("../data/presets/gradle.toml")),
    ("jvm", &[], include_str!("../data/presets/jvm.toml")),
    ("pre-commit", &["pre-commit"], include_str!("../data/presets/pre-commit.toml")),
    ("system", &[], include_str!("../data/presets/system.toml")),
];

/// What Touba shows without being asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Baseline {
    /// What every program gets.
    Base,
    /// What `sandbox.dev` shows of the system.
    Dev,
    /// What a handler gets with the host's whole network.
    Network,
    /// The built-in modules that a distribution's Node.js keeps in files of their own.
    SharedNode,
    Python,
}

/// A preset's definition. Whatever it lists and the host lacks is passed over, except for `require`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Preset {
    version: Option<u32>,
    /// Other presets that come with this one.
    pub include: Vec<String>,
    /// Programs that must be there.
    pub require: Vec<String>,
    /// Programs from the caller's `PATH`.
    pub programs: Vec<String>,
    /// Programs from the system's directories, else from `PATH`.
    pub utilities: Vec<String>,
    /// Directories that differ from host to host, for the paths below to begin with.
    pub places: BTreeMap<String, Place>,
    /// Files and trees to read. The last names may be a glob.
    pub read: Vec<String>,
    /// Files and trees to read and execute.
    pub run: Vec<String>,
    /// Directories of links. Each link is shown with the file that it leads to, but not that file's neighbours.
    pub linked: Vec<String>,
    pub caches: Vec<Cache>,
    pub env: BTreeMap<String, String>,
    /// What is in scratch space, or in a grant to read and write, may be run.
    pub builds: bool,
    /// git gets the caller's name, email and harmless settings.
    pub git_identity: bool,
    /// Whether it comes from a user's own file, where a mistake deserves a refusal.
    #[serde(skip)]
    pub is_users: bool,
}

/// A directory whose path differs from host to host, such as a toolchain's installation.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Place {
    /// Where to look, in order: `$VARIABLE/…`, `~/…`, `/…`, `installation:PROGRAM` and `package:PROGRAM`.
    pub from: Vec<String>,
    /// A path that must exist in it.
    #[serde(default)]
    pub has: String,
}

/// A host's cache of dependencies. It is read-only, and the handler's own starts with links to its entries.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cache {
    pub host: String,
    /// The handler's own cache, beneath its `HOME`.
    pub own: PathBuf,
    /// Globs beneath `host` that match the entries to link.
    pub entries: Vec<String>,
    /// Globs beneath `host` that match entries to pass over, or directories of such.
    #[serde(default)]
    pub except: Vec<String>,
    /// Globs beneath `host` that match files which record addresses. If one has a password, the cache is not shown.
    #[serde(default)]
    pub addresses: Vec<String>,
    /// The positions, from 1, of the names in an entry's path that its link's path does without.
    #[serde(default)]
    pub drop: Vec<usize>,
}

/// The names that can mean nothing but a built-in preset. Only these may come from a project's own files.
pub const RESERVED: [&str; 8] = ["shell", "git", "make", "cargo", "go", "npm", "pnpm", "system"];

/// The name of the built-in preset that a program belongs to, such as `cargo` for `/usr/bin/rustc`.
pub fn preset_of(program: &Path) -> Option<&'static str> {
    let program = program.file_name()?.to_str()?;
    // Compilers also have names such as `x86_64-linux-gnu-gcc-12`.
    let program = match program.split_once("-linux-gnu-") {
        Some((_, rest)) => rest.split('-').next()?,
        None => program,
    };
    let (name, ..) = PRESETS.iter().find(|(_, programs, _)| programs.contains(&program))?;
    Some(name)
}

impl Preset {
    pub fn baseline(baseline: Baseline) -> Self {
        Self::of_touba(match baseline {
            Baseline::Base => include_str!("../data/baseline/base.toml"),
            Baseline::Dev => include_str!("../data/baseline/dev.toml"),
            Baseline::Network => include_str!("../data/baseline/network.toml"),
            Baseline::SharedNode => include_str!("../data/baseline/node-shared.toml"),
            Baseline::Python => include_str!("../data/baseline/python.toml"),
        })
    }

    /// What a lasting sandbox has without being asked. Unlike a baseline, it names programs.
    pub fn lasting() -> Self {
        Self::of_touba(include_str!("../data/baseline/lasting.toml"))
    }

    fn of_touba(definition: &str) -> Self {
        toml::from_str(definition).expect("a test reads every built-in definition")
    }
}

impl Definition for Preset {
    const KIND: &str = "preset";
    const HINT: &str = "A preset is TOML, with the keys that docs/presets.md lists.";

    fn built_in_names() -> impl Iterator<Item = &'static str> {
        PRESETS.iter().map(|(name, ..)| *name)
    }

    fn built_in(name: &str) -> Option<Self> {
        let (.., definition) = PRESETS.iter().find(|(known, ..)| *known == name)?;
        Some(Self::of_touba(definition))
    }

    fn is_reserved(name: &str) -> bool {
        RESERVED.contains(&name)
    }

    fn checked(self) -> Result<Self, String> {
        if self.version.is_some_and(|version| version != 1) {
            return Err("this version of Touba reads presets of `version` 1".into());
        }
        if !self.caches.iter().all(|cache| is_plain_path(&cache.own)) {
            return Err("a cache's `own` must be a plain path beneath HOME".into());
        }
        if !self.env.iter().all(|(name, value)| is_variable(name, value)) {
            return Err("`env` holds a malformed variable".into());
        }
        Ok(Self { is_users: true, ..self })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_built_in_preset_parses_and_includes_only_others() {
        for name in Preset::built_in_names() {
            let preset = Preset::built_in(name).unwrap();
            assert!(preset.include.iter().all(|included| Preset::built_in(included).is_some()), "{name}");
        }
    }

    /// Baselines are applied once the programs are known, so they cannot bring more.
    #[test]
    fn every_baseline_parses_and_names_no_program() {
        for baseline in [Baseline::Base, Baseline::Dev, Baseline::Network, Baseline::SharedNode, Baseline::Python] {
            let Preset { include, require, programs, utilities, read, .. } = Preset::baseline(baseline);
            assert!([include, require, programs, utilities].concat().is_empty() && !read.is_empty(), "{baseline:?}");
        }
    }

    #[test]
    fn a_flaw_in_a_users_preset_names_its_file_and_line() {
        let message = |source: &str| Preset::parse(source, "p.toml".as_ref()).err().map(|problem| problem.message);
        assert_eq!(message("version = 1\nread = []"), None);
        for (source, start) in [
            ("read = []\n\nreed = []", "p.toml:3: unknown field `reed`"),
            ("version = 2", "p.toml:1: this version"),
            ("[[caches]]\nhost = '/a'\nown = '../a'\nentries = []", "p.toml:1: a cache's `own`"),
            ("env = { 'A=B' = 'c' }", "p.toml:1: `env`"),
        ] {
            assert!(message(source).unwrap().starts_with(start), "{source}");
        }
    }
}
