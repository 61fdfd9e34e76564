//! Lets a handler watch what it may read. Landlock does not govern inotify, which tells the names in any directory.
//!
//! The broker makes each inotify instance and keeps a copy, to which it adds the watches itself.

use std::collections::VecDeque;
use std::os::fd::{AsFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::fcntl::OFlag;
use touba_mechanisms::Enforcement;
use touba_policies::Rights;

use super::Call;
use crate::broker::listener::Answer;
use crate::sys;
use crate::task::{Task, link_to, path_of_own};

/// This bounds the broker's own descriptors.
const MAX_INSTANCES: usize = 16;

/// Each instance, with the process that asked for it and the number that it has there.
#[derive(Default)]
pub(super) struct Watches(VecDeque<((i32, RawFd), OwnedFd)>);

pub(super) fn takes(number: i64) -> bool {
    #[cfg(target_arch = "x86_64")]
    if number == libc::SYS_inotify_init {
        return true;
    }
    [libc::SYS_inotify_init1, libc::SYS_inotify_add_watch].contains(&number)
}

impl Watches {
    pub fn answer(&mut self, call: &Call, enforcement: &Enforcement) -> nix::Result<Answer> {
        match call.number() {
            libc::SYS_inotify_add_watch => self.add(call, enforcement),
            libc::SYS_inotify_init1 => self.make(call, call.int(0)),
            _ => self.make(call, 0),
        }
    }

    fn make(&mut self, call: &Call, flags: i32) -> nix::Result<Answer> {
        self.0.retain(|((process, number), _)| {
            Task(*process)
                .file(&format!("fd/{number}"))
                .read_link()
                .is_ok_and(|name| name.as_os_str() == "anon_inode:inotify")
        });
        if self.0.len() == MAX_INSTANCES {
            return Err(Errno::EMFILE);
        }
        let (process, instance) = (call.process()?, sys::new_inotify(flags)?);
        let holder = (process, call.send(&instance, OFlag::from_bits_retain(flags))?);
        self.0.retain(|(earlier, _)| *earlier != holder);
        self.0.push_back((holder, instance));
        Ok(Answer::Sent)
    }

    fn add(&self, call: &Call, enforcement: &Enforcement) -> nix::Result<Answer> {
        let (holder, mask) = ((call.process()?, call.int(0)), call.int(2) as u32);
        let (_, instance) = self.0.iter().find(|(known, _)| *known == holder).ok_or(Errno::EBADF)?;
        let file = call.resolve(libc::AT_FDCWD, &call.path(1)?, mask & libc::IN_DONT_FOLLOW == 0)?;
        if !enforcement.rights_at(&path_of_own(&file)?).contains(Rights::READ) {
            return Err(Errno::EACCES);
        }
        call.check_it_waits()?;
        sys::add_watch(instance.as_fd(), &link_to(&file), mask & !libc::IN_DONT_FOLLOW).map(Answer::Value)
    }
}
