//! The launcher runs nothing but a whole, sealed plan of its own version.

use std::ffi::CString;
use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::process::{Command, Stdio};

use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use touba_protocol::seal::SEALS;
use touba_protocol::{
    DescriptorName, Identity, Instruction, LandlockRights, LauncherCommand, LauncherReport, MountCheck, Plan, Rule,
    Step, channel, codec,
};

const BWRAP: &str = "bwrap --unshare-user --unshare-pid --as-pid-1 --cap-drop ALL --dev-bind / / --proc /proc";

fn plan(mark: &Path) -> Plan {
    let allow_everything = Instruction { code: 6, jump_true: 0, jump_false: 0, operand: libc::SECCOMP_RET_ALLOW };
    Plan {
        landlock_abi: 3,
        rules: vec![Rule {
            path: c"/".into(),
            rights: LandlockRights::READ | LandlockRights::WRITE | LandlockRights::EXECUTE,
        }],
        filter: vec![allow_everything],
        program: Some(c"/bin/mkdir".into()),
        arguments: vec![c"mkdir".into(), CString::new(mark.to_str().unwrap()).unwrap()],
        directory: c"/".into(),
        timeout_ms: 60_000,
        ..Plan::default()
    }
}

fn memfd(bytes: &[u8], size: usize, seals: SealFlag) -> OwnedFd {
    let mut file = File::from(memfd_create(c"plan", MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING).unwrap());
    file.write_all(bytes).unwrap();
    file.set_len(size as u64).unwrap();
    fcntl(&file, FcntlArg::F_ADD_SEALS(seals)).unwrap();
    file.into()
}

fn sealed(bytes: &[u8]) -> OwnedFd {
    memfd(bytes, bytes.len(), SEALS)
}

/// Gives the step at which the launcher refused, if it did.
fn launch(wrapper: &str, plan: OwnedFd) -> Option<Step> {
    launch_with(wrapper, plan, &[], LauncherCommand::Begin)
}

/// Also sends a descriptor under each of these names, and `answer` in place of `Begin`.
fn launch_with(wrapper: &str, plan: OwnedFd, names: &[DescriptorName], answer: LauncherCommand) -> Option<Step> {
    let (control, inner) = channel::pair().unwrap();
    let mut attached = vec![(DescriptorName::Plan, plan.as_fd())];
    attached.extend(names.iter().map(|name| (*name, plan.as_fd())));
    channel::send(&control, &LauncherCommand::Launch, &attached).unwrap();
    channel::send(&control, &answer, &[]).unwrap();
    let script = format!("exec {wrapper} \"$0\" --control 3 3<&0");
    let status = Command::new("sh")
        .args(["-c", &script, env!("CARGO_BIN_EXE_touba-sandbox")])
        .stdin(Stdio::from(inner))
        .status();
    let refused = std::iter::from_fn(|| channel::receive(&control).ok()).find_map(|(report, _)| match report {
        LauncherReport::Refused(refused) => Some(refused.step),
        LauncherReport::Starting | LauncherReport::Waiting | LauncherReport::Finished(_) => None,
    });
    assert_eq!(status.unwrap().code(), Some(if refused.is_some() { 125 } else { 0 }));
    refused
}

#[test]
fn a_flawed_plan_runs_nothing() {
    let directory = tempfile::tempdir().unwrap();
    let mark = directory.path().join("ran");
    let bytes = codec::encode(&plan(&mark));
    let changed = |change: &dyn Fn(&mut Plan)| {
        let mut plan = plan(&mark);
        change(&mut plan);
        sealed(&codec::encode(&plan))
    };
    let in_a_file = directory.path().join("plan");
    std::fs::write(&in_a_file, &bytes).unwrap();
    let mut other_version = bytes.clone();
    other_version[bytes.iter().position(|byte| *byte == b'\n').unwrap() - 1] ^= 1;
    let mount = |identity, read_only| MountCheck { path: c"/proc".into(), identity, read_only };

    let mut cases = vec![
        (File::open(in_a_file).unwrap().into(), Step::PlanUnsealed),
        (sealed(&[]), Step::PlanMalformed),
        (sealed(&bytes[..bytes.len() - 1]), Step::PlanMalformed),
        (memfd(&bytes, codec::MAX_BYTES + 1, SEALS), Step::PlanTooLarge),
        (memfd(&bytes, bytes.len() + 1, SEALS), Step::PlanTrailingBytes),
        (sealed(&other_version), Step::PlanVersion),
        (changed(&|plan| plan.landlock_abi = 2), Step::Landlock),
        (changed(&|plan| plan.landlock_abi = 1000), Step::Landlock),
        (changed(&|plan| plan.filter.clear()), Step::Seccomp),
        (changed(&|plan| plan.descriptors.push(0)), Step::Descriptors),
        (changed(&|plan| plan.has_listener = true), Step::Descriptors),
        (changed(&|plan| plan.mounts.push(mount(Some(Identity { device: 0, inode: 0 }), false))), Step::Mount(0)),
        (changed(&|plan| plan.mounts.push(mount(None, true))), Step::Mount(0)),
    ];
    cases.extend(SEALS.iter().map(|missing| (memfd(&bytes, bytes.len(), SEALS - missing), Step::PlanUnsealed)));
    for (plan, step) in cases {
        assert_eq!(launch(BWRAP, plan), Some(step));
    }
    assert_eq!(launch("", sealed(&bytes)), Some(Step::Isolation));
    assert_eq!(launch(&format!("{BWRAP} --cap-add CAP_CHOWN"), sealed(&bytes)), Some(Step::Isolation));
    assert_eq!(launch_with(BWRAP, sealed(&bytes), &[], LauncherCommand::Cancel), Some(Step::Receive));
    for unlisted in [DescriptorName::Plan, DescriptorName::Handler(0), DescriptorName::BrokerSocket] {
        assert_eq!(launch_with(BWRAP, sealed(&bytes), &[unlisted], LauncherCommand::Begin), Some(Step::Descriptors));
    }
    let wants_input = changed(&|plan| plan.descriptors.push(0));
    let misnamed = [DescriptorName::Handler(1)];
    assert_eq!(launch_with(BWRAP, wants_input, &misnamed, LauncherCommand::Begin), Some(Step::Descriptors));
    assert!(!mark.exists());

    assert_eq!(launch(BWRAP, sealed(&bytes)), None);
    assert!(mark.exists());
}
