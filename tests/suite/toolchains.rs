//! The built-in presets, with the real toolchains, offline.

use std::path::Path;

use touba_tests::{Project, Run, installed, on_main_hosts};

/// Runs a line of shell in the project, confined, with more variables on the outside.
fn confined(p: &Project, variables: &[(&str, &str)], flags: &[&str], line: &str) -> Run {
    let arguments = [&["exec", "--timeout", "10m", "--rw", "."], flags, &["--", "sh", "-ec", line]].concat();
    Run::of(p.command("touba", &arguments).envs(variables.iter().copied()))
}

fn path_with(p: &Project, first: &str) -> String {
    format!("{first}:{}:/usr/bin:/bin", p.text("../bin"))
}

/// Writes files that must stay out, and gives a line of shell that fails if one is visible.
fn credentials(p: &Project, names: &[&str]) -> String {
    let paths = names.iter().map(|name| p.text(&format!("../home/{name}")));
    paths.inspect(|path| p.write(path, "")).map(|path| format!("test ! -e {path}; ")).collect()
}

#[test]
fn git_commits_with_the_callers_name_and_nothing_else_of_theirs() {
    on_main_hosts(|p| {
        p.write("../home/.gitconfig", "[user]\n\tName = \"Test \\\"T\\\" User\" # comment\n[include]\n\tpath = more\n[credential]\n\thelper = store\n");
        p.write("../home/more", "[user] email = test@example.invalid\n");
        let hidden = credentials(p, &[".git-credentials", ".ssh/id"]);
        p.write("file", "x");
        p.bare("git", &["init", "-q"]).succeeded();
        p.script(".git/hooks/pre-commit", "#!/bin/sh\necho hook ran >&2");
        let git = |arguments: &[&str]| {
            p.touba(
                &[
                    &["exec", "--rw", ".", "--preset", "git", "--allow-command", ".git/hooks/pre-commit", "--", "git"],
                    arguments,
                ]
                .concat(),
            )
            .succeeded()
        };
        git(&["add", "file"]);
        assert_eq!(git(&["commit", "-qm", "First"]).stderr, "hook ran\n");
        assert_eq!(
            p.bare("git", &["log", "--format=%an <%ae> %s"]).stdout,
            "Test \"T\" User <test@example.invalid> First\n"
        );
        assert!(!git(&["config", "--list"]).stdout.contains("credential"));
        confined(
            p,
            &[],
            &["--preset", "git"],
            &format!("{hidden} git clone -q . copy; git stash list; git submodule status; git gc -q"),
        )
        .succeeded();
        p.write("a b/.env", "secret");
        confined(
            p,
            &[],
            &["--preset", "git", "--deny", "**/.env"],
            "rm -rf copy; echo y > file; git add -A; git commit -qnm Second",
        )
        .succeeded();
        assert_eq!(p.bare("git", &["ls-files"]).stdout, "file\n");
        // The command implies its preset.
        assert!(p.touba(&["exec", "--read", ".", "--", "git", "var", "GIT_AUTHOR_IDENT"]).stdout.starts_with("Test"));
    });
}

#[test]
fn make_builds_and_runs_a_c_program() {
    on_main_hosts(|p| {
        p.write("part.c", "#include <math.h>\ndouble part(double x) { return sqrt(x); }");
        p.write("main.c", "#include <stdio.h>\n#include <errno.h>\ndouble part(double);\nint main(void) { printf(\"%g\\n\", part(49)); }");
        p.write("Makefile", "check: main\n\t./main\nmain: main.o libpart.a\n\t$(CC) -o $@ $^ -lm\nlibpart.a: part.o\n\t$(AR) rcs $@ $^\n");
        let make = |flags: &[&str]| p.touba(&[&["exec", "--rw", "."], flags, &["--", "make", "-s", "-j2"]].concat());
        assert_ne!(make(&[]).status, 0, "the preset is implied, but not the grant");
        assert_eq!(make(&["--preset", "make"]).succeeded().stdout, "7\n");
        assert_ne!(
            confined(p, &[], &["--preset", "shell"], "./main").status,
            0,
            "only a toolchain runs what was built"
        );
    });
}

#[test]
fn cargo_tests_a_crate_with_dependencies_from_the_hosts_cache() {
    let cargo_home = std::env::var("CARGO_HOME").unwrap_or_else(|_| std::env::var("HOME").unwrap() + "/.cargo");
    on_main_hosts(|p| {
        let script = format!(
            "mkdir -p $1/.cargo; cd {cargo_home}; cp -r --parents registry/index/*/config.json registry/index/*/.cache/it/oa registry/cache/*/itoa-* $1/.cargo; chmod -R a+rX $1/.cargo"
        );
        assert!(
            std::process::Command::new("sh")
                .args(["-ec", &script, "-", &p.text("../home")])
                .status()
                .unwrap()
                .success()
        );
        let hidden = credentials(p, &[".cargo/credentials.toml", ".cargo/config.toml"]);
        let archive = p.listing("../home/.cargo/registry/cache").pop().unwrap();
        let version = archive.file_stem().unwrap().to_str().unwrap().trim_start_matches("itoa-");

        p.write(
            "Cargo.toml",
            format!(
                "[package]\nname = 'app'\nedition = '2021'\n[dependencies]\nitoa = '={version}'\npart.path = 'part'\n"
            ),
        );
        p.write("build.rs", "fn main() {}");
        p.write("src/lib.rs", "/// ```\n/// assert_eq!(app::text(), \"7\");\n/// ```\npub fn text() -> String { itoa::Buffer::new().format(part::SEVEN).into() }\n#[test] fn works() { assert_eq!(text(), \"7\") }");
        p.write("part/Cargo.toml", "[package]\nname = 'part'\nedition = '2021'");
        p.write("part/src/lib.rs", "pub const SEVEN: u8 = 7;");
        let variables = p.rust_variables();
        let variables = variables.each_ref().map(|(name, value)| (*name, value.as_str()));
        let before = p.listing("../home/.cargo");
        let line = format!("{hidden} ! touch {} 2>/dev/null; cargo test --offline", archive.display());
        let run = confined(p, &variables, &["--preset", "cargo", "--state", "../state"], &line).succeeded();
        assert_eq!(run.stdout.matches("1 passed").count(), 2, "{run:?}");
        assert!(p.listing("../state").iter().any(|path| path.ends_with("src/lib.rs")), "what was unpacked is kept");
        assert_eq!(p.listing("../home/.cargo"), before);

        let command = ["exec", "--timeout", "10m", "--rw", ".", "--allow-process", "--", "cargo", "test", "--offline"];
        Run::of(p.command("touba", &command).envs(variables)).succeeded();
    });
}

#[test]
fn go_tests_a_module_with_a_dependency_from_the_hosts_cache() {
    on_main_hosts(|p| {
        let (module, published) = ("example.invalid/seven", "../proxy/example.invalid/seven/@v");
        p.write(format!("../source/{module}@v1.0.0/go.mod"), format!("module {module}\n"));
        p.write(format!("../source/{module}@v1.0.0/seven.go"), "package seven\nconst Seven = 7\n");
        p.write(format!("{published}/v1.0.0.mod"), format!("module {module}\n"));
        p.write(format!("{published}/v1.0.0.info"), r#"{"Version": "v1.0.0"}"#);
        p.write("go.mod", format!("module app\ngo 1.18\nrequire {module} v1.0.0\n"));
        p.write(
            "app_test.go",
            format!(
                "package app\nimport (\"net/http/httptest\"; \"testing\"; \"{module}\")\nfunc TestSeven(t *testing.T) {{\n\
                 server := httptest.NewServer(nil); defer server.Close()\n\
                 if _, err := server.Client().Get(server.URL); err != nil || seven.Seven != 7 {{ t.Fatal(err) }}\n}}\n"
            ),
        );
        let zip = "import glob, sys, zipfile; z = zipfile.ZipFile(sys.argv[1], 'w'); [z.write(f) for f in glob.glob('*/*/*')]; z.close()";
        let fetch = format!("GOPROXY=file://{} GONOSUMDB=* GOFLAGS=-modcacherw go mod tidy", p.text("../proxy"));
        p.sh(&format!(
            "(cd ../source; python3 -c \"{zip}\" {published}/v1.0.0.zip) && {fetch} && rm -r ../proxy ~/.cache/go-build"
        ))
        .succeeded();

        let hidden = credentials(p, &[".netrc", ".config/go/env"]);
        let go = |flags: &[&str], line: &str| {
            confined(p, &[], &[&["--preset", "go"], flags].concat(), &format!("{hidden} {line}")).succeeded().stdout
        };
        assert!(go(&[], "go test ./...").starts_with("ok"));
        // Vetting the standard library takes most of the time, and the line above has shown that it works.
        let with_state = || go(&["--state", "../state", "--env", "GOFLAGS=-modcacherw"], "go test -vet=off ./...");
        assert!(!with_state().contains("(cached)"));
        assert!(with_state().contains("(cached)"));
        assert!(!p.exists("../home/.cache/go-build"));
    });
}

fn node_project(p: &Project, manager: &str, lock: &str) -> String {
    let fixture = installed(manager);
    for name in ["package.json", lock] {
        p.write(name, std::fs::read(Path::new(&fixture).join(name)).unwrap());
    }
    p.write("test.js", "require('assert')(new (require('ajv'))().validate({}, 1)); console.log('passed')");
    credentials(p, &[".npmrc", ".config/pnpm/rc"])
}

#[test]
fn npm_installs_from_the_hosts_cache_and_tests() {
    on_main_hosts(|p| {
        let hidden = node_project(p, "npm", "package-lock.json");
        let line = format!("{hidden} npm ci --offline --no-audit; npm test; npx --version");
        assert!(
            confined(p, &[("npm_config_cache", &installed("npm-cache"))], &["--preset", "npm"], &line)
                .succeeded()
                .stdout
                .contains("passed")
        );
        assert_ne!(confined(p, &[], &["--preset", "npm"], &line).status, 0, "the packages came from that cache");
    });
}

#[test]
fn pnpm_installs_from_the_hosts_store_and_tests() {
    on_main_hosts(|p| {
        let hidden = node_project(p, "pnpm", "pnpm-lock.yaml");
        let (path, home) = (path_with(p, &installed("tools/node_modules/.bin")), installed("pnpm-home"));
        let variables = [("PATH", path.as_str()), ("PNPM_HOME", &home)];
        confined(p, &variables, &["--preset", "pnpm"], &format!("{hidden} pnpm install --offline --frozen-lockfile"))
            .succeeded();
        let test = ["exec", "--timeout", "10m", "--rw", ".", "--preset", "pnpm", "--", "pnpm", "test"];
        assert!(Run::of(p.command("touba", &test).env("PATH", &path)).succeeded().stdout.contains("passed"));
    });
}
