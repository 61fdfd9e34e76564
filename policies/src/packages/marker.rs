//! Python's environment markers, as in `python_version < "3.11" and extra == "excel"`.

use std::cmp::Ordering;

const MAX_DEPTH: usize = 32;

pub(super) struct Environment<'a> {
    pub python: (u32, u32),
    /// Normalised. Empty for the distribution itself.
    pub extra: &'a str,
}

/// `None` if it is malformed.
pub(super) fn holds(marker: &str, environment: &Environment) -> Option<bool> {
    let mut parser = Parser { rest: marker, environment };
    parser.any(0).filter(|_| parser.rest.trim().is_empty())
}

/// The one spelling of a distribution's or an extra's name.
pub(super) fn normalise(name: &str) -> String {
    let parts = name.trim().split(['-', '_', '.']).filter(|part| !part.is_empty());
    parts.collect::<Vec<_>>().join("-").to_ascii_lowercase()
}

struct Parser<'a> {
    rest: &'a str,
    environment: &'a Environment<'a>,
}

impl Parser<'_> {
    fn take(&mut self, token: &str) -> bool {
        self.rest.trim_start().strip_prefix(token).map(|rest| self.rest = rest).is_some()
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
            return self.any(depth + 1).filter(|_| self.take(")"));
        }
        let (left, left_is_extra) = self.value()?;
        let operator = ["===", "==", "!=", "<=", ">=", "~=", "<", ">", "in", "not in"]
            .into_iter()
            .find(|token| self.take(token))?;
        let (right, right_is_extra) = self.value()?;
        let order = match left_is_extra || right_is_extra {
            true => normalise(&left).cmp(&normalise(&right)),
            false => compare(&left, &right),
        };
        Some(match operator {
            "==" | "===" => order.is_eq(),
            "!=" => order.is_ne(),
            "<" => order.is_lt(),
            "<=" => order.is_le(),
            ">" => order.is_gt(),
            ">=" | "~=" => order.is_ge(),
            _ => right.contains(&left) == (operator == "in"),
        })
    }

    /// Also says whether it is the variable `extra`.
    fn value(&mut self) -> Option<(String, bool)> {
        for quote in ["\"", "'"] {
            if self.take(quote) {
                let text;
                (text, self.rest) = self.rest.split_once(quote)?;
                return Some((text.into(), false));
            }
        }
        let rest = self.rest.trim_start();
        let name;
        (name, self.rest) =
            rest.split_at(rest.find(|c: char| !c.is_ascii_lowercase() && c != '_').unwrap_or(rest.len()));
        let (major, minor) = self.environment.python;
        let value = match name {
            "extra" => self.environment.extra,
            "python_version" => return Some((format!("{major}.{minor}"), false)),
            // The patch level is not known without running Python. Taking it as late is nearly always right.
            "python_full_version" | "implementation_version" => return Some((format!("{major}.{minor}.99"), false)),
            "os_name" => "posix",
            "sys_platform" => "linux",
            "platform_system" => "Linux",
            "platform_machine" => std::env::consts::ARCH,
            "platform_python_implementation" => "CPython",
            "implementation_name" => "cpython",
            "platform_release" | "platform_version" => "",
            _ => return None,
        };
        Some((value.into(), name == "extra"))
    }
}

/// As versions if both are, with `3.*` equal to all that begins so. Else as text.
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
