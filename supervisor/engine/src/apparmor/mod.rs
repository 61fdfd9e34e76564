//! The AppArmor profile that lets Touba make user namespaces where the host restricts them.

pub(crate) mod in_force;
mod profile;

pub use self::profile::profile;
pub(crate) use self::profile::remedy;
