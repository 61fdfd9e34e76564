//! Where the values of a policy's secrets come from. A policy itself holds only their names.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;

use touba_base::{Redactor, RefusalCode, Result};

/// The source of the values for one request.
#[derive(Clone, Default, PartialEq)]
pub enum SecretSource {
    /// The supervisor's own variables.
    #[default]
    Environment,
    /// The values that a client sent. A name that it left out is not set: the supervisor's variable may be stale.
    Given(BTreeMap<String, OsString>),
}

impl SecretSource {
    /// Gives each name with its value, and refuses one that has none.
    pub fn read<'a>(&self, names: impl IntoIterator<Item = &'a String>) -> Result<Vec<(String, OsString)>> {
        let mut secrets = Vec::new();
        for name in names {
            let value = self.value(name).unwrap_or_default();
            if value.is_empty() {
                let message = format!("the secret {name} is not set, or is empty");
                return Err(RefusalCode::EnvironmentInvalid.because(message, format!("Export {name} for Touba.")));
            }
            if value.as_encoded_bytes().contains(&0) {
                let message = format!("the secret {name} holds a zero byte, which no variable can");
                return Err(RefusalCode::EnvironmentInvalid.because(message, "Encode it, for example in Base64."));
            }
            secrets.push((name.clone(), value));
        }
        Ok(secrets)
    }

    /// Gives a redactor of these secrets, and refuses one that has no value.
    pub fn redactor<'a>(&self, names: impl IntoIterator<Item = &'a String>) -> Result<Redactor> {
        Ok(Redactor::new(self.read(names)?.iter().map(|(_, value)| value.as_encoded_bytes())))
    }

    /// For a command that needs no secret, but must not show or store one that is set.
    pub fn redactor_of_those_set<'a>(&self, names: impl IntoIterator<Item = &'a String>) -> Redactor {
        let values: Vec<_> = names.into_iter().filter_map(|name| self.value(name)).collect();
        Redactor::new(values.iter().map(|value| value.as_encoded_bytes()))
    }

    fn value(&self, name: &str) -> Option<OsString> {
        match self {
            Self::Environment => std::env::var_os(name),
            Self::Given(values) => values.get(name).cloned(),
        }
    }
}

/// It shows no value, so that a request can be logged.
impl fmt::Debug for SecretSource {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("SecretSource")
    }
}
