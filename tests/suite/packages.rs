//! `packages`, with real ones.

use serde_json::json;
use touba_tests::{Project, installed, on_main_hosts, project};

fn import(module: &str) -> String {
    format!("__import__('{module}')")
}

#[test]
fn numpy_computes_and_its_neighbours_stay_invisible() {
    on_main_hosts(|p| {
        let python = installed("venv/bin/python");
        p.write("solve.py", "import numpy as np\ndef handle(a): return [np.linalg.solve(np.eye(2) * 2, a), np.int64(3), np.float32(0.5)]");
        let call = ["call", "--interpreter", &python, "solve.py", "--input", "[2, 6]"];
        assert_eq!(p.touba(&[&call[..], &["--package", "numpy"]].concat()).value(), json!([[1.0, 3.0], 3, 0.5]));
        assert_eq!(p.touba(&call).failure("ProcessError")["class"], "ModuleNotFoundError");

        let names =
            "sorted({n.split('-')[0].split('.')[0] for n in os.listdir(__import__('numpy').__path__[0] + '/..')})";
        let version = "__import__('importlib.metadata').metadata.version('numpy')";
        p.expect(&["--interpreter", &python, "--package", "NumPy"], &[(names, "=['numpy']"), (version, "ok")]);
    });
}

#[test]
fn dependencies_come_along_and_extras_only_when_asked() {
    let p = project();
    let python = installed("venv/bin/python");
    let flags = |package| ["--interpreter", &python, "--package", package];
    p.expect(
        &flags("requests"),
        &[
            (&import("requests"), "ok"),
            (&import("socks"), "ModuleNotFoundError"),
            (&import("pip"), "ModuleNotFoundError"),
        ],
    );
    p.expect(&flags("requests[socks]"), &[(&import("requests"), "ok"), (&import("socks"), "ok")]);
    let call = |package| p.touba(&[&["call", "attempts.py"], &flags(package)[..]].concat());
    call("absent").refused("PathInvalid", &["absent", "not installed"]);
    call("socks").refused("PathInvalid", &["`pysocks`"]);
    call("requests[sock]").refused("PolicyInvalid", &["`socks`"]);
    call("requests>=2").refused("PolicyInvalid", &["without a version"]);
    p.touba(&["exec", "--package", "requests", "--", &python, "-c", "import requests"]).succeeded();
}

#[test]
fn a_native_extension_that_uv_installed_loads() {
    let flags = ["--interpreter", &installed("uv-venv/bin/python"), "--package", "markupsafe"];
    project().expect(&flags, &[(&import("markupsafe._speedups"), "ok")]);
}

/// Gives the path of the new venv's `site-packages`.
fn venv(p: &Project) -> String {
    p.bare("python3", &["-m", "venv", "--without-pip", "venv"]).succeeded();
    p.sh("echo -n venv/lib/python3*/site-packages").stdout
}

#[test]
fn a_distribution_without_a_file_list_is_found_by_its_top_level_names() {
    let p = project();
    let site = venv(&p);
    for (name, content) in [
        ("Egg_Style-1.egg-info/top_level.txt", "egg\n"),
        ("Egg_Style-1.egg-info/requires.txt", "needed>=1\n\n[:sys_platform == 'win32']\nother\n\n[more]\nother\n"),
        ("egg/__init__.py", "import needed"),
        ("needed-1.dist-info/METADATA", "Name: needed\nRequires-Dist: other; python_version < '3'\n"),
        ("needed.py", ""),
        ("other-1.dist-info/RECORD", "other.py,,\n"),
        ("other.py", ""),
    ] {
        p.write(format!("{site}/{name}"), content);
    }
    let flags = |package| ["--interpreter", "venv/bin/python", "--package", package];
    p.expect(&flags("egg-style"), &[(&import("egg"), "ok"), (&import("other"), "ModuleNotFoundError")]);
    p.expect(&flags("egg.style[more]"), &[(&import("other"), "ok")]);
}

#[test]
fn a_packages_records_cannot_point_outside_its_installation() {
    on_main_hosts(|p| {
        p.write("../home/.ssh/id", "key");
        p.write("../home/.ssh/package.json", r#"{"name": "linked"}"#);
        let (site, key) = (venv(p), p.text("../home/.ssh/id"));
        p.write("venv/notes", "");
        p.link(&format!("{site}/to-key"), &key);
        p.link(&format!("{site}/to-etc"), "/etc/passwd");
        let flags = ["--interpreter", "venv/bin/python", "--package", "forged"];
        let record = |line: &str| p.write(format!("{site}/forged-1.dist-info/RECORD"), format!("{line},,\n"));
        record("../../../notes");
        p.expect_denied(&flags, &[("open('venv/notes')", "ENOENT")]);
        for line in [&key, "../../../../../home/.ssh/id", "to-key", "to-etc"] {
            record(line);
            p.touba(&[&["call", "attempts.py"], &flags[..]].concat())
                .refused("PathInvalid", &["outside its installation"]);
        }

        p.write(
            "tool.cjs",
            format!("module.exports = () => ['{key}', 'node_modules/forged/key'].some(require('fs').existsSync)"),
        );
        p.write("node_modules/forged/package.json", r#"{"dependencies": {"../../home/.ssh": "1"}}"#);
        p.link("node_modules/forged/key", &key);
        p.link("node_modules/linked", p.path("../home/.ssh"));
        assert_eq!(p.touba(&["call", "--package", "forged", "tool.cjs"]).value(), false);
        assert_eq!(p.touba(&["call", "--package", "forged", "--read", &key, "tool.cjs"]).value(), true);
        p.touba(&["call", "--package", "linked", "tool.cjs"]).refused("PathInvalid", &["outside its installation"]);
    });
}

#[test]
fn npm_packages_load_with_their_dependencies_in_either_layout() {
    on_main_hosts(|p| {
        for layout in ["npm", "pnpm"] {
            p.sh(&format!("mkdir {layout}; cp -r {} {layout}", installed(&format!("{layout}/node_modules"))))
                .succeeded();
            let tool = format!("{layout}/src/tool.mjs");
            p.write(
                &tool,
                "import Ajv from 'ajv'; import { crc32 } from '@node-rs/crc32';\n\
                 export default async (a) => [new Ajv().validate({ type: 'number' }, a), crc32('a'),\n\
                 await import('is-number').then(() => 'visible', () => 'invisible')]",
            );
            let call = ["call", &tool, "--input", "1", "--package", "ajv", "--package", "@node-rs/crc32"];
            assert_eq!(p.touba(&call).value(), json!([true, 3_904_355_907_u32, "invisible"]));
            assert_eq!(p.touba(&[&call[..], &["--package", "is-number"]].concat()).value()[2], "visible");
            p.touba(&["call", &tool, "--package", "absent"]).refused("PathInvalid", &["absent", "node_modules"]);
        }
    });
}

#[test]
fn a_link_in_place_of_site_packages_does_not_pass_a_checkout_off_as_installed() {
    let p = project();
    p.write("tool.py", "def handle(_): import private; return private.KEY");
    p.write("../checkout/private.py", "KEY = 1");
    p.write("../checkout/private.egg-info/PKG-INFO", "Name: private");
    p.sh("python3 -m venv --without-pip venv; cp -r ../checkout/* venv/lib/*/site-packages").succeeded();
    let call = || p.touba(&["call", "--interpreter", "venv/bin/python", "--package", "private", "tool.py"]);
    assert_eq!(call().value(), 1);
    p.sh("cd venv/lib/*/ && rm -r site-packages && ln -s ../../../../checkout site-packages").succeeded();
    call().refused("PathInvalid", &["not installed"]);
}
