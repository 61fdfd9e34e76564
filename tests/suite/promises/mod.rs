//! The seven promises, each as every account and with every ABI. `make test-containers` runs them without namespaces.

mod bounded;
mod confined_or_not_run;
mod forked;
mod lasting;
mod limits;
mod no_payload;
mod nothing_by_default;
mod nothing_survives;
mod own_sockets;
mod separate_rights;
mod strangers;
mod warm;
