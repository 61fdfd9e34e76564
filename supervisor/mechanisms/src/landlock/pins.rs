//! Checks locked code. Without mounts a handler reads the files themselves, and not verified copies.

use std::io::Read;

use sha2::{Digest, Sha256};
use touba_base::Result;
use touba_base::files::open_regular;
use touba_resolve::View;

use crate::bubblewrap::{changed, unusable};

/// Reads each locked file, and refuses one that is not what its pin says.
pub fn verify_pins(view: &View) -> Result<()> {
    let mut buffer = vec![0; 128 << 10];
    for (path, link_target) in view.locked() {
        let is_as_locked = if let Some(target) = link_target {
            path.read_link().is_ok_and(|now| now == target)
        } else {
            let (mut file, mut hash) = (open_regular(path).map_err(|error| unusable(path, &error))?, Sha256::new());
            while let length @ 1.. = file.read(&mut buffer).map_err(|error| unusable(path, &error))? {
                hash.update(&buffer[..length]);
            }
            view.pins.get(path).is_some_and(|pin| *pin == hash.finalize()[..])
        };
        if !is_as_locked {
            return Err(changed(path));
        }
    }
    Ok(())
}
