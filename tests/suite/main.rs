//! Black-box tests. They use only files, sockets and loopback servers that they make.

mod deny;
mod exec;
mod explain;
mod faults;
mod functions;
mod holes;
mod interpreters;
mod learn;
mod network;
mod ordinary_programs;
mod packages;
mod policies;
mod presets;
mod probe;
mod process_handlers;
mod promises;
mod runs;
mod schemas;
mod sdks;
mod serve;
mod staging;
mod studio;
mod system_calls;
mod too_old_kernel;
mod toolchains;
mod tools;
