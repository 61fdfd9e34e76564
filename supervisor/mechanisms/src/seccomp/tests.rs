//! Compares each assembled program with a plain reading of the lists.

use std::collections::BTreeSet;

use libc::{SECCOMP_RET_ALLOW, SECCOMP_RET_ERRNO, SECCOMP_RET_KILL_PROCESS, SECCOMP_RET_USER_NOTIF};

use super::assemble::ARCHITECTURE;
use super::evaluate::evaluate;
use super::rule::Test;
use super::without_namespaces::Verdict;
use super::*;

/// Between them, these have each value of each ability.
fn all_abilities() -> [Abilities; 5] {
    let with = |is_able, unix_sockets| Abilities {
        children: is_able,
        may_be_forked: is_able,
        reaches_its_template: is_able,
        reads_interfaces: is_able,
        develops: is_able,
        unix_sockets,
        without_namespaces: None,
        is_redirected: is_able,
        is_given_sockets: unix_sockets == UnixSockets::Brokered,
        brokers_setgid: is_able,
        brokers_renames: is_able,
    };
    [
        with(false, UnixSockets::PairsOnly),
        Abilities { children: false, ..with(true, UnixSockets::GuardedByLandlock) },
        with(true, UnixSockets::Brokered),
        without_namespaces(true),
        without_namespaces(false),
    ]
}

/// As `landlock::compile` makes them: the most able without the network and below ABI 6, or the least with both.
fn without_namespaces(is_able: bool) -> Abilities {
    Abilities {
        children: is_able,
        may_be_forked: false,
        reaches_its_template: false,
        reads_interfaces: true,
        develops: is_able,
        unix_sockets: UnixSockets::PairsOnly,
        without_namespaces: Some(WithoutNamespaces { brokers_signals: is_able, makes_sockets: is_able }),
        is_redirected: false,
        is_given_sockets: false,
        brokers_setgid: false,
        brokers_renames: false,
    }
}

fn holds(test: Test, arguments: [u64; 6]) -> bool {
    let int = |index: u8| arguments[usize::from(index)] as u32;
    match test {
        Test::Is(index, value) => int(index) == value,
        Test::IsNot(index, value) => int(index) != value,
        Test::Masked(index, mask, value) => int(index) & mask == value,
        Test::IsNull(index) => arguments[usize::from(index)] == 0,
        Test::IsNotNull(index) => arguments[usize::from(index)] != 0,
        Test::IsBelow(index, bound) => arguments[usize::from(index)] < bound.into(),
    }
}

/// The action that the lists call for.
fn listed_action(abilities: Abilities, call: i64, arguments: [u64; 6]) -> u32 {
    let allow_or =
        |is_allowed, errno: i32| if is_allowed { SECCOMP_RET_ALLOW } else { SECCOMP_RET_ERRNO | errno as u32 };
    for ((listed, tests), verdict) in without_namespaces::exceptions(abilities) {
        if listed == call && tests.iter().all(|test| holds(*test, arguments)) {
            return match verdict {
                Verdict::Refer => SECCOMP_RET_USER_NOTIF,
                Verdict::Fail(errno) => allow_or(false, errno),
                Verdict::Ignore => SECCOMP_RET_ERRNO,
            };
        }
    }
    for choice in [syscalls::ioctls(abilities), syscalls::process_options(abilities)] {
        if choice.call == call {
            let value = arguments[usize::from(choice.argument)] as u32;
            return allow_or(choice.values.contains(&value), choice.otherwise);
        }
    }
    if syscalls::brokered(abilities).contains(&call) {
        return SECCOMP_RET_USER_NOTIF;
    }
    let answered =
        [(syscalls::ignored(), SECCOMP_RET_ERRNO), (syscalls::brokered_cases(abilities), SECCOMP_RET_USER_NOTIF)];
    for (cases, action) in answered {
        if cases.iter().any(|(listed, tests)| *listed == call && tests.iter().all(|test| holds(*test, arguments))) {
            return action;
        }
    }
    let mut cases = syscalls::conditional(abilities);
    cases.retain(|(listed, _)| *listed == call);
    if !cases.is_empty() || syscalls::forbidden(abilities).contains(&call) {
        let is_allowed = cases.iter().any(|(_, tests)| tests.iter().all(|test| holds(*test, arguments)));
        return allow_or(is_allowed, libc::EPERM);
    }
    allow_or(syscalls::allowed(abilities).contains(&call), libc::ENOSYS)
}

/// Every number with two sets of arguments, and each case as it just holds and with one bit of one argument changed.
fn samples(abilities: Abilities) -> Vec<(i64, [u64; 6])> {
    let mut samples = Vec::new();
    for call in (0..1024).chain(0x4000_0000..0x4000_0400) {
        samples.extend([(call, [0; 6]), (call, [u64::MAX; 6])]);
    }
    let mut cases =
        [syscalls::conditional(abilities), syscalls::ignored(), syscalls::brokered_cases(abilities)].concat();
    for choice in [syscalls::ioctls(abilities), syscalls::process_options(abilities)] {
        cases.extend(choice.values.iter().map(|value| (choice.call, vec![Test::Is(choice.argument, *value)])));
    }
    cases.extend(without_namespaces::exceptions(abilities).into_iter().map(|(case, _)| case));
    for (call, tests) in cases {
        // What no test sets is all ones, so that another case of the same call does not hold by chance.
        let mut arguments = [u64::MAX; 6];
        let mut tested = Vec::new();
        for test in tests {
            let (index, value) = match test {
                Test::Is(index, value) | Test::IsNot(index, value) | Test::Masked(index, _, value) => (index, value),
                Test::IsNull(index) | Test::IsNotNull(index) => (index, 0),
                Test::IsBelow(index, bound) => (index, bound - 1),
            };
            arguments[usize::from(index)] = value.into();
            tested.push(usize::from(index));
        }
        samples.push((call, arguments));
        for index in tested {
            for bit in 0..=32 {
                let mut changed = arguments;
                changed[index] ^= 1 << bit;
                samples.push((call, changed));
            }
        }
    }
    samples
}

#[test]
fn every_program_answers_as_the_lists_say() {
    for abilities in all_abilities() {
        let plain = program(abilities, &Referrals::default());
        let gated = program(abilities, &Referrals { forks: true, observed: None });
        let observed = program(abilities, &Referrals { forks: false, observed: Some(vec![libc::SYS_statx]) });
        for (call, arguments) in samples(abilities) {
            let listed = listed_action(abilities, call, arguments);
            let is_plain_clone = arguments[0] as i32 & (syscalls::NAMESPACES | libc::CLONE_THREAD) == 0;
            let is_fork = syscalls::FORKS.contains(&call) || call == libc::SYS_clone && is_plain_clone;
            let is_of_interest = ![SECCOMP_RET_ALLOW, SECCOMP_RET_ERRNO].contains(&listed) || call == libc::SYS_statx;
            for (program, is_referred) in [(&plain, false), (&gated, is_fork), (&observed, is_of_interest)] {
                let expected = if is_referred { SECCOMP_RET_USER_NOTIF } else { listed };
                let action = |architecture| evaluate(program, architecture, call as u32, arguments);
                assert_eq!(action(ARCHITECTURE), Some(expected), "call {call} with {arguments:x?} for {abilities:?}");
                assert_eq!(action(ARCHITECTURE ^ 1), Some(SECCOMP_RET_KILL_PROCESS));
            }
        }
    }
}

/// The first section that lists a call decides it, so a second listing would be dead and misleading.
#[test]
fn no_call_is_in_two_sections() {
    for abilities in all_abilities() {
        let cases = syscalls::conditional(abilities);
        assert!(cases.iter().all(|(_, tests)| !tests.is_empty()));
        let mut seen: BTreeSet<_> = cases.iter().map(|(call, _)| *call).collect();
        let chosen = vec![syscalls::ioctls(abilities).call, syscalls::process_options(abilities).call];
        for call in
            [chosen, syscalls::brokered(abilities), syscalls::allowed(abilities), syscalls::forbidden(abilities)]
                .concat()
        {
            assert!(seen.insert(call), "call {call} is listed twice for {abilities:?}");
        }
    }
}

/// So a call that a newer kernel adds cannot go without a decision.
#[test]
fn the_manual_names_each_call_that_is_on_no_list() {
    let manual = include_str!("../../../../docs/system-calls.md");
    let [plain, ..] = all_abilities();
    let filter = program(plain, &Referrals::default());
    let mut unexplained = Vec::new();
    for call in ::syscalls::Sysno::iter() {
        let is_unlisted = errno_of(&filter, ARCHITECTURE, call.id() as u32, [0; 6]) == Some(libc::ENOSYS);
        if is_unlisted && !manual.contains(&format!("`{}`", call.name())) {
            unexplained.push(call.name());
        }
    }
    assert_eq!(unexplained, [""; 0]);
}

/// So a call that is allowed for the sake of bubblewrap's namespaces cannot come to be allowed without them unnoticed.
#[test]
fn each_call_that_is_allowed_without_namespaces_has_been_looked_at() {
    let looked_at: BTreeSet<_> = include_str!("without_namespaces.txt").split_whitespace().collect();
    let abilities = without_namespaces(true);
    let excepted = without_namespaces::exceptions(abilities).into_iter().filter(|((_, tests), _)| tests.is_empty());
    let excepted: Vec<_> = excepted.map(|((call, _), _)| call).collect();
    let mut allowed = syscalls::allowed(abilities);
    allowed.extend(syscalls::conditional(abilities).iter().map(|(call, _)| *call));
    allowed.retain(|call| !excepted.contains(call));
    let names = allowed.iter().map(|call| ::syscalls::Sysno::new(*call as usize).unwrap().name());
    assert_eq!(names.filter(|name| !looked_at.contains(name)).collect::<BTreeSet<_>>(), BTreeSet::new());
}
