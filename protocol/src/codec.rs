//! The encoding of plans and messages: a header that names the release, then bincode.

use bincode::config::{self, Config};
use bincode::{Decode, Encode};

/// The largest encoded plan. It has room for the 100,000 paths that a policy may name.
pub const MAX_BYTES: usize = 64 << 20;

/// This begins every encoding. The format's number rises with any change to an encoded type.
const HEADER: &[u8] = concat!("touba-wire-6 ", env!("CARGO_PKG_VERSION"), "\n").as_bytes();

/// Why bytes are not an encoded value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecodeError {
    /// The header names another format or release.
    Version,
    Malformed,
    TrailingBytes,
}

/// Without a limit, a forged length makes bincode allocate until the process aborts.
fn configuration() -> impl Config {
    config::standard().with_limit::<MAX_BYTES>()
}

/// Encodes a value, after the header.
pub fn encode(value: &impl Encode) -> Vec<u8> {
    let mut bytes = HEADER.to_vec();
    bincode::encode_into_std_write(value, &mut bytes, configuration()).expect("writing to memory cannot fail");
    bytes
}

/// Decodes a value that takes up exactly these bytes.
pub fn decode<T: Decode<()>>(bytes: &[u8]) -> Result<T, DecodeError> {
    let Some(body) = bytes.strip_prefix(HEADER) else {
        return Err(if HEADER.starts_with(bytes) { DecodeError::Malformed } else { DecodeError::Version });
    };
    let (value, used) = bincode::decode_from_slice(body, configuration()).map_err(|_| DecodeError::Malformed)?;
    if used == body.len() { Ok(value) } else { Err(DecodeError::TrailingBytes) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Plan;

    #[test]
    fn only_the_whole_encoding_decodes() {
        let plan = Plan { arguments: vec![c"true".into()], timeout_ms: 70_000, ..Plan::default() };
        let bytes = encode(&plan);
        assert_eq!(decode(&bytes), Ok(plan));
        for length in 0..bytes.len() {
            assert_eq!(decode::<Plan>(&bytes[..length]), Err(DecodeError::Malformed), "{length} bytes");
        }
        assert_eq!(decode::<Plan>(&[&bytes[..], &[0]].concat()), Err(DecodeError::TrailingBytes));
    }

    #[test]
    fn a_forged_length_is_an_error_and_not_an_allocation() {
        let bytes = [HEADER, &[253], &[0x7f; 8]].concat();
        assert_eq!(decode::<Vec<u8>>(&bytes), Err(DecodeError::Malformed));
    }
}
