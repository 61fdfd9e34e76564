//! The forms in which a system call is allowed for some arguments only.

/// A test of one argument, by its index. An `int` is compared as 32 bits, since the kernel ignores the rest.
#[derive(Clone, Copy, Debug)]
pub(super) enum Test {
    Is(u8, u32),
    IsNot(u8, u32),
    /// The argument, under the mask that comes second, has the value that comes third.
    Masked(u8, u32, u32),
    /// The argument is a null pointer, in all of its 64 bits.
    IsNull(u8),
    IsNotNull(u8),
    /// The argument, in all of its 64 bits, is less than this.
    IsBelow(u8, u32),
}

/// A call, with tests that must all hold. A call that is listed twice is allowed if either entry holds.
pub(super) type Case = (i64, Vec<Test>);

/// A call that is allowed if one argument, an `int`, is among some values, and otherwise fails with an errno.
pub(super) struct Choice {
    pub call: i64,
    pub argument: u8,
    pub values: Vec<u32>,
    pub otherwise: i32,
}
