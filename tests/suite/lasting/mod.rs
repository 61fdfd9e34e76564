//! Lasting sandboxes, on the wire. `sdks` has most of what they can do, and `promises::lasting` what they cannot.

mod hostile;
mod policies;
