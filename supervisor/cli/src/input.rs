//! The flags that take JSON, such as `--input`. The argument is the JSON itself, `@FILE`, or `-` for stdin.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;

use serde_json::value::RawValue;
use touba_base::text;

use crate::print::UsageError;

/// The limit on such a flag where no policy sets one.
const MAX_JSON_BYTES: u64 = 16 << 20;
/// No policy allows a larger input.
const MAX_PAYLOAD_BYTES: u64 = 1 << 30;

/// Why a flag gave no JSON.
pub enum InputError {
    TooLarge,
    /// It cannot be read, or is not JSON. The message never quotes the input.
    Unusable(String),
}

/// `{}`, which is the input of a call that is given none.
pub fn empty_object() -> Box<RawValue> {
    RawValue::from_string("{}".into()).expect("it is JSON")
}

/// Reads a flag's JSON, of up to 16 MiB, if the flag was given.
pub fn json_flag(flag: &str, argument: Option<&OsStr>) -> Result<Option<Box<RawValue>>, UsageError> {
    let Some(argument) = argument else { return Ok(None) };
    match read(flag, argument, MAX_JSON_BYTES) {
        Ok(value) if value.get().len() as u64 <= MAX_JSON_BYTES => Ok(Some(value)),
        Ok(_) | Err(InputError::TooLarge) => Err(UsageError(format!("{flag} is larger than the limit of 16 MiB"))),
        Err(InputError::Unusable(message)) => Err(UsageError(message)),
    }
}

/// Reads a flag's JSON. It stops reading well past `limit`, and leaves the exact size for the caller to check.
pub fn read(flag: &str, argument: &OsStr, limit: u64) -> Result<Box<RawValue>, InputError> {
    // There is room for UTF-16, a byte-order mark and a last line break.
    let max_bytes = limit.min(MAX_PAYLOAD_BYTES) * 2 + 8;
    let (source, bytes) = match argument.as_bytes() {
        b"-" => ("stdin".into(), read_up_to(io::stdin(), max_bytes + 1)),
        [b'@', path @ ..] => {
            let bytes = File::open(OsStr::from_bytes(path)).and_then(|file| read_up_to(file, max_bytes + 1));
            (String::from_utf8_lossy(path), bytes)
        }
        json => (flag.into(), Ok(json.to_vec())),
    };
    let unreadable =
        |error| InputError::Unusable(format!("cannot read the input from {source}: {}", text::cause(&error)));
    let bytes = bytes.map_err(unreadable)?;
    if bytes.len() as u64 > max_bytes {
        return Err(InputError::TooLarge);
    }
    let json = text::decode(bytes).map_err(unreadable)?;
    serde_json::from_str(&json).map_err(|error| {
        let advice = format!(r#"In a shell, quote it: {flag} '{{"key": "value"}}'"#);
        InputError::Unusable(format!("{source} is not valid JSON: {error}. {advice}"))
    })
}

fn read_up_to(source: impl Read, count: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(count).read_to_end(&mut bytes)?;
    Ok(bytes)
}
