//! Runs a seccomp program as the kernel would.

use libc::{BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JGE, BPF_JGT, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET};
use touba_protocol::Instruction;

/// Gives the errno with which a program fails a call. It gives `None` only if the program allows the call.
pub fn errno_of(program: &[Instruction], architecture: u32, call: u32, arguments: [u64; 6]) -> Option<i32> {
    match evaluate(program, architecture, call, arguments) {
        Some(libc::SECCOMP_RET_ALLOW) => None,
        Some(action) if action & libc::SECCOMP_RET_DATA != 0 => Some((action & libc::SECCOMP_RET_DATA) as i32),
        _ => Some(libc::EPERM),
    }
}

/// Whether a program refers a call to its listener.
pub fn is_referred(program: &[Instruction], architecture: u32, call: u32, arguments: [u64; 6]) -> bool {
    evaluate(program, architecture, call, arguments) == Some(libc::SECCOMP_RET_USER_NOTIF)
}

/// Gives the program's action, or `None` at an instruction that no program of Touba's has.
pub(super) fn evaluate(program: &[Instruction], architecture: u32, call: u32, arguments: [u64; 6]) -> Option<u32> {
    // The kernel's `seccomp_data`, with an instruction pointer of 0.
    let mut words = vec![call, architecture, 0, 0];
    for argument in arguments {
        words.extend([argument as u32, (argument >> 32) as u32]);
    }
    let (mut next, mut accumulator) = (0, 0);
    loop {
        let Instruction { code, jump_true, jump_false, operand } = *program.get(next)?;
        let skipped = |holds| usize::from(if holds { jump_true } else { jump_false });
        next += 1;
        match u32::from(code) {
            BPF_RET => return Some(operand),
            code if code == BPF_LD | BPF_ABS => accumulator = *words.get(operand as usize / 4)?,
            code if code == BPF_ALU | BPF_AND => accumulator &= operand,
            code if code == BPF_JMP | BPF_JEQ => next += skipped(accumulator == operand),
            code if code == BPF_JMP | BPF_JGT => next += skipped(accumulator > operand),
            code if code == BPF_JMP | BPF_JGE => next += skipped(accumulator >= operand),
            code if code == BPF_JMP | BPF_JSET => next += skipped(accumulator & operand != 0),
            _ => return None,
        }
    }
}
