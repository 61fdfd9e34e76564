//! Compiles the system call lists into one seccomp program.

use std::collections::BTreeMap;

use libc::{BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JGT, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};
use touba_protocol::Instruction;

use crate::{RefusalCode, Result, syscalls};

/// A test of one argument, by its index. An `int` is compared as 32 bits, since the kernel ignores the rest.
#[derive(Clone, Copy)]
pub(crate) enum Test {
    Is(u8, u32),
    IsNot(u8, u32),
    /// The argument, under a mask, has this value.
    Masked(u8, u32, u32),
    IsNull(u8),
}

/// A call, with tests that must all hold. A call that is listed twice is allowed if either entry holds.
pub(crate) type Case = (i64, Vec<Test>);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Abilities {
    pub children: bool,
    pub unix_sockets: bool,
}

pub(crate) fn compile(abilities: Abilities, is_gated: bool) -> Result<Vec<Instruction>> {
    let unsupported = |error: seccompiler::BackendError| {
        let message = format!("cannot build a seccomp program for {}: {error}", std::env::consts::ARCH);
        RefusalCode::UnsupportedPlatform.because(message, "Touba runs on Linux, on x86-64 and aarch64.")
    };
    let errno = |number: i32| SeccompAction::Errno(number as u32);
    let mut program = BpfProgram::new();
    for (cases, otherwise) in [(syscalls::ioctls(), libc::ENOTTY), (syscalls::conditional(abilities), libc::EPERM)] {
        // A seccompiler program has one errno, and ends with the answer for calls that it does not list. Without
        // that last instruction it falls through to the next.
        program.extend(section(cases, SeccompAction::Allow, errno(otherwise)).map_err(unsupported)?);
        program.pop();
    }
    let mut program: Vec<_> = program.iter().map(|op| instruction(op.code.into(), op.jt, op.jf, op.k)).collect();
    program.push(instruction(BPF_RET, 0, 0, errno(libc::ENOSYS).into()));

    // The plain calls go right after its check of the architecture, which ends by loading the call's number.
    let after_check = 1 + program
        .iter()
        .position(|op| *op == instruction(BPF_LD | BPF_W | BPF_ABS, 0, 0, 0))
        .expect("it loads the number");
    let plain = [
        if is_gated { gate() } else { Vec::new() },
        ranges(syscalls::allowed(abilities), SeccompAction::Allow.into()),
        ranges(syscalls::forbidden(abilities), errno(libc::EPERM).into()),
    ];
    program.splice(after_check..after_check, plain.concat());
    Ok(program)
}

fn instruction(code: u32, jump_true: u8, jump_false: u8, operand: u32) -> Instruction {
    Instruction { code: code as u16, jump_true, jump_false, operand }
}

/// Sends each fork to the launcher's listener. Threads and namespaces are left to the rest of the program.
fn gate() -> Vec<Instruction> {
    /// The low half of the first argument.
    const FLAGS: u32 = 16;
    let clone = vec![
        instruction(BPF_JMP | BPF_JEQ, 0, 4, libc::SYS_clone as u32),
        instruction(BPF_LD | BPF_W | BPF_ABS, 0, 0, FLAGS),
        instruction(BPF_JMP | BPF_JSET, 1, 0, (syscalls::NAMESPACES | libc::CLONE_THREAD) as u32),
        instruction(BPF_RET, 0, 0, libc::SECCOMP_RET_USER_NOTIF),
        instruction(BPF_LD | BPF_W | BPF_ABS, 0, 0, 0),
    ];
    [clone, ranges(syscalls::FORKS.into(), libc::SECCOMP_RET_USER_NOTIF)].concat()
}

/// Answers runs of consecutive numbers at once. seccompiler spends five instructions on each call, and the kernel
/// took milliseconds to compile and examine a program of that length.
fn ranges(mut calls: Vec<i64>, action: u32) -> Vec<Instruction> {
    calls.sort_unstable();
    let runs = calls.chunk_by(|a, b| a + 1 == *b).flat_map(|run| {
        let (first, last) = (run[0] as u32, run[run.len() - 1] as u32);
        let answer = instruction(BPF_RET, 0, 0, action);
        [instruction(BPF_JMP | BPF_JGT, 2, 0, last), instruction(BPF_JMP | BPF_JGE, 0, 1, first), answer]
    });
    runs.collect()
}

fn section(
    cases: Vec<Case>,
    matched: SeccompAction,
    otherwise: SeccompAction,
) -> std::result::Result<BpfProgram, seccompiler::BackendError> {
    let mut rules: BTreeMap<i64, Vec<SeccompRule>> = BTreeMap::new();
    for (call, tests) in cases {
        let alternatives = rules.entry(call).or_default();
        if !tests.is_empty() {
            alternatives
                .push(SeccompRule::new(tests.into_iter().map(condition).collect::<std::result::Result<_, _>>()?)?);
        }
    }
    SeccompFilter::new(rules, otherwise, matched, std::env::consts::ARCH.try_into()?)?.try_into()
}

fn condition(test: Test) -> std::result::Result<SeccompCondition, seccompiler::BackendError> {
    use SeccompCmpArgLen::{Dword, Qword};
    match test {
        Test::Is(index, value) => SeccompCondition::new(index, Dword, SeccompCmpOp::Eq, value.into()),
        Test::IsNot(index, value) => SeccompCondition::new(index, Dword, SeccompCmpOp::Ne, value.into()),
        Test::Masked(index, mask, value) => {
            SeccompCondition::new(index, Dword, SeccompCmpOp::MaskedEq(mask.into()), value.into())
        }
        Test::IsNull(index) => SeccompCondition::new(index, Qword, SeccompCmpOp::Eq, 0),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// Runs the program as the kernel would, for a call whose arguments are all ones.
    fn answer(program: &[Instruction], architecture: u32, call: u32) -> u32 {
        let (mut next, mut value) = (0, 0);
        loop {
            let Instruction { code, jump_true, jump_false, operand } = program[next];
            let branch = |holds| usize::from(if holds { jump_true } else { jump_false });
            next += 1;
            match u32::from(code) {
                BPF_RET => return operand,
                code if code == BPF_LD | BPF_ABS => {
                    value = [call, architecture].get(operand as usize / 4).copied().unwrap_or(u32::MAX)
                }
                code if code == libc::BPF_ALU | libc::BPF_AND => value &= operand,
                BPF_JMP => next += operand as usize,
                code if code == BPF_JMP | BPF_JEQ => next += branch(value == operand),
                code if code == BPF_JMP | BPF_JGT => next += branch(value > operand),
                code if code == BPF_JMP | BPF_JGE => next += branch(value >= operand),
                code => panic!("instruction {code:#x}"),
            }
        }
    }

    #[test]
    fn every_number_gets_the_answer_of_its_list() {
        let abilities = Abilities { children: false, unix_sockets: false };
        let program = compile(abilities, false).unwrap();
        let (own, errno) = (program[1].operand, |number: i32| libc::SECCOMP_RET_ERRNO | number as u32);
        let tested = [syscalls::conditional(abilities), syscalls::ioctls()].concat();
        for call in (0..1024).chain(0x4000_0000..0x4000_0400) {
            let given = answer(&program, own, call as u32);
            match () {
                () if syscalls::allowed(abilities).contains(&call) => assert_eq!(given, libc::SECCOMP_RET_ALLOW),
                () if syscalls::forbidden(abilities).contains(&call) => assert_eq!(given, errno(libc::EPERM)),
                () if tested.iter().any(|(known, _)| *known == call) => assert_ne!(given, errno(libc::ENOSYS)),
                () => assert_eq!(given, errno(libc::ENOSYS), "call {call}"),
            }
            assert_eq!(answer(&program, own ^ 1, call as u32), libc::SECCOMP_RET_KILL_PROCESS);
        }
    }

    /// The first section that lists a call decides it, so a second listing would be dead and misleading.
    #[test]
    fn no_call_is_in_two_sections() {
        for (children, unix_sockets) in [(false, false), (false, true), (true, false), (true, true)] {
            let abilities = Abilities { children, unix_sockets };
            let tested = [syscalls::conditional(abilities), syscalls::ioctls()].concat();
            let mut seen: BTreeSet<i64> = tested.iter().map(|(call, _)| *call).collect();
            for call in [syscalls::allowed(abilities), syscalls::forbidden(abilities)].concat() {
                assert!(seen.insert(call), "call {call} is listed twice for {abilities:?}");
            }
            assert!(tested.iter().all(|(_, tests)| !tests.is_empty()));
        }
    }
}
