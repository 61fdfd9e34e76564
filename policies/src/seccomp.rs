//! Compiles the system call lists into one seccomp program.

use std::collections::BTreeMap;

use libc::{BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JGT, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};
use touba_base::RefusalCode;
use touba_protocol::Instruction;

use crate::{Result, syscalls};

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

/// A call that is allowed if one argument, an `int`, is among some values, and otherwise fails with an errno.
pub(crate) struct Choice {
    pub call: i64,
    pub argument: u32,
    pub values: Vec<u32>,
    pub otherwise: i32,
}

/// Where the low half of the first argument lies in what the program reads.
const ARGUMENTS: u32 = 16;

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
    let mut program =
        section(syscalls::conditional(abilities), SeccompAction::Allow, errno(libc::EPERM)).map_err(unsupported)?;
    // A seccompiler program has one errno, and ends with the answer for calls that it does not list.
    program.pop();
    let mut program: Vec<_> = program.iter().map(|op| instruction(op.code.into(), op.jt, op.jf, op.k)).collect();
    program.push(instruction(BPF_RET, 0, 0, errno(libc::ENOSYS).into()));

    // The other calls go right after its check of the architecture, which ends by loading the call's number.
    let after_check = after_check(&program);
    let plain = [
        if is_gated { gate() } else { Vec::new() },
        ranges(syscalls::allowed(abilities), SeccompAction::Allow.into()),
        ranges(syscalls::forbidden(abilities), errno(libc::EPERM).into()),
        choose(&syscalls::ioctls()),
        choose(&syscalls::process_options()),
    ];
    program.splice(after_check..after_check, plain.concat());
    Ok(program)
}

fn after_check(program: &[Instruction]) -> usize {
    1 + program
        .iter()
        .position(|op| *op == instruction(BPF_LD | BPF_W | BPF_ABS, 0, 0, 0))
        .expect("it loads the number")
}

/// Sends to a listener whatever the program would fail, and these calls too. [`errno_of`] has the answers.
pub fn observing(mut program: Vec<Instruction>, calls: Vec<i64>) -> Vec<Instruction> {
    let fails = |op: &Instruction| {
        u32::from(op.code) == BPF_RET && op.operand & libc::SECCOMP_RET_ACTION_FULL == libc::SECCOMP_RET_ERRNO
    };
    program.iter_mut().filter(|op| fails(op)).for_each(|op| op.operand = libc::SECCOMP_RET_USER_NOTIF);
    let start = after_check(&program);
    program.splice(start..start, ranges(calls, libc::SECCOMP_RET_USER_NOTIF));
    program
}

/// `None` only if the program allows the call.
pub fn errno_of(program: &[Instruction], architecture: u32, call: u32, arguments: [u64; 6]) -> Option<i32> {
    match evaluate(program, architecture, call, arguments) {
        Some(libc::SECCOMP_RET_ALLOW) => None,
        answer => Some(answer.map_or(0, |answer| answer & libc::SECCOMP_RET_DATA) as i32)
            .map(|errno| if errno == 0 { libc::EPERM } else { errno }),
    }
}

/// Runs a program as the kernel would. `None` for an instruction that no program of Touba's has.
fn evaluate(program: &[Instruction], architecture: u32, call: u32, arguments: [u64; 6]) -> Option<u32> {
    let halves = arguments.iter().flat_map(|argument| [*argument as u32, (argument >> 32) as u32]);
    let words: Vec<_> = [call, architecture, 0, 0].into_iter().chain(halves).collect();
    let (mut next, mut value) = (0, 0);
    loop {
        let Instruction { code, jump_true, jump_false, operand } = *program.get(next)?;
        let branch = |holds| usize::from(if holds { jump_true } else { jump_false });
        next += 1;
        match u32::from(code) {
            BPF_RET => return Some(operand),
            code if code == BPF_LD | BPF_ABS => value = *words.get(operand as usize / 4)?,
            code if code == libc::BPF_ALU | libc::BPF_AND => value &= operand,
            BPF_JMP => next += operand as usize,
            code if code == BPF_JMP | BPF_JEQ => next += branch(value == operand),
            code if code == BPF_JMP | BPF_JGT => next += branch(value > operand),
            code if code == BPF_JMP | BPF_JGE => next += branch(value >= operand),
            _ => return None,
        }
    }
}

fn instruction(code: u32, jump_true: u8, jump_false: u8, operand: u32) -> Instruction {
    Instruction { code: code as u16, jump_true, jump_false, operand }
}

/// Sends each fork to the launcher's listener. Threads and namespaces are left to the rest of the program.
fn gate() -> Vec<Instruction> {
    let clone = vec![
        instruction(BPF_JMP | BPF_JEQ, 0, 4, libc::SYS_clone as u32),
        instruction(BPF_LD | BPF_W | BPF_ABS, 0, 0, ARGUMENTS),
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

/// One instruction for each value, for the same reason.
fn choose(choice: &Choice) -> Vec<Instruction> {
    let count = u8::try_from(choice.values.len() + 3).expect("a jump can pass the list") - 3;
    let head = [
        instruction(BPF_JMP | BPF_JEQ, 0, count + 3, choice.call as u32),
        instruction(BPF_LD | BPF_W | BPF_ABS, 0, 0, ARGUMENTS + 8 * choice.argument),
    ];
    let tests = (1..=count)
        .rev()
        .zip(&choice.values)
        .map(|(to_allow, value)| instruction(BPF_JMP | BPF_JEQ, to_allow, 0, *value));
    let answers = [libc::SECCOMP_RET_ERRNO | choice.otherwise as u32, libc::SECCOMP_RET_ALLOW];
    head.into_iter().chain(tests).chain(answers.map(|answer| instruction(BPF_RET, 0, 0, answer))).collect()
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

    /// For a call whose arguments are all the same.
    fn answer(program: &[Instruction], architecture: u32, call: u32, argument: u32) -> u32 {
        evaluate(program, architecture, call, [u64::from(argument) * 0x1_0000_0001; 6]).unwrap()
    }

    fn tested(abilities: Abilities) -> BTreeSet<i64> {
        let chosen = [syscalls::ioctls().call, syscalls::process_options().call];
        syscalls::conditional(abilities).iter().map(|(call, _)| *call).chain(chosen).collect()
    }

    #[test]
    fn a_choice_allows_its_values_and_not_their_neighbours() {
        let program = compile(Abilities { children: false, unix_sockets: false }, false).unwrap();
        for choice in [syscalls::ioctls(), syscalls::process_options()] {
            for value in choice.values.iter().flat_map(|value| [value - 1, *value, value + 1]) {
                let denied = libc::SECCOMP_RET_ERRNO | choice.otherwise as u32;
                let expected = if choice.values.contains(&value) { libc::SECCOMP_RET_ALLOW } else { denied };
                assert_eq!(answer(&program, program[1].operand, choice.call as u32, value), expected);
            }
        }
    }

    #[test]
    fn every_number_gets_the_answer_of_its_list() {
        let abilities = Abilities { children: false, unix_sockets: false };
        let program = compile(abilities, false).unwrap();
        let (own, errno) = (program[1].operand, |number: i32| libc::SECCOMP_RET_ERRNO | number as u32);
        let tested = tested(abilities);
        for call in (0..1024).chain(0x4000_0000..0x4000_0400) {
            let given = answer(&program, own, call as u32, u32::MAX);
            match () {
                () if syscalls::allowed(abilities).contains(&call) => assert_eq!(given, libc::SECCOMP_RET_ALLOW),
                () if syscalls::forbidden(abilities).contains(&call) => assert_eq!(given, errno(libc::EPERM)),
                () if tested.contains(&call) => assert_ne!(given, errno(libc::ENOSYS)),
                () => assert_eq!(given, errno(libc::ENOSYS), "call {call}"),
            }
            assert_eq!(answer(&program, own ^ 1, call as u32, 0), libc::SECCOMP_RET_KILL_PROCESS);
        }
    }

    /// The first section that lists a call decides it, so a second listing would be dead and misleading.
    #[test]
    fn no_call_is_in_two_sections() {
        for (children, unix_sockets) in [(false, false), (false, true), (true, false), (true, true)] {
            let abilities = Abilities { children, unix_sockets };
            let mut seen = tested(abilities);
            for call in [syscalls::allowed(abilities), syscalls::forbidden(abilities)].concat() {
                assert!(seen.insert(call), "call {call} is listed twice for {abilities:?}");
            }
            assert!(syscalls::conditional(abilities).iter().all(|(_, tests)| !tests.is_empty()));
        }
    }
}
