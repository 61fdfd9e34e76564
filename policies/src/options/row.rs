//! What one row of the table says.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::policy::{DetailLevel, Grant, Policy};
use crate::ports::PublishedPort;

/// One thing that a policy can ask for, with its name in a file, on the command line and in the SDKs.
///
/// A row starts with the strictest answers, and its methods relax them.
pub struct PolicyOption {
    pub kind: OptionKind,
    /// The grants that the key needs in a file, and that the flag and the SDKs' option imply.
    pub grants: &'static [Grant],
    pub flag: Option<Flag>,
    /// The option of `confine` in Python. JavaScript has it in camel case.
    pub sdk_name: Option<&'static str>,
    pub in_workspace: InWorkspace,
    /// Whether `touba learn` copies the user's value to its draft. It cannot find out what restricts or sets up.
    pub is_copied_to_drafts: bool,
}

/// What an option holds, and in which field of a policy.
pub enum OptionKind {
    /// Paths or globs.
    Paths(Field<Vec<PathBuf>>),
    /// One path.
    OnePath(Field<Option<PathBuf>>),
    /// Programs, each a path or a name on `PATH`.
    Programs(Field<Vec<PathBuf>>),
    /// One program.
    Program(Field<Option<PathBuf>>),
    /// Names, such as those of packages.
    Names(Field<Vec<String>>),
    /// Host patterns. An empty list differs from none: it allows no host.
    Hosts(Field<Option<Vec<String>>>),
    /// Ports to publish.
    Ports(Field<Vec<PublishedPort>>),
    /// Variables with their values.
    Variables(Field<BTreeMap<String, String>>),
    /// The names of secrets. A flag may add `@HOST` to one.
    Secrets(Field<Vec<String>>),
    /// The hosts of each unseen secret.
    SecretHosts(Field<BTreeMap<String, Vec<String>>>),
    /// A limit, from 1 to `max`.
    Number { field: Field<Option<u64>>, unit: Unit, max: u64 },
    /// A key that is true or false. Its flag takes no value.
    Boolean(Field<bool>),
    /// How much a failure may say.
    Detail(Field<DetailLevel>),
    /// Nothing but the row's grants. It has no key.
    Switch,
    /// The same as each of these flags, which take paths. It has no key.
    Shorthand(&'static [&'static str]),
}

/// A field of a policy.
pub struct Field<T: 'static> {
    /// Its dotted key, such as `sandbox.read_paths`.
    pub key: &'static str,
    pub(super) read: fn(&Policy) -> &T,
    pub(super) write: fn(&mut Policy) -> &mut T,
}

/// What a number counts.
#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    Milliseconds,
    Bytes,
    Count,
}

/// An option on the command line.
#[derive(Clone, Copy)]
pub struct Flag {
    /// The name, without its dashes.
    pub name: &'static str,
    /// What the help calls the value. A switch has none.
    pub value_name: Option<&'static str>,
    pub help: &'static str,
}

/// What becomes of a key in settings that were found in a workspace, which a cloned repository may have written.
#[derive(Clone, Copy)]
pub enum InWorkspace {
    /// It could reach beyond the workspace.
    Dropped,
    /// It gives no right beyond the workspace.
    Kept,
    /// Of its names or programs, those that pass this test are kept.
    KeptIf(fn(&str) -> bool),
}

impl<T> Field<T> {
    /// The field's value in a policy.
    pub fn get<'a>(&self, policy: &'a Policy) -> &'a T {
        (self.read)(policy)
    }

    pub(crate) fn get_mut<'a>(&self, policy: &'a mut Policy) -> &'a mut T {
        (self.write)(policy)
    }
}

impl PolicyOption {
    pub(super) const fn new(kind: OptionKind) -> Self {
        Self {
            kind,
            grants: &[],
            flag: None,
            sdk_name: None,
            in_workspace: InWorkspace::Dropped,
            is_copied_to_drafts: false,
        }
    }

    pub(super) const fn needs(self, grants: &'static [Grant]) -> Self {
        Self { grants, ..self }
    }

    pub(super) const fn flag(self, name: &'static str, value_name: &'static str, help: &'static str) -> Self {
        Self { flag: Some(Flag { name, value_name: Some(value_name), help }), ..self }
    }

    pub(super) const fn bare_flag(self, name: &'static str, help: &'static str) -> Self {
        Self { flag: Some(Flag { name, value_name: None, help }), ..self }
    }

    pub(super) const fn sdk(self, name: &'static str) -> Self {
        Self { sdk_name: Some(name), ..self }
    }

    pub(super) const fn in_workspace(self, in_workspace: InWorkspace) -> Self {
        Self { in_workspace, ..self }
    }

    pub(super) const fn copied_to_drafts(self) -> Self {
        Self { is_copied_to_drafts: true, ..self }
    }

    /// The dotted key in a policy file. A switch and a shorthand have none.
    pub fn key(&self) -> Option<&'static str> {
        match &self.kind {
            OptionKind::Paths(field) | OptionKind::Programs(field) => Some(field.key),
            OptionKind::OnePath(field) | OptionKind::Program(field) => Some(field.key),
            OptionKind::Names(field) | OptionKind::Secrets(field) => Some(field.key),
            OptionKind::Hosts(field) => Some(field.key),
            OptionKind::Ports(field) => Some(field.key),
            OptionKind::Variables(field) => Some(field.key),
            OptionKind::SecretHosts(field) => Some(field.key),
            OptionKind::Number { field, .. } => Some(field.key),
            OptionKind::Boolean(field) => Some(field.key),
            OptionKind::Detail(field) => Some(field.key),
            OptionKind::Switch | OptionKind::Shorthand(_) => None,
        }
    }

    /// How many values a policy gives this key.
    pub(crate) fn count_in(&self, policy: &Policy) -> usize {
        match &self.kind {
            OptionKind::Paths(field) | OptionKind::Programs(field) => field.get(policy).len(),
            OptionKind::OnePath(field) | OptionKind::Program(field) => field.get(policy).iter().len(),
            OptionKind::Names(field) | OptionKind::Secrets(field) => field.get(policy).len(),
            OptionKind::Hosts(field) => field.get(policy).as_ref().map_or(0, Vec::len),
            OptionKind::Ports(field) => field.get(policy).len(),
            OptionKind::Variables(field) => field.get(policy).len(),
            OptionKind::SecretHosts(field) => field.get(policy).len(),
            OptionKind::Number { field, .. } => field.get(policy).iter().len(),
            OptionKind::Boolean(field) => usize::from(*field.get(policy)),
            OptionKind::Detail(field) => usize::from(*field.get(policy) != DetailLevel::None),
            OptionKind::Switch | OptionKind::Shorthand(_) => 0,
        }
    }

    /// The paths and programs that a policy gives this key.
    pub(crate) fn paths_in<'a>(&self, policy: &'a Policy) -> &'a [PathBuf] {
        match &self.kind {
            OptionKind::Paths(field) | OptionKind::Programs(field) => field.get(policy),
            OptionKind::OnePath(field) | OptionKind::Program(field) => field.get(policy).as_slice(),
            _ => &[],
        }
    }
}
