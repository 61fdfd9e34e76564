//! git acts in a sandbox as it does outside, or the difference is named.

use touba_tests::{Project, Run, on_main_hosts, project};

fn confined(p: &Project, flags: &[&str], line: &str) -> Run {
    p.touba(&[&["exec", "--rw", ".", "--preset", "git"], flags, &["--", "sh", "-ec", line]].concat())
}

fn add_to_settings(p: &Project, text: &str) {
    p.write("../home/.gitconfig", p.read("../home/.gitconfig") + text);
}

#[test]
fn the_callers_ignored_files_attributes_and_harmless_settings_apply() {
    on_main_hosts(|p| {
        p.init_git();
        p.write("../home/.config/git/ignore", "*.private");
        p.write("../home/attributes", "*.txt text\n");
        p.write("../home/work", "[user]\nemail = work@example.invalid\n");
        p.write("../home/other", "[user]\nemail = other@example.invalid\n");
        add_to_settings(
            p,
            "[core]\nattributesFile = ~/attributes\n[pull]\nrebase\n[url \"https://token@a.test\"]\ninsteadOf = b\n\
             [includeIf \"gitdir:project/\"]\npath = work\n[includeIf \"gitdir:~/elsewhere/\"]\npath = other\n",
        );
        p.write("key.private", "");
        p.write("note.txt", "a\r\n");
        let line = "git add -A 2>/dev/null; git ls-files --eol; git config user.email; git config --bool pull.rebase";
        let run = confined(p, &[], line).succeeded();
        assert!(run.stderr.is_empty() && run.stdout.contains("i/lf") && run.stdout.contains("work@"), "{run:?}");
        assert_eq!(run.stdout, p.sh(&format!("git read-tree --empty; {line}")).succeeded().stdout);

        let listed = confined(p, &[], "git config --list").stdout;
        let shown = p.touba(&["policy", "show", "--preset", "git"]).stdout;
        assert!(shown.contains("url.*.insteadof") && !(listed + &shown).contains("token"));
    });
}

#[test]
fn a_setting_that_cannot_be_applied_is_named() {
    let p = project();
    p.init_git();
    p.write("../home/list", "");
    add_to_settings(&p, "[filter \"strip\"]\nclean = strip\n");
    assert_eq!(confined(&p, &[], "git status").succeeded().stderr, "");

    add_to_settings(&p, "[commit]\ngpgsign\n[core]\nhooksPath = ~/hooks\n[includeIf \"onbranch:a\"]\npath = more\n");
    p.write(".gitattributes", "*.ipynb filter=strip\n");
    p.sh("git config core.excludesFile '~/list'").succeeded();
    let said = confined(&p, &[], "git status").succeeded().stderr;
    for part in ["not signed", "core.hooksPath", "filter=strip", "home/more", "home/list"] {
        assert!(said.contains(part), "{part} is not in {said}");
    }
}

#[test]
fn a_link_that_a_command_could_change_fetches_no_file_as_the_list_of_ignored_ones() {
    let p = project();
    p.init_git();
    p.write("../home/key", "private");
    p.link("ignore", p.path("../home/key"));
    p.link("../home/.config/git/ignore", p.path("ignore"));
    let read = "cat $(git config core.excludesFile)";
    let run = confined(&p, &[], read).succeeded();
    assert!(!run.stdout.contains("private") && run.stderr.contains("is a link"), "{run:?}");
    assert!(p.touba(&["exec", "--preset", "git", "--", "sh", "-c", read]).stdout.contains("private"));
}

#[test]
fn branches_are_renamed_tracked_and_deleted_and_no_other_setting_changes() {
    on_main_hosts(|p| {
        p.init_git();
        p.sh("git branch -m main; git clone -q --bare . ../remote; git remote add origin ../remote; git fetch -q")
            .succeeded();
        let before = p.read(".git/config");
        let line = "git switch -qc a origin/main; git branch -m b; git branch c; git branch -qD c";
        assert_eq!(confined(p, &[], line).succeeded().stderr, "");
        assert_eq!(p.sh("git rev-parse --abbrev-ref b@{upstream}").stdout, "origin/main\n");
        assert_eq!(p.execute(&["git", "branch", "-m", "c"])["stderr"], "");
        assert_eq!(confined(p, &[], "git switch -q main; git branch -qD c").succeeded().stderr, "");
        assert_eq!(p.read(".git/config"), before);

        let tracking = "git config branch.main.remote origin";
        for (flags, line) in [
            (&[][..], "git config core.fsmonitor x"),
            (&[], "git config branch.main.remote https://elsewhere.test"),
            (&[], "git remote remove origin"),
            (&[], "git config -f .git/config.lock core.bare false; mv .git/config.lock .git/config"),
            (&["--protect", ".git/config"], tracking),
        ] {
            assert_ne!(confined(p, &[flags, &["--preset", "shell"]].concat(), line).status, 0, "{line}");
            assert_eq!(p.read(".git/config"), before, "{line}");
            p.sh("rm -f .git/config.lock").succeeded();
        }
        confined(p, &[], tracking).succeeded();
    });
}

/// Otherwise a reader could get the start of one text and the end of another, and so a setting that is in neither.
#[test]
fn the_settings_of_branches_are_not_written_while_the_host_reads_them() {
    on_main_hosts(|p| {
        p.init_git();
        let (before, line) = (p.read(".git/config"), "git config branch.a.rebase true");
        let reader = std::fs::File::open(p.path(".git/config")).unwrap();
        assert_ne!(confined(p, &[], line).status, 0);
        assert_eq!(p.read(".git/config"), before);
        drop(reader);
        confined(p, &[], line).succeeded();
    });
}

#[test]
fn a_stash_leaves_a_guarded_file_that_is_untracked_and_says_so() {
    on_main_hosts(|p| {
        p.write(".vscode/tasks.json", "{}");
        p.write(".gitignore", "prumo.json\n");
        p.init_git();
        for name in ["touba.project.json", "prumo.json", ".vscode/settings.json", "note.txt"] {
            p.write(name, "{}");
        }
        let run = confined(p, &[], "git stash -qu; test ! -e note.txt; git stash pop -q").succeeded();
        assert!(p.exists("note.txt") && p.exists("touba.project.json"));
        let named: Vec<_> = run.stderr.lines().filter_map(|line| line.split(' ').nth(6)).collect();
        assert_eq!(named, [".vscode/settings.json", "touba.project.json"], "{run:?}");
    });
}

#[test]
fn a_partial_clone_and_a_shared_repository_keep_their_settings() {
    let p = project();
    p.write("note.txt", "");
    p.init_git();
    p.sh("git config uploadpack.allowFilter true").succeeded();
    let source = format!("file://{}", p.text(""));
    for words in [&["git", "clone", "-q", "--filter=blob:none", &source, "a"][..], &["git", "init", "--shared", "b"]] {
        let outcome = p.execute(words);
        assert!(outcome["ok"] == true && outcome.get("set_aside").is_none(), "{outcome}");
    }
    assert!(p.read("a/.git/config").contains("blob:none") && p.mode("b/.git/objects") == 0o2775);
}

#[test]
fn requests_that_race_leave_a_whole_config() {
    let p = project();
    p.init_git();
    let before = p.read(".git/config");
    let code = "import os\nold = open('.git/config').read(); os.fork(); os.fork(); own = f'.git/{os.getpid()}'\n\
                for turn in range(300):\n    \
                open(own, 'w').write('[branch \"a\"]\\n\\trebase = true\\n' * (turn % 40) + old)\n    \
                try: os.rename(own, '.git/config.lock'); os.rename('.git/config.lock', '.git/config')\n    \
                except OSError: pass\n\
                try:\n    while os.wait(): pass\nexcept ChildProcessError: pass";
    p.touba(&["exec", "--dev", "--", "python3", "-c", code]).succeeded();
    assert_eq!(p.read(".git/config").replace("[branch \"a\"]\n\trebase = true\n", ""), before);
}
