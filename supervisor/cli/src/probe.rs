//! `touba probe`.

use std::fmt::Write;

use touba_base::text::printable;
use touba_engine::Mechanism;
use touba_engine::probe::{Report, probe};

use crate::print::{self, Format};
use crate::process::block_on;
use crate::status;

pub fn run(format: Format) -> u8 {
    let report = match block_on(probe()) {
        Ok(report) => report,
        Err(refusal) => return print::problem(&refusal, status::REFUSED),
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
        Err(refusal) => print::problem(&refusal, status::REFUSED),
    }
}

/// The report as text: a line for each check and each warning, and the verdict.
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
    if report.available {
        let has_bubblewrap = report.mechanism == Mechanism::Bubblewrap.name();
        let how =
            if has_bubblewrap { "bubblewrap, Landlock and seccomp" } else { "seccomp-landlock, without namespaces" };
        text + &format!("\nThis host can confine handlers ({how}).")
    } else {
        text + "\nThis host cannot confine handlers."
    }
}
