//! Tells a model what the sandbox denied a command.

use touba_engine::DeniedAttempt;
use touba_policies::options::by_flag;

/// Gives a line for each denial.
pub(crate) fn lines(denials: &[DeniedAttempt]) -> Vec<String> {
    denials.iter().map(|denied| touba_base::text::shorten(&describe(denied))).collect()
}

fn describe(DeniedAttempt { attempt, remedy, .. }: &DeniedAttempt) -> String {
    let entry = match remedy {
        Ok(entry) => entry,
        Err(reason) => return format!("{attempt}: {reason}"),
    };
    let (flag, value) = entry.flag("".as_ref());
    let options = by_flag(flag.trim_start_matches('-')).map(|option| option.expanded()).unwrap_or_default();
    let keys: Vec<_> = options.iter().filter_map(|option| option.key()).collect();
    if keys.is_empty() {
        return format!("{attempt}: this command cannot");
    }
    let value = value.unwrap_or("true".into());
    format!("{attempt}: only the user can allow it, with {value} in `{}` of --config", keys.join("` and `"))
}
