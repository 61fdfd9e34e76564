//! Compiles the system call lists into one seccomp program.

use std::collections::BTreeMap;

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

pub(crate) fn compile(abilities: Abilities) -> Result<Vec<Instruction>> {
    let unsupported = |error: seccompiler::BackendError| {
        let message = format!("cannot build a seccomp program for {}: {error}", std::env::consts::ARCH);
        RefusalCode::UnsupportedPlatform.because(message, "Touba runs on Linux, on x86-64 and aarch64.")
    };
    let errno = |number: i32| SeccompAction::Errno(number as u32);
    let plain = |calls: &[i64]| calls.iter().map(|call| (*call, Vec::new())).collect::<Vec<Case>>();
    // What is listed and matches, and what is listed and does not. Calls with arguments to test come first:
    // the kernel remembers the answer for the others, and never runs the program for them.
    let sections = [
        (syscalls::conditional(abilities), SeccompAction::Allow, errno(libc::EPERM)),
        (syscalls::ioctls(), SeccompAction::Allow, errno(libc::ENOTTY)),
        (plain(&syscalls::allowed(abilities)), SeccompAction::Allow, errno(libc::EPERM)),
        (plain(&syscalls::forbidden(abilities)), errno(libc::EPERM), errno(libc::ENOSYS)),
    ];

    // A seccompiler program has one errno, and ends with the answer for calls that it does not list. Without
    // that last instruction it falls through to the next, so the final section answers ENOSYS for all the rest.
    let mut program = BpfProgram::new();
    for (cases, matched, otherwise) in sections {
        program.pop();
        program.extend(section(cases, matched, otherwise).map_err(unsupported)?);
    }
    let instructions =
        program.iter().map(|op| Instruction { code: op.code, jump_true: op.jt, jump_false: op.jf, operand: op.k });
    Ok(instructions.collect())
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
