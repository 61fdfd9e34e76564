//! Users' own presets, `allowed_commands` and `state_dir`.

use touba_tests::{on_every_host, on_main_hosts, project};

const OWN: &str = "../home/.config/touba/presets/own.toml";

fn run(program: &str) -> String {
    format!("subprocess.run([{program}], check=True, capture_output=True)")
}

#[test]
fn the_kernel_runs_only_the_allowed_commands() {
    on_every_host(|p| {
        p.script("tools/greet", "#!/bin/sh\necho hello");
        let flags =
            ["--allow-command", "uname", "--allow-command", "tools/greet", "--read", "/usr/bin", "--rw", "tools"];
        p.expect(&flags, &[(&run("'uname'"), "ok"), (&run("'tools/greet'"), "ok")]);
        let copy = |to: &str| format!("path = {to}; __import__('shutil').copy('/usr/bin/true', path); {}", run("path"));
        p.expect_denied(
            &flags,
            &[
                (&run("'/usr/bin/true'"), "EACCES"),
                (&copy("'tools/copy'"), "EACCES"),
                (&copy("os.environ['TMPDIR'] + '/x'"), "EACCES"),
            ],
        );
        p.expect(&flags[..2], &[(&run("'true'"), "ENOENT")]);
        p.touba(&["exec", "--output", "json", "--allow-command", "absent", "--", "true"])
            .refused("ExecutionFailed", &["absent"]);
    });
}

#[test]
fn a_state_directory_is_a_home_that_lasts() {
    on_main_hosts(|p| {
        let (write, read) =
            ("open(os.environ['HOME'] + '/login', 'w').write('x')", "open(os.environ['HOME'] + '/login').read()");
        p.expect(&["--state", "state"], &[(write, "ok")]);
        p.expect(&["--state", "state"], &[(read, "=x")]);
        p.expect(&["--state", "other"], &[(read, "ENOENT"), ("os.stat('state')", "ENOENT")]);
        assert_eq!((p.read("state/login").as_str(), p.mode("state")), ("x", 0o700));
        p.write("policy.json", r#"{"grants": ["filesystem_write"], "sandbox": {"state_dir": "state"}}"#);
        p.touba(&["call", "--policy", "policy.json", "attempts.py"])
            .refused("GrantMissing", &["state_dir", "filesystem_read"]);
    });
}

#[test]
fn a_users_preset_is_applied_and_protected() {
    on_main_hosts(|p| {
        p.write("../home/kit/share/data", "x");
        p.write("../home/kit/token", "x");
        let definition = "\u{feff}version = 1\r\nrequire = ['uname']\r\nread = ['{kit}/share']\r\n\
                          places.kit.from = ['$KIT', '~/kit']\r\nenv.KIT = '{kit}'\r\n";
        p.write(OWN, definition);
        let in_kit = |name| format!("open(os.environ['KIT'] + '/{name}')");
        p.expect(
            &["--preset", "own"],
            &[(&run("'uname'"), "ok"), (&in_kit("share/data"), "ok"), (&in_kit("token"), "ENOENT")],
        );
        let plant = "open('../home/.config/touba/presets/new.toml', 'w')";
        p.expect_denied(&["--rw", "../home"], &[(&format!("open('{OWN}', 'a')"), "EROFS"), (plant, "EROFS")]);

        p.sh("rm -r ~/kit/share; ln -s ~ ~/kit/share; rm -r ~/.config/touba/presets/new.toml").succeeded();
        p.touba(&["call", "--preset", "own", "attempts.py"]).refused("PathInvalid", &["kit/share"]);
        p.sh("rm -r ~/.config").succeeded();
        p.expect_denied(&["--rw", "../home"], &[("os.makedirs('../home/.config/touba/presets')", "EROFS")]);
    });
}

#[test]
fn a_flawed_preset_is_refused_with_its_cause() {
    let p = project();
    for (definition, code, words) in [
        ("\nreads = []", "PolicyInvalid", &["own.toml:2", "reads", "`read`"][..]),
        ("read = [", "PolicyInvalid", &["own.toml:1"]),
        ("version = 2", "PolicyInvalid", &["version"]),
        ("read = ['{where}/x']", "PolicyInvalid", &["where"]),
        ("read = ['relative']", "PathInvalid", &["relative"]),
        ("require = ['absent']", "ExecutionFailed", &["absent"]),
        ("include = ['own', 'onw']", "PolicyInvalid", &["`own`"]),
    ] {
        p.write(OWN, definition);
        p.touba(&["exec", "--output", "json", "--preset", "own", "--", "true"]).refused(code, words);
    }
}
