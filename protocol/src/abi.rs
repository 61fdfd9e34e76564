//! Which version of Landlock is used. Both programs must come to the same answer.

use crate::sys::kernel_landlock_abi;

/// The oldest Landlock ABI that can keep the promises: below it, any readable file can be truncated.
pub const MIN_LANDLOCK_ABI: u32 = 3;

/// The environment variable that sets a ceiling on the Landlock ABI that Touba uses.
pub const MAX_ABI_VARIABLE: &str = "TOUBA_MAX_LANDLOCK_ABI";

/// Gives the kernel's Landlock ABI under the ceiling of [`MAX_ABI_VARIABLE`], or `None` if that is not a number.
pub fn usable_landlock_abi() -> Option<u32> {
    let ceiling = match std::env::var_os(MAX_ABI_VARIABLE) {
        Some(value) if !value.is_empty() => value.to_str()?.parse().ok()?,
        _ => u32::MAX,
    };
    Some(kernel_landlock_abi().min(ceiling))
}
