use touba_tests::{Project, Run, on_every_host};

const CALL: [&str; 4] = ["call", "--write", "out", "mark.py"];

/// The handler leaves a mark, so a launch that was not refused in time shows.
fn set_up(p: &Project) {
    p.mkdir("out");
    p.write("mark.py", "open('out/ran', 'w').close()\ndef handle(_): return 1\n");
}

fn nothing_ran_until_the_cause_was_removed(p: &Project) {
    assert!(!p.exists("out/ran"));
    p.touba(&CALL).succeeded();
    assert!(p.exists("out/ran"));
}

#[test]
fn an_old_landlock_runs_nothing() {
    on_every_host(|p| {
        set_up(p);
        for abi in ["0", "1", "2"] {
            let variable = ("TOUBA_MAX_LANDLOCK_ABI", abi);
            p.touba_with(variable, &CALL).refused("Unavailable", &["Landlock", "6.2"]);
            assert_eq!(p.touba_with(variable, &["exec", "--write", "out", "--", "touch", "out/ran"]).status, 125);
        }
        p.touba_with(("TOUBA_MAX_LANDLOCK_ABI", "four"), &CALL).refused("EnvironmentInvalid", &["not a number"]);
        nothing_ran_until_the_cause_was_removed(p);
    });
}

#[test]
fn a_missing_helper_or_path_runs_nothing() {
    on_every_host(|p| {
        set_up(p);
        for variable in
            ["TOUBA_SANDBOX_LAUNCHER"].into_iter().chain(p.host.has_namespaces.then_some("TOUBA_BWRAP_COMMAND"))
        {
            p.touba_with((variable, &p.text("absent")), &CALL).refused("Unavailable", &[variable]);
        }
        p.touba(&[&CALL[..], &["--read", "absent"]].concat()).refused("PathInvalid", &["absent", "does not exist"]);
        nothing_ran_until_the_cause_was_removed(p);
    });
}

#[test]
fn a_helper_that_does_not_isolate_runs_nothing() {
    on_every_host(|p| {
        set_up(p);
        let (variable, helper) = p.without_isolation();
        let cause = if p.host.has_namespaces { "namespaces" } else { "launcher" };
        p.touba_with((variable, &helper), &CALL).refused("Unavailable", &[cause]);
        nothing_ran_until_the_cause_was_removed(p);
    });
}

#[test]
fn what_is_not_enforced_is_refused() {
    on_every_host(|p| {
        set_up(p);
        for (key, policy) in [
            ("requires_approval", r#"{"requires_approval": true}"#),
            ("profile", r#"{"sandbox": {"profile": "strict"}}"#),
        ] {
            p.write("policy.json", policy);
            p.touba(&[&CALL[..], &["--policy", "policy.json"]].concat()).refused("UnsupportedPolicy", &[key]);
        }
        nothing_ran_until_the_cause_was_removed(p);
    });
}

#[test]
fn a_policy_cannot_opt_out() {
    on_every_host(|p| {
        p.write("secret", "x");
        p.write("policy.json", r#"{"sandbox": {"required": false}}"#);
        p.expect_denied(&["--policy", "policy.json"], &[("open('secret')", "ENOENT")]);
    });
}

#[test]
fn nothing_that_a_handler_could_write_runs_outside() {
    on_every_host(|p| {
        set_up(p);
        let trap = format!("#!/bin/sh\necho > {}\n", p.text("escaped"));
        for name in ["bwrap", "touba-sandbox", "-dash", "venv/bin/python"] {
            p.script(name, &trap);
        }
        p.write(
            "preload.c",
            format!(
                "#include <fcntl.h>\n__attribute__((constructor)) void f() {{ creat({:?}, 0600); }}",
                p.text("escaped")
            ),
        );
        p.bare("cc", &["-shared", "-fPIC", "-o", "preload.so", "preload.c"]).succeeded();
        let preload = format!("LD_PRELOAD={}", p.text("preload.so"));

        let path = format!(".:{}:{}:/usr/bin:/bin", p.text("."), p.text("../bin"));
        p.touba_with(("PATH", &path), &CALL).succeeded();
        p.touba(&[&CALL[..], &["--env", &preload, "--code", "preload.so"]].concat()).succeeded();
        assert!(p.touba_with(("PATH", &path), &["exec", "--", "-dash"]).stderr.contains("escaped"));
        p.touba_with(("VIRTUAL_ENV", &p.text("venv")), &CALL).refused("ExecutionFailed", &["is a script"]);
        assert!(!p.exists("escaped"));

        Run::of(p.command("true", &[]).env("LD_PRELOAD", p.path("preload.so"))).succeeded();
        assert!(p.exists("escaped"));
    });
}
