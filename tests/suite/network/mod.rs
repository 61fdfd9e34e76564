//! Named hosts and unseen secrets. Every server is one that the test has started, on loopback.

mod hosts;
mod secrets;

use std::io::{BufRead, BufReader};

use touba_tests::{Project, Run, Running};

pub struct Web {
    port: u16,
    log: std::path::PathBuf,
    process: Running,
}

/// Makes an authority, and with it `../good.pem`. `../bad.pem` has the same names, and signs itself.
pub fn make_certificates(p: &Project) {
    p.sh(r#"cd ..; new() { openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 "$@"; }
        new -subj /CN=test -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign || exit
        names="-subj /CN=server -addext subjectAltName=DNS:localhost,DNS:other.localhost,IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
        new $names -CA ca.pem -CAkey ca.key -keyout - > good.pem && new $names -keyout - > bad.pem"#)
        .succeeded();
}

impl Web {
    pub fn start(p: &Project, name: &str, certificate: Option<&str>) -> Self {
        p.write("../server.py", include_str!("server.py"));
        let log = format!("../{name}.log");
        let words: Vec<_> = ["../server.py", &log].into_iter().chain(certificate).collect();
        let (mut process, mut line) = (Running::start(&mut p.command("python3", &words)), String::new());
        BufReader::new(process.0.stdout.take().unwrap()).read_line(&mut line).unwrap();
        Self { port: line.trim().parse().unwrap(), log: p.path(log), process }
    }

    pub fn host(&self) -> String {
        format!("localhost:{}", self.port)
    }

    /// What it has received.
    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap().replace("listening\n", "")
    }
}

impl Drop for Web {
    fn drop(&mut self) {
        let _ = self.process.0.kill().and_then(|()| self.process.0.wait());
    }
}

pub const KEY: &str = "sk-real/0123456789abcdef";

/// Runs a command, with a supervisor that trusts the test's authority and has `KEY`.
fn exec(p: &Project, flags: &[&str], words: &[&str]) -> Run {
    let mut command = p.command("touba", &[&["exec", "--timeout", "2m"], flags, &["--"], words].concat());
    Run::of(command.env("SSL_CERT_FILE", p.path("../ca.pem")).env("KEY", KEY).env("TOUBA_LOG", "trace"))
}
