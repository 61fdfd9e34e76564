//! Black-box tests. They use only files, sockets and loopback servers that they make.

mod exec;
mod functions;
mod holes;
mod ordinary_programs;
mod policies;
mod probe;
mod process_handlers;
mod promises;
mod schemas;
mod system_calls;
