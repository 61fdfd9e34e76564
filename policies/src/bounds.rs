//! A policy's limits, with the defaults filled in.

use std::time::Duration;

use crate::Policy;

/// The limits that a call runs under. Each field stands for the policy's key of that name.
#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    pub timeout: Duration,
    pub payload_bytes: u64,
    pub output_bytes: u64,
    pub temp_bytes: u64,
    pub memory_bytes: u64,
    pub tasks: u64,
    /// Without a limit of its own, CPU time is bounded by the timeout alone.
    pub cpu_ms: Option<u64>,
    pub file_bytes: u64,
}

impl Bounds {
    pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

    pub fn of(policy: &Policy) -> Self {
        let limits = &policy.sandbox.limits;
        Self {
            timeout: policy.timeout_ms.map_or(Self::DEFAULT_TIMEOUT, Duration::from_millis),
            payload_bytes: policy.max_payload_bytes.unwrap_or(1 << 20),
            output_bytes: limits.max_output_bytes.unwrap_or(64 << 10),
            temp_bytes: limits.max_temp_bytes.unwrap_or(512 << 20),
            memory_bytes: limits.max_memory_bytes.unwrap_or(2 << 30),
            tasks: limits.max_tasks.unwrap_or(512),
            cpu_ms: limits.max_cpu_ms,
            file_bytes: limits.max_file_bytes.unwrap_or(4 << 30),
        }
    }
}
