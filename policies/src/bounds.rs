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

    const DEFAULT: Self = Self {
        timeout: Self::DEFAULT_TIMEOUT,
        payload_bytes: 1 << 20,
        output_bytes: 64 << 10,
        temp_bytes: 512 << 20,
        memory_bytes: 2 << 30,
        tasks: 512,
        cpu_ms: None,
        file_bytes: 4 << 30,
    };

    /// The defaults under `sandbox.dev` suit an afternoon's work with Gradle or a browser.
    const DEV: Self = Self {
        timeout: Duration::from_secs(8 * 60 * 60),
        temp_bytes: 4 << 30,
        memory_bytes: 8 << 30,
        tasks: 4096,
        file_bytes: 16 << 30,
        ..Self::DEFAULT
    };

    /// The defaults of a lasting sandbox leave room to install packages. Its timeout is its lifetime.
    const LASTING: Self = Self {
        timeout: Self::DEV.timeout,
        output_bytes: 1 << 20,
        temp_bytes: 2 << 30,
        memory_bytes: 4 << 30,
        ..Self::DEFAULT
    };

    pub fn of(policy: &Policy) -> Self {
        Self::with_defaults(policy, if policy.sandbox.dev { Self::DEV } else { Self::DEFAULT })
    }

    /// Gives the limits of a lasting sandbox, which hold for all of its requests together.
    pub fn of_lasting(policy: &Policy) -> Self {
        let under_dev = Self { output_bytes: Self::LASTING.output_bytes, ..Self::DEV };
        Self::with_defaults(policy, if policy.sandbox.dev { under_dev } else { Self::LASTING })
    }

    fn with_defaults(policy: &Policy, default: Self) -> Self {
        let limits = &policy.sandbox.limits;
        Self {
            timeout: policy.timeout_ms.map_or(default.timeout, Duration::from_millis),
            payload_bytes: policy.max_payload_bytes.unwrap_or(default.payload_bytes),
            output_bytes: limits.max_output_bytes.unwrap_or(default.output_bytes),
            temp_bytes: limits.max_temp_bytes.unwrap_or(default.temp_bytes),
            memory_bytes: limits.max_memory_bytes.unwrap_or(default.memory_bytes),
            tasks: limits.max_tasks.unwrap_or(default.tasks),
            cpu_ms: limits.max_cpu_ms,
            file_bytes: limits.max_file_bytes.unwrap_or(default.file_bytes),
        }
    }
}
