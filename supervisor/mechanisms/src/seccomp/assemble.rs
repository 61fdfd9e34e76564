//! Turns the lists of system calls into one classic BPF program.
//!
//! The program is a row of sections. Each begins with the call's number in the accumulator. It either answers, or goes
//! on to the next with that number still there. A jump counts the instructions that it skips.

use std::collections::BTreeMap;

use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JGE, BPF_JGT, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W, SECCOMP_RET_ALLOW,
    SECCOMP_RET_ERRNO, SECCOMP_RET_KILL_PROCESS, SECCOMP_RET_USER_NOTIF,
};
use touba_protocol::Instruction;

use super::rule::{Case, Choice, Test};
use super::shorten::shorten;
use super::without_namespaces::{self, Verdict};
use super::{Abilities, Referrals, syscalls};

/// The kernel's `AUDIT_ARCH_*`. Another architecture's calls have other numbers, so they must not meet these lists.
#[cfg(target_arch = "x86_64")]
pub(super) const ARCHITECTURE: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
pub(super) const ARCHITECTURE: u32 = 0xc000_00b7;

/// Offsets in the kernel's `seccomp_data`.
const NUMBER_OFFSET: u32 = 0;
const ARCHITECTURE_OFFSET: u32 = 4;
const ARGUMENTS_OFFSET: u32 = 16;

pub(crate) fn program(abilities: Abilities, referrals: &Referrals) -> Vec<Instruction> {
    let is_observed = referrals.observed.is_some();
    let denial = |errno: i32| if is_observed { SECCOMP_RET_USER_NOTIF } else { SECCOMP_RET_ERRNO | errno as u32 };

    let mut program = vec![
        load(ARCHITECTURE_OFFSET),
        jump(BPF_JEQ, ARCHITECTURE, 1, 0),
        answer(SECCOMP_RET_KILL_PROCESS),
        load(NUMBER_OFFSET),
    ];
    if let Some(calls) = &referrals.observed {
        program.extend(ranges(calls.clone(), SECCOMP_RET_USER_NOTIF));
    }
    if referrals.forks {
        program.extend(refer_forks());
    }
    program.extend(exceptions(without_namespaces::exceptions(abilities), denial));
    program.extend(ranges(syscalls::brokered(abilities), SECCOMP_RET_USER_NOTIF));
    program.extend(ranges(syscalls::allowed(abilities), SECCOMP_RET_ALLOW));
    program.extend(ranges(syscalls::forbidden(abilities), denial(libc::EPERM)));
    for choice in [syscalls::ioctls(abilities), syscalls::process_options(abilities)] {
        program.extend(choose(&choice, denial(choice.otherwise)));
    }
    // An errno of 0 reports success without making the call.
    let cases = [
        (syscalls::ignored(), SECCOMP_RET_ERRNO),
        (syscalls::conditional(abilities), SECCOMP_RET_ALLOW),
        (syscalls::brokered_cases(abilities), SECCOMP_RET_USER_NOTIF),
    ];
    program.extend(conditions(cases, denial(libc::EPERM)));
    // This also answers the x32 calls, whose numbers are on no list.
    program.push(answer(denial(libc::ENOSYS)));
    shorten(&program)
}

/// Gives one action for all these calls, with one test for a single number and two for a run of them.
fn ranges(mut calls: Vec<i64>, action: u32) -> Vec<Instruction> {
    calls.sort_unstable();
    let mut section = Vec::new();
    for run in calls.chunk_by(|a, b| a + 1 == *b) {
        let (first, last) = (run[0] as u32, run[run.len() - 1] as u32);
        if first == last {
            section.extend([jump(BPF_JEQ, first, 0, 1), answer(action)]);
        } else {
            section.extend([jump(BPF_JGT, last, 2, 0), jump(BPF_JGE, first, 0, 1), answer(action)]);
        }
    }
    section
}

/// Refers each fork to the listener. Threads and namespaces are left to the rest of the program.
fn refer_forks() -> Vec<Instruction> {
    let clone = vec![
        load(low_half(0)),
        jump(BPF_JSET, (syscalls::NAMESPACES | libc::CLONE_THREAD) as u32, 1, 0),
        answer(SECCOMP_RET_USER_NOTIF),
        load(NUMBER_OFFSET),
    ];
    [only_for(libc::SYS_clone, clone), ranges(syscalls::FORKS.into(), SECCOMP_RET_USER_NOTIF)].concat()
}

fn choose(choice: &Choice, denial: u32) -> Vec<Instruction> {
    let mut block = vec![load(low_half(choice.argument))];
    for (index, value) in choice.values.iter().enumerate() {
        // A match skips the later values and the denial.
        block.push(jump(BPF_JEQ, *value, choice.values.len() - index, 0));
    }
    block.extend([answer(denial), answer(SECCOMP_RET_ALLOW)]);
    only_for(choice.call, block)
}

/// Tries a call's cases in turn, and denies it if none holds.
fn conditions(by_action: [(Vec<Case>, u32); 3], denial: u32) -> Vec<Instruction> {
    let mut blocks = BTreeMap::<i64, Vec<Instruction>>::new();
    for (cases, action) in by_action {
        for (call, tests) in cases {
            blocks.entry(call).or_default().extend(answer_if_all(&tests, action));
        }
    }
    let mut section = Vec::new();
    for (call, mut block) in blocks {
        block.push(answer(denial));
        section.extend(only_for(call, block));
    }
    section
}

/// Answers a call by the first of its cases that holds. If none does, the call goes on to the later sections.
fn exceptions(cases: Vec<(Case, Verdict)>, denial: impl Fn(i32) -> u32) -> Vec<Instruction> {
    let mut blocks = BTreeMap::<i64, Vec<Instruction>>::new();
    for ((call, tests), verdict) in cases {
        let action = match verdict {
            Verdict::Refer => SECCOMP_RET_USER_NOTIF,
            Verdict::Fail(errno) => denial(errno),
            Verdict::Ignore => SECCOMP_RET_ERRNO,
        };
        blocks.entry(call).or_default().extend(answer_if_all(&tests, action));
    }
    blocks.into_iter().flat_map(|(call, block)| only_for(call, [block, vec![load(NUMBER_OFFSET)]].concat())).collect()
}

/// Gives the action if every test holds, and otherwise goes on after these instructions.
fn answer_if_all(tests: &[Test], action: u32) -> Vec<Instruction> {
    // This is built from the end, so that each test knows how much to skip when it fails.
    let mut block = vec![answer(action)];
    for test in tests.iter().rev() {
        let rest = block.len();
        let check = match *test {
            Test::Is(index, value) => vec![load(low_half(index)), jump(BPF_JEQ, value, 0, rest)],
            Test::IsNot(index, value) => vec![load(low_half(index)), jump(BPF_JEQ, value, rest, 0)],
            Test::Masked(index, mask, value) => {
                vec![load(low_half(index)), statement(BPF_ALU | BPF_AND, mask), jump(BPF_JEQ, value, 0, rest)]
            }
            Test::IsNull(index) => vec![
                load(high_half(index)),
                jump(BPF_JEQ, 0, 0, rest + 2),
                load(low_half(index)),
                jump(BPF_JEQ, 0, 0, rest),
            ],
            Test::IsBelow(index, bound) => vec![
                load(high_half(index)),
                jump(BPF_JEQ, 0, 0, rest + 2),
                load(low_half(index)),
                jump(BPF_JGE, bound, rest, 0),
            ],
            Test::IsNotNull(index) => {
                vec![load(high_half(index)), jump(BPF_JEQ, 0, 0, 2), load(low_half(index)), jump(BPF_JEQ, 0, rest, 0)]
            }
        };
        block = [check, block].concat();
    }
    block
}

/// Has every other call skip a block.
fn only_for(call: i64, mut block: Vec<Instruction>) -> Vec<Instruction> {
    block.insert(0, jump(BPF_JEQ, call as u32, 0, block.len()));
    block
}

/// The offset of an argument's low 32 bits, which come first on both architectures.
fn low_half(index: u8) -> u32 {
    ARGUMENTS_OFFSET + 8 * u32::from(index)
}

fn high_half(index: u8) -> u32 {
    low_half(index) + 4
}

fn load(offset: u32) -> Instruction {
    statement(BPF_LD | BPF_W | BPF_ABS, offset)
}

fn answer(action: u32) -> Instruction {
    statement(BPF_RET, action)
}

fn statement(code: u32, operand: u32) -> Instruction {
    Instruction { code: code as u16, jump_true: 0, jump_false: 0, operand }
}

fn jump(comparison: u32, operand: u32, skip_if_true: usize, skip_if_false: usize) -> Instruction {
    let distance = |skipped| u8::try_from(skipped).expect("a test assembles every program");
    let (jump_true, jump_false) = (distance(skip_if_true), distance(skip_if_false));
    Instruction { code: (BPF_JMP | comparison) as u16, jump_true, jump_false, operand }
}
