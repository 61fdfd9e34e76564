//! The flags that take JSON, such as `--input`.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;

use serde_json::value::RawValue;
use touba_base::text;

pub enum Error {
    TooLarge,
    /// The message never quotes the input.
    Unusable(String),
}

pub fn read(flag: &str, argument: Option<&OsStr>, limit: u64) -> Result<Box<RawValue>, Error> {
    // Room for UTF-16, a byte-order mark and a last line break. The engine checks the exact size.
    let most = limit.min(1 << 30) * 2 + 8;
    let bounded = |source: &mut dyn Read| {
        let mut bytes = Vec::new();
        source.take(most + 1).read_to_end(&mut bytes).map(|_| bytes)
    };
    let (name, bytes) = match argument.map_or(&b"{}"[..], OsStr::as_bytes) {
        b"-" => ("stdin".into(), bounded(&mut io::stdin())),
        [b'@', path @ ..] => {
            (String::from_utf8_lossy(path), File::open(OsStr::from_bytes(path)).and_then(|mut file| bounded(&mut file)))
        }
        json => (flag.into(), Ok(json.to_vec())),
    };
    if bytes.as_ref().is_ok_and(|bytes| bytes.len() as u64 > most) {
        return Err(Error::TooLarge);
    }
    let unreadable = |error| Error::Unusable(format!("cannot read the input from {name}: {}", text::cause(&error)));
    let json = bytes.and_then(text::decode).map_err(unreadable)?;
    serde_json::from_str(&json).map_err(|error| {
        Error::Unusable(format!(
            r#"{name} is not valid JSON: {error}. In a shell, quote it: {flag} '{{"key": "value"}}'"#
        ))
    })
}
