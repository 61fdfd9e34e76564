//! The descriptors that come with a message. A receiver asks for each by name, and fails if any is left over.

use std::os::fd::{OwnedFd, RawFd};

use bincode::{Decode, Encode};

/// What a descriptor in a message is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub enum DescriptorName {
    /// The memfd that holds the sealed plan.
    Plan,
    /// A descriptor that the handler gets under this number.
    Handler(RawFd),
    /// The socket on which the handler's process sends [`Self::SeccompListener`] to the supervisor's broker.
    BrokerSocket,
    /// The listener of the handler's seccomp filter.
    SeccompListener,
    /// The launcher's pidfd, by which the supervisor ends the sandbox and learns that it is empty.
    LauncherPidfd,
    /// The sandbox's mount namespace.
    MountNamespace,
    /// A TCP listener on the sandbox's own loopback, for the supervisor's proxy.
    ProxyListener,
    /// A descriptor that the launcher keeps open until its sandbox is empty, and gives to nobody. There may be many.
    Held,
}

/// A message lacks a descriptor that it must have, or has one that it must not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WrongDescriptors;

/// The descriptors of one message that have not been taken yet. Dropping this closes them.
#[derive(Debug, Default)]
pub struct Descriptors(Vec<(DescriptorName, OwnedFd)>);

impl Descriptors {
    /// Pairs the names in a message with the descriptors that the kernel delivered beside it.
    pub fn new(names: Vec<DescriptorName>, files: Vec<OwnedFd>) -> Result<Self, WrongDescriptors> {
        if names.len() != files.len() {
            return Err(WrongDescriptors);
        }
        Ok(Self(names.into_iter().zip(files).collect()))
    }

    /// Takes a descriptor that the message must have.
    pub fn take(&mut self, name: DescriptorName) -> Result<OwnedFd, WrongDescriptors> {
        self.take_optional(name).ok_or(WrongDescriptors)
    }

    /// Takes a descriptor that the message may lack.
    pub fn take_optional(&mut self, name: DescriptorName) -> Option<OwnedFd> {
        let index = self.0.iter().position(|(own_name, _)| *own_name == name)?;
        let (_, file) = self.0.remove(index);
        Some(file)
    }

    /// Takes every descriptor of one name.
    pub fn take_all(&mut self, name: DescriptorName) -> Vec<OwnedFd> {
        std::iter::from_fn(|| self.take_optional(name)).collect()
    }

    /// Whether every descriptor has been taken.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Fails if the message has a descriptor that nobody took, such as a second of one name.
    pub fn finish(self) -> Result<(), WrongDescriptors> {
        if self.is_empty() { Ok(()) } else { Err(WrongDescriptors) }
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;

    use super::DescriptorName::{Handler, Held, Plan};
    use super::*;

    fn files(count: usize) -> Vec<OwnedFd> {
        (0..count).map(|_| File::open("/dev/null").unwrap().into()).collect()
    }

    fn named(names: &[DescriptorName]) -> Descriptors {
        Descriptors::new(names.to_vec(), files(names.len())).unwrap()
    }

    #[test]
    fn there_are_as_many_names_as_descriptors() {
        assert!(Descriptors::new(vec![Plan], files(0)).is_err());
        assert!(Descriptors::new(vec![Plan], files(2)).is_err());
        assert!(Descriptors::new(vec![Plan], files(1)).is_ok());
    }

    #[test]
    fn a_descriptor_is_taken_once_and_only_by_its_own_name() {
        let mut descriptors = named(&[Handler(0)]);
        assert!(descriptors.take(Plan).is_err());
        assert!(descriptors.take(Handler(1)).is_err());
        assert!(descriptors.take(Handler(0)).is_ok());
        assert!(descriptors.take(Handler(0)).is_err());
        assert_eq!(descriptors.finish(), Ok(()));
    }

    #[test]
    fn a_descriptor_that_is_left_over_is_an_error() {
        let mut repeated = named(&[Plan, Plan]);
        repeated.take(Plan).unwrap();
        assert_eq!(repeated.finish(), Err(WrongDescriptors));

        let mut mixed = named(&[Held, Plan, Held]);
        assert_eq!(mixed.take_all(Held).len(), 2);
        assert_eq!(mixed.finish(), Err(WrongDescriptors));
    }
}
