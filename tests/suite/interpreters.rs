//! Interpreters as people have them.

use touba_tests::{Project, Run, installed, on_main_hosts};

/// Uses the parts of the standard library that need libraries or data from outside it.
const BATTERIES: &str = "
import bz2, ctypes, datetime, getpass, hashlib, lzma, sqlite3, ssl, sys, uuid, zlib, zoneinfo
from concurrent.futures import ProcessPoolExecutor
import multiprocessing
def handle(_):
    assert sqlite3.connect(':memory:').execute('select 6 * 7').fetchone() == (42,)
    assert ssl.create_default_context().get_ciphers() and hashlib.sha256().hexdigest() and getpass.getuser()
    assert datetime.datetime(2020, 7, 1, tzinfo=zoneinfo.ZoneInfo('Europe/Paris')).utcoffset().seconds == 7200
    with ProcessPoolExecutor(2, multiprocessing.get_context('spawn')) as pool:
        assert list(pool.map(abs, [-1, -2])) == [1, 2]
    return sys.base_prefix
";

fn base_prefix(p: &Project, variables: &[(&str, &str)], flags: &[&str]) -> String {
    p.write("batteries.py", BATTERIES);
    let mut command = p.command("touba", &[&["call", "--allow-process", "batteries.py"], flags].concat());
    Run::of(command.envs(variables.iter().copied())).value().as_str().unwrap().into()
}

/// Copies the system's Python to a prefix, as pyenv and uv install one, with a package that must stay hidden.
/// The files keep their times, or every call would find the bytecode stale and compile the standard library again.
fn install_python(p: &Project, prefix: &str) {
    let script = format!(
        "real=$(realpath $(which python3)); name=$(basename $real); mkdir -p {prefix}/bin {prefix}/lib; cp $real {prefix}/bin; \
         ln -s $name {prefix}/bin/python3; cp -r --preserve=timestamps $(python3 -c 'import os; print(os.path.dirname(os.__file__))') {prefix}/lib; \
         mkdir -p {prefix}/lib/$name/site-packages; touch {prefix}/lib/$name/site-packages/third_party.py"
    );
    p.sh(&script).succeeded();
}

fn path_with(p: &Project, first: &str) -> String {
    format!("{}:{}:/usr/bin:/bin", p.text(first), p.text("../bin"))
}

#[test]
fn the_distributions_python_and_its_venvs_have_their_batteries() {
    on_main_hosts(|p| {
        assert_eq!(base_prefix(p, &[], &[]), "/usr");
        for venv in ["venv", "uv-venv"] {
            assert_eq!(base_prefix(p, &[("VIRTUAL_ENV", &installed(venv))], &[]), "/usr");
        }
    });
}

#[test]
fn pyenv_is_followed_without_running_its_shim() {
    on_main_hosts(|p| {
        let versions = p.text("../home/.pyenv/versions");
        install_python(p, &format!("{versions}/3.99.10"));
        p.sh(&format!("cd {versions}; cp -al 3.99.10 3.99.9")).succeeded();
        p.script(
            "../home/.pyenv/shims/python3",
            format!("#!/bin/sh\nexport PYENV_ROOT=x\ntouch {}", p.text("shim-ran")),
        );
        let path = path_with(p, "../home/.pyenv/shims");
        let chosen = |version: &str| base_prefix(p, &[("PATH", &path), ("PYENV_VERSION", version)], &[]);

        assert_eq!(chosen(""), "/usr");
        p.write("../home/.pyenv/version", "3.99.9\n");
        assert_eq!(chosen(""), format!("{versions}/3.99.9"));
        p.write(".python-version", "# the latest\r\n3.99\r\n");
        assert_eq!(chosen(""), format!("{versions}/3.99.10"));
        assert_eq!(chosen("system"), "/usr");
        p.write(".python-version", "../../../project");
        p.touba_with(("PATH", &path), &["call", "batteries.py"]).refused("ExecutionFailed", &["pyenv"]);
        assert!(!p.exists("shim-ran") && !p.listing("../home/.cache/touba/needs-v1").is_empty());

        let python = format!("{versions}/3.99.9/bin/python3");
        let hidden = "os.stat(os.path.dirname(os.__file__) + '/site-packages/third_party.py')";
        p.expect(&["--interpreter", &python], &[(hidden, "ENOENT")]);
        p.expect(&["--interpreter", &python, "--read", &versions], &[(hidden, "ok")]);
    });
}

#[test]
fn a_python_that_uv_manages_is_reached_through_its_links() {
    on_main_hosts(|p| {
        let pythons = p.text("../home/.local/share/uv/python");
        install_python(p, &format!("{pythons}/cpython-3.99.1"));
        p.link(&format!("{pythons}/cpython-3.99"), "cpython-3.99.1");
        let create = ["venv", "--no-cache", "--python", &format!("{pythons}/cpython-3.99/bin/python3"), ".venv"];
        p.bare(&installed("venv/bin/uv"), &create).succeeded();
        assert!(base_prefix(p, &[("VIRTUAL_ENV", &p.text(".venv"))], &[]).starts_with(&pythons));
        assert!(base_prefix(p, &[], &["--interpreter", ".venv/bin/python", "--rw", "."]).starts_with(&pythons));
    });
}

#[test]
#[ignore = "needs micromamba: run `make test-conda`"]
fn condas_python_has_its_own_libraries() {
    on_main_hosts(|p| {
        let conda = installed("conda");
        assert_eq!(base_prefix(p, &[("PATH", &path_with(p, &format!("{conda}/bin")))], &[]), conda);
        let (records, python) = (format!("os.stat('{conda}/conda-meta')"), format!("{conda}/bin/python"));
        let trust = "__import__('ssl').create_default_context().cert_store_stats()['x509'] > 0";
        p.expect(
            &["--interpreter", &python, "--allow-network"],
            &[(&records, "ENOENT"), ("__import__('pip')", "ModuleNotFoundError"), (trust, "=True")],
        );
    });
}

#[test]
fn nvms_node_runs_without_the_packages_installed_beside_it() {
    on_main_hosts(|p| {
        let prefix = p.text("../home/.nvm/versions/node/v99.0.0");
        p.write(format!("{prefix}/lib/node_modules/global/index.js"), "");
        p.sh(&format!("mkdir {prefix}/bin; cp $(which node) {prefix}/bin")).succeeded();
        p.write(
            "tool.cjs",
            format!("module.exports = () => [process.execPath, require('fs').existsSync('{prefix}/lib')]"),
        );
        let value = p.touba_with(("PATH", &path_with(p, &format!("{prefix}/bin"))), &["call", "tool.cjs"]).value();
        assert_eq!(value, serde_json::json!([format!("{prefix}/bin/node"), false]));
    });
}
