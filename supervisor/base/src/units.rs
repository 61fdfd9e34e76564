//! Times and sizes, as people write them.

const TIMES: [(&str, u64); 5] = [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)];
const SIZES: [(&str, u64); 5] = [("TiB", 1 << 40), ("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10), ("B", 1)];

/// Reads a time. A bare number is refused: the flag's users think in seconds and the file's in milliseconds.
pub fn milliseconds(text: &str) -> Result<u64, String> {
    quantity(text, time_scale).ok_or_else(|| "write a number and one of ms, s, m, h and d, such as 30s".into())
}

/// Reads a size. `K`, `M`, `G` and `T` are binary, as in `KiB`. `kB`, `MB`, `GB` and `TB` are decimal.
pub fn bytes(text: &str) -> Result<u64, String> {
    quantity(text, size_scale).ok_or_else(|| "write a number of bytes, or one with a unit, such as 64KiB or 1G".into())
}

/// How many milliseconds a unit has.
fn time_scale(unit: &str) -> Option<u64> {
    let unit = unit.replace("min", "m");
    let (_, scale) = TIMES.iter().find(|(name, _)| *name == unit)?;
    Some(*scale)
}

/// How many bytes a unit has, which is given in lower case.
fn size_scale(unit: &str) -> Option<u64> {
    if matches!(unit, "" | "b") {
        return Some(1);
    }
    let (prefix, ending) = unit.split_at_checked(1)?;
    let power = 1 + "kmgt".find(prefix)? as u32;
    match ending {
        "" | "i" | "ib" => Some(1024u64.pow(power)),
        "b" => Some(1000u64.pow(power)),
        _ => None,
    }
}

/// Reads a number and its unit, and multiplies the one by the scale of the other.
fn quantity(text: &str, scale_of: fn(&str) -> Option<u64>) -> Option<u64> {
    let text = text.trim().to_ascii_lowercase();
    let unit_start = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    let (number, unit) = text.split_at(unit_start);
    if !unit.is_ascii() {
        return None;
    }
    let value = number.parse::<f64>().ok()? * scale_of(unit.trim_start())? as f64;
    (value < u64::MAX as f64).then_some(value.round() as u64)
}

pub fn show_time(milliseconds: u64) -> String {
    show(milliseconds, &TIMES)
}

pub fn show_size(bytes: u64) -> String {
    show(bytes, &SIZES)
}

/// Writes a size that was measured, to about two digits.
pub fn rough_size(bytes: u64) -> String {
    match SIZES.iter().find(|(_, scale)| bytes >= *scale && *scale > 1) {
        Some((name, scale)) => format!("{:.1} {name}", bytes as f64 / *scale as f64),
        None => format!("{bytes} bytes"),
    }
}

/// Writes a value in the largest unit that is exact.
fn show(value: u64, units: &[(&str, u64)]) -> String {
    let (name, scale) = units.iter().find(|(_, scale)| value.is_multiple_of(*scale)).unwrap_or(&("", 1));
    format!("{}{name}", value / scale)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_are_read_and_shown() {
        for (text, value) in [("500ms", 500), ("1.5s", 1500), ("2m", 120_000), ("2 min", 120_000), ("3d", 259_200_000)]
        {
            assert_eq!(milliseconds(text), Ok(value), "{text}");
            assert_eq!(milliseconds(&show_time(value)), Ok(value));
        }
        for (text, value) in [("100", 100), ("64KiB", 65_536), ("1G", 1 << 30), ("2MB", 2_000_000), ("0.5m", 1 << 19)] {
            assert_eq!(bytes(text), Ok(value), "{text}");
            assert_eq!(bytes(&show_size(value)), Ok(value));
        }
        for text in ["", "off", "-1s", "1e3s", "5x", "1.2.3s", "5é", "99999999999999999999999d"] {
            assert!(milliseconds(text).is_err() && bytes(text).is_err(), "{text}");
        }
        assert!(milliseconds("30").is_err());
    }
}
