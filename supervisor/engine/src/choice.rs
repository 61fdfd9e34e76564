//! The operator's choice of a mechanism. Only a flag or a variable makes it, and nothing falls back to another.

use std::sync::OnceLock;

use touba_base::{RefusalCode, Result, text};

const MECHANISM_VARIABLE: &str = "TOUBA_MECHANISM";
const UNGUARDED_VARIABLE: &str = "TOUBA_UNGUARDED";

/// What the command line says. It goes before the variables.
static FLAGS: OnceLock<(Option<Mechanism>, bool)> = OnceLock::new();

/// A way to confine.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Mechanism {
    #[default]
    Bubblewrap,
    /// Landlock and seccomp alone, with no namespace.
    Landlock,
}

impl Mechanism {
    pub const ALL: [Self; 2] = [Self::Bubblewrap, Self::Landlock];

    pub fn name(self) -> &'static str {
        match self {
            Self::Bubblewrap => "bubblewrap-seccomp-landlock",
            Self::Landlock => "seccomp-landlock",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|mechanism| mechanism.name() == name)
    }
}

/// All that the operator has chosen.
#[derive(Clone, Copy)]
pub struct Choice {
    pub(crate) mechanism: Mechanism,
    /// Whether a write grant may hold guarded files that the mechanism cannot keep read-only.
    pub(crate) allows_unguarded: bool,
}

impl Choice {
    /// Takes the flags of this process, for every engine that it makes.
    pub fn set_flags(mechanism: Option<Mechanism>, allows_unguarded: bool) {
        let _ = FLAGS.set((mechanism, allows_unguarded));
    }

    /// Gives the variables that make another `touba` choose as those flags did.
    pub fn flags_as_variables() -> impl Iterator<Item = (&'static str, &'static str)> {
        let (mechanism, allows_unguarded) = FLAGS.get().copied().unwrap_or_default();
        let mechanism = mechanism.map(|mechanism| (MECHANISM_VARIABLE, mechanism.name()));
        mechanism.into_iter().chain(allows_unguarded.then_some((UNGUARDED_VARIABLE, "1")))
    }

    pub(crate) fn find() -> Result<Self> {
        let (flagged, has_the_flag) = FLAGS.get().copied().unwrap_or_default();
        let value_of = |variable: &str| std::env::var_os(variable).unwrap_or_default().to_string_lossy().into_owned();
        let invalid = |variable: &str, hint: &str| {
            let message = format!("{variable} cannot be `{}`", text::shorten(&text::printable(&value_of(variable))));
            RefusalCode::EnvironmentInvalid.because(message, hint)
        };
        let mechanism = match (flagged, value_of(MECHANISM_VARIABLE).as_str()) {
            (Some(mechanism), _) => mechanism,
            (None, "") => Mechanism::default(),
            (None, name) => Mechanism::named(name)
                .ok_or_else(|| invalid(MECHANISM_VARIABLE, "Write bubblewrap-seccomp-landlock or seccomp-landlock."))?,
        };
        let allows_unguarded = match value_of(UNGUARDED_VARIABLE).as_str() {
            "" | "0" => has_the_flag,
            "1" => true,
            _ => return Err(invalid(UNGUARDED_VARIABLE, "Write 1 or 0.")),
        };
        Ok(Self { mechanism, allows_unguarded })
    }
}
