//! Python's environment markers (PEP 508), as in `python_version < "3.11" and extra == "excel"`.
//!
//! The crates that evaluate these are not used, because a handler may have written what is read here, and it is read
//! outside the sandbox. `pep508_rs` would bring more than 30 other crates into the supervisor, for URLs and Unicode,
//! and `uv-pep508` more than 70, with no stable interface.

use std::cmp::Ordering;

/// How deep parentheses may nest.
const MAX_DEPTH: usize = 32;
/// The longer of two that begin alike comes first.
const OPERATORS: [&str; 10] = ["===", "==", "!=", "<=", ">=", "~=", "<", ">", "in", "not in"];

/// The variables of a marker that are not the same for every call.
pub(crate) struct Environment<'a> {
    pub python: (u32, u32),
    /// The extra that is being resolved, normalised. It is empty for the distribution itself.
    pub extra: &'a str,
}

/// Whether a marker holds, or `None` if it is malformed.
///
/// Python's patch level is not known without running it, so it is enough that the marker holds for the first or for a
/// late one. A dependency that does not apply is seldom installed.
pub(crate) fn holds(marker: &str, environment: &Environment) -> Option<bool> {
    let holds_for = |patch_level| {
        let mut parser = Parser { rest: marker, environment, patch_level };
        let holds = parser.any(0)?;
        parser.rest.trim().is_empty().then_some(holds)
    };
    Some(holds_for(0)? || holds_for(99)?)
}

/// The one spelling of a distribution's or an extra's name.
pub(crate) fn normalise(name: &str) -> String {
    let parts = name.trim().split(['-', '_', '.']).filter(|part| !part.is_empty());
    parts.collect::<Vec<_>>().join("-").to_ascii_lowercase()
}

struct Parser<'a> {
    rest: &'a str,
    environment: &'a Environment<'a>,
    patch_level: u32,
}

/// One side of a comparison.
struct Operand {
    text: String,
    /// Whether it is the variable `extra`, whose spelling does not count.
    is_extra: bool,
}

impl Parser<'_> {
    /// Moves past a token, if that is what comes next.
    fn take(&mut self, token: &str) -> bool {
        let Some(rest) = self.rest.trim_start().strip_prefix(token) else { return false };
        self.rest = rest;
        true
    }

    fn any(&mut self, depth: usize) -> Option<bool> {
        let mut holds = self.all(depth)?;
        while self.take("or") {
            holds |= self.all(depth)?;
        }
        Some(holds)
    }

    fn all(&mut self, depth: usize) -> Option<bool> {
        let mut holds = self.comparison(depth)?;
        while self.take("and") {
            holds &= self.comparison(depth)?;
        }
        Some(holds)
    }

    fn comparison(&mut self, depth: usize) -> Option<bool> {
        if depth < MAX_DEPTH && self.take("(") {
            let holds = self.any(depth + 1)?;
            return self.take(")").then_some(holds);
        }
        let left = self.operand()?;
        let operator = OPERATORS.into_iter().find(|token| self.take(token))?;
        let right = self.operand()?;
        let order = if left.is_extra || right.is_extra {
            normalise(&left.text).cmp(&normalise(&right.text))
        } else {
            compare(&left.text, &right.text)
        };
        Some(match operator {
            "==" | "===" => order.is_eq(),
            "!=" => order.is_ne(),
            "<" => order.is_lt(),
            "<=" => order.is_le(),
            ">" => order.is_gt(),
            ">=" | "~=" => order.is_ge(),
            "in" => right.text.contains(&left.text),
            _ => !right.text.contains(&left.text),
        })
    }

    fn operand(&mut self) -> Option<Operand> {
        for quote in ["\"", "'"] {
            if self.take(quote) {
                let (text, rest) = self.rest.split_once(quote)?;
                self.rest = rest;
                return Some(Operand { text: text.into(), is_extra: false });
            }
        }
        let text = self.rest.trim_start();
        let name_length = text.find(|c: char| !c.is_ascii_lowercase() && c != '_').unwrap_or(text.len());
        let (name, rest) = text.split_at(name_length);
        self.rest = rest;
        Some(Operand { text: self.variable(name)?, is_extra: name == "extra" })
    }

    fn variable(&self, name: &str) -> Option<String> {
        let (major, minor) = self.environment.python;
        Some(match name {
            "extra" => self.environment.extra.into(),
            "python_version" => format!("{major}.{minor}"),
            "python_full_version" | "implementation_version" => format!("{major}.{minor}.{}", self.patch_level),
            "os_name" => "posix".into(),
            "sys_platform" => "linux".into(),
            "platform_system" => "Linux".into(),
            "platform_machine" => std::env::consts::ARCH.into(),
            "platform_python_implementation" => "CPython".into(),
            "implementation_name" => "cpython".into(),
            "platform_release" | "platform_version" => String::new(),
            _ => return None,
        })
    }
}

/// Compares two operands as versions if both are, and otherwise as text. `3.*` is equal to all that begins so.
fn compare(left: &str, right: &str) -> Ordering {
    let numbers = |text: &str| -> Option<Vec<u32>> {
        text.split('.').map(|part| part.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()).collect()
    };
    let prefix = right.strip_suffix(".*");
    let (Some(mut a), Some(mut b)) = (numbers(left), numbers(prefix.unwrap_or(right))) else { return left.cmp(right) };
    let length = if prefix.is_some() { b.len() } else { a.len().max(b.len()) };
    a.resize(length, 0);
    b.resize(length, 0);
    a.cmp(&b)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markers_are_evaluated_for_this_python_and_extra() {
        let environment = Environment { python: (3, 10), extra: "fast-io" };
        for (marker, expected) in [
            (r#"python_version >= "3.9""#, Some(true)),
            ("python_version<'3.10'", Some(false)),
            ("python_full_version == '3.10.*'", Some(true)),
            ("python_full_version < '3.11.0a7'", Some(true)),
            ("python_full_version < '3.10.3'", Some(true)),
            ("python_full_version < '3.9.3'", Some(false)),
            ("sys_platform == 'win32' or os_name != 'nt' and extra == 'Fast_IO'", Some(true)),
            ("(sys_platform == 'linux' or os_name == 'nt') and extra == 'other'", Some(false)),
            ("'linux' in sys_platform and platform_system not in 'Windows Darwin'", Some(true)),
            ("unknown == '1'", None),
            ("(os_name == 'posix'", None),
            (&"(".repeat(100_000), None),
        ] {
            assert_eq!(holds(marker, &environment), expected, "{marker:.60}");
        }
    }
}
