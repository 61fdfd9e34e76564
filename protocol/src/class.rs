//! The fixed list of error classes.

use bincode::{Decode, Encode};

macro_rules! classes {
    ($($name:ident)*) => {
        /// What kind of failure ended a handler. A custom exception reports its nearest base on this list.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
        pub enum Class {
            $($name,)*
        }

        impl Class {
            /// Every class, in the order of the list.
            pub const ALL: &[Class] = &[$(Class::$name,)*];

            /// Gives the name that the class has in its own language.
            pub fn name(self) -> &'static str {
                match self {
                    $(Class::$name => stringify!($name),)*
                }
            }
        }
    };
}

classes! {
    // The file loaded, but has no function of the name asked for.
    FunctionNotFound
    // Python and JavaScript.
    ReferenceError SyntaxError TypeError
    // JavaScript. A thrown value that is no error reports `Error`.
    AggregateError Error EvalError RangeError URIError
    // Python.
    ArithmeticError AssertionError AttributeError BaseException BaseExceptionGroup BlockingIOError BrokenPipeError
    BufferError BytesWarning ChildProcessError ConnectionAbortedError ConnectionError ConnectionRefusedError
    ConnectionResetError DeprecationWarning EOFError EncodingWarning Exception ExceptionGroup FileExistsError
    FileNotFoundError FloatingPointError FutureWarning GeneratorExit ImportError ImportWarning IndentationError
    IndexError InterruptedError IsADirectoryError KeyError KeyboardInterrupt LookupError MemoryError
    ModuleNotFoundError NameError NotADirectoryError NotImplementedError OSError OverflowError
    PendingDeprecationWarning PermissionError ProcessLookupError RecursionError ResourceWarning RuntimeError
    RuntimeWarning StopAsyncIteration StopIteration SyntaxWarning SystemError SystemExit TabError TimeoutError
    UnboundLocalError UnicodeDecodeError UnicodeEncodeError UnicodeError UnicodeTranslateError UnicodeWarning
    UserWarning ValueError Warning ZeroDivisionError
    // The signal that killed a handler.
    SIGABRT SIGBUS SIGFPE SIGHUP SIGILL SIGINT SIGKILL SIGPIPE SIGQUIT SIGSEGV SIGSYS SIGTERM SIGTRAP SIGXFSZ
}

impl Class {
    /// Finds the class of exactly this name.
    pub fn from_name(name: &[u8]) -> Option<Self> {
        Self::ALL.iter().copied().find(|class| class.name().as_bytes() == name)
    }
}
