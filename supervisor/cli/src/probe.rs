//! `touba probe`.

use std::fmt::Write;

use touba_base::text::printable;
use touba_engine::probe::{Report, probe};

use crate::args::Format;
use crate::{block_on, print, status};

pub fn run(format: Format) -> u8 {
    let report = match block_on(probe()) {
        Ok(report) => report,
        Err(refusal) => {
            print::refusal(&refusal);
            return status::REFUSED;
        }
    };
    let status = if report.available { status::DONE } else { status::REFUSED };
    match format {
        Format::Json => print::json(&report, status),
        Format::Text => print::result(&table(&report), status),
    }
}

pub fn apparmor_profile() -> u8 {
    match touba_engine::apparmor::profile() {
        Ok(profile) => print::result(profile.trim_end(), status::DONE),
        Err(refusal) => (print::refusal(&refusal), status::REFUSED).1,
    }
}

fn table(report: &Report) -> String {
    let width = report.checks.iter().map(|check| check.name.len()).max().unwrap_or(0);
    let mut text = String::new();
    for check in &report.checks {
        let verdict = if check.ok { "ok" } else { "FAIL" };
        let _ = writeln!(text, "{verdict:<6}{:<width$}  {}", check.name, printable(&check.detail));
        if let Some(remedy) = &check.remedy {
            let _ = writeln!(text, "      remedy: {}", printable(remedy));
        }
    }
    for warning in &report.warnings {
        let _ = writeln!(text, "{:<6}{:<width$}  {}", "WARN", warning.name, printable(&warning.detail));
        let _ = writeln!(text, "      remedy: {}", printable(&warning.remedy));
    }
    text + match report.available {
        true => "\nThis host can confine handlers (bubblewrap, Landlock and seccomp).",
        false => "\nThis host cannot confine handlers.",
    }
}
