//! A running Studio, and a client that holds each of its answers to the OpenAPI document.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::sync::LazyLock;

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use touba_tests::{Project, Run, Running, eventually, patience};

pub const TOKEN: &str = "a-token-of-the-tests-own";
const OPENAPI: &str = include_str!("../../../contracts/studio.openapi.json");

pub struct Studio {
    pub link: String,
    pub port: u16,
    pub process: Running,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub head: String,
    pub body: String,
}

impl Studio {
    pub fn command(p: &Project, flags: &[&str]) -> Command {
        let mut command = p.command("touba", &[&["studio", "--port", "0", "--data-dir", "../data"], flags].concat());
        command.env("TOUBA_STUDIO_TOKEN", TOKEN);
        command
    }

    pub fn start(p: &Project, flags: &[&str]) -> Self {
        Self::of(&mut Self::command(p, flags))
    }

    /// With the test's directory registered as the project `p`.
    pub fn around(p: &Project, command: &mut Command) -> Self {
        let studio = Self::of(command);
        studio.post("projects", json!({"name": "p", "path": p.dir})).ok();
        studio
    }

    pub fn on(p: &Project) -> Self {
        Self::around(p, &mut Self::command(p, &[]))
    }

    pub fn of(command: &mut Command) -> Self {
        let (mut process, mut link) = (Running::start(command), String::new());
        BufReader::new(process.0.stdout.take().unwrap()).read_line(&mut link).unwrap();
        let port = link.strip_prefix("http://127.0.0.1:").and_then(|rest| rest.split('/').next()?.parse().ok());
        let Some(port) = port else { panic!("{link} {:#?}", process.finish()) };
        Self { link: link.trim().into(), port, process }
    }

    pub fn stop(self, signal: Signal) -> Run {
        self.process.signal(signal);
        self.process.finish()
    }

    /// `head` has the request line and the headers, without the last line break.
    pub fn raw(&self, head: &str, body: &str) -> io::Result<Reply> {
        let (mut stream, mut bytes) = (TcpStream::connect(("127.0.0.1", self.port))?, Vec::new());
        stream.set_read_timeout(Some(patience(60)))?;
        // Studio may answer before it has read all of a request.
        let _ = write!(stream, "{}\r\nConnection: close\r\n\r\n{body}", head.replace('\n', "\r\n"));
        let read = stream.read_to_end(&mut bytes);
        let text = String::from_utf8_lossy(&bytes);
        let (head, body) =
            text.split_once("\r\n\r\n").ok_or_else(|| read.err().unwrap_or(io::ErrorKind::UnexpectedEof.into()))?;
        Ok(Reply { status: head[9..12].parse().unwrap(), head: head.to_lowercase(), body: body.into() })
    }

    pub fn attempt(&self, method: &str, route: &str, body: &str) -> io::Result<Reply> {
        let length = body.len();
        self.raw(
            &format!(
                "{method} /api/{route} HTTP/1.1\nHost: localhost\nX-Studio-Token: {TOKEN}\nContent-Length: {length}"
            ),
            body,
        )
    }

    pub fn send(&self, method: &str, route: &str, body: &str) -> Reply {
        let reply = self.attempt(method, route, body).unwrap();
        check(method, route, &reply);
        reply
    }

    pub fn get(&self, route: &str) -> Reply {
        self.send("GET", route, "")
    }

    pub fn post(&self, route: &str, body: Value) -> Reply {
        self.send("POST", route, &body.to_string())
    }

    /// Saves over whatever version the project `p` has.
    pub fn save(&self, path: &str, content: &str) -> Reply {
        let version = self.get(&format!("projects/p/file?path={path}")).json()["version"].take();
        self.send("PUT", "projects/p/file", &json!({"path": path, "content": content, "version": version}).to_string())
    }

    /// Starts a command in the project `p`, and gives its id.
    #[track_caller]
    pub fn begin(&self, command: &str, mut order: Value) -> u64 {
        (order["command"], order["project"]) = (command.into(), json!((command != "probe").then_some("p")));
        self.post("commands", order).ok()["id"].as_u64().unwrap()
    }

    #[track_caller]
    pub fn until(&self, id: u64, holds: impl Fn(&Value) -> bool) -> Value {
        let route = format!("commands/{id}");
        assert!(
            eventually(60, || holds(&self.attempt("GET", &route, "").unwrap().ok())),
            "{:#}",
            self.get(&route).json()
        );
        self.get(&route).ok()
    }

    /// A command that must end with this status.
    #[track_caller]
    pub fn ended(&self, id: u64, status: &str) -> Value {
        let command = self.until(id, |command| command["status"] != "running");
        assert_eq!(command["status"], status, "{command:#}");
        command
    }

    #[track_caller]
    pub fn run(&self, command: &str, order: Value, status: &str) -> Value {
        self.ended(self.begin(command, order), status)
    }
}

impl Reply {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|error| panic!("{error}: {self:#?}"))
    }

    #[track_caller]
    pub fn ok(&self) -> Value {
        assert_eq!(self.status, 200, "{self:#?}");
        self.json()
    }

    #[track_caller]
    pub fn refused(&self, status: u16, code: &str) {
        assert!(self.status == status && self.json()["error"]["code"] == code, "{self:#?}");
    }
}

/// Whether a stored command's output has each of `words`.
#[track_caller]
pub fn assert_says(command: &Value, words: &[&str]) {
    assert!(words.iter().all(|word| command["output"].as_str().unwrap().contains(word)), "{words:?} {command:#}");
}

/// All that the database holds, with what SQLite has not yet moved into its main file.
pub fn stored(p: &Project) -> String {
    let files =
        ["../data/studio.db", "../data/studio.db-wal"].map(|name| std::fs::read(p.path(name)).unwrap_or_default());
    String::from_utf8_lossy(&files.concat()).into()
}

pub fn sql(p: &Project, script: &str) {
    let program = "import sqlite3, sys; sqlite3.connect('../data/studio.db').executescript(sys.argv[1])";
    p.bare("python3", &["-c", program, script]).succeeded();
}

pub fn routes() -> &'static Value {
    static DOCUMENT: LazyLock<Value> = LazyLock::new(|| serde_json::from_str(OPENAPI).unwrap());
    &DOCUMENT
}

fn check(method: &str, route: &str, reply: &Reply) {
    let asked: Vec<_> = ["", "api"].into_iter().chain(route.split('?').next().unwrap().split('/')).collect();
    let fits = |path: &str| {
        path.split('/').count() == asked.len()
            && path.split('/').zip(&asked).all(|(a, b)| a == *b || a.starts_with('{'))
    };
    let (_, operations) = routes()["paths"].as_object().unwrap().iter().find(|(path, _)| fits(path)).unwrap();
    let response = &operations[method.to_lowercase()]["responses"][if reply.status == 200 { "200" } else { "default" }];
    let schema =
        json!({"allOf": [response["content"]["application/json"]["schema"]], "components": routes()["components"]});
    assert!(jsonschema::is_valid(&schema, &reply.json()), "{method} {route}: {reply:#?}");
}
