//! Landlock and the broker, with no mount behind them.

use nix::sys::signal::SIGKILL;
use touba_tests::{Running, eventually};

use super::{on_both_hosts, project};

/// The broker sees no `open` that starts at a descriptor, so this leaves Landlock on its own.
const HERE: &str = "here = os.open('.', os.O_PATH)";

#[test]
fn landlock_alone_keeps_what_is_not_granted() {
    on_both_hosts(|p| {
        p.write("private/key", "key");
        let ways = [
            "os.open('private/key', os.O_RDONLY, dir_fd=here)",
            "os.open('private/key', os.O_WRONLY, dir_fd=here)",
            "os.open('private/key', 3, dir_fd=here)",
            "os.open('private', os.O_RDONLY, dir_fd=here)",
            "os.open('.', os.O_RDONLY, dir_fd=here)",
            "open('/proc/self/net/tcp')",
            "open('/proc/self/fd/%d' % os.open('private/key', os.O_PATH))",
            "open('/proc/self/root' + os.path.abspath('private/key'))",
            "open('/proc/self/mountinfo')",
        ];
        let ways = ways.map(|way| format!("{HERE}; {way}"));
        p.expect_denied(&["--allow-process"], &ways.each_ref().map(|way| (way.as_str(), "EACCES")));
        // `stat` agrees with `open`, also behind a link.
        p.sh("mkdir shown; ln -s ../private shown/link").succeeded();
        p.expect_denied(&["--read", "shown"], &[("os.stat(os.path.abspath('shown/link/key'))", "ENOENT")]);
        // The threat model gives this up.
        p.expect(&[], &[(&format!("{HERE}; os.stat('private/key', dir_fd=here).st_size"), "=3")]);
    });
}

#[test]
fn metadata_changes_only_where_the_handler_may_write() {
    on_both_hosts(|p| {
        p.sh("mkdir out; touch private read out/file; chmod 644 private read; ln -s ../private out/link").succeeded();
        let flags = ["--rw", "out", "--read", "read"];
        let changes = |name: &str| {
            [
                format!("os.chmod('{name}', 0o600)"),
                format!("os.chmod('/proc/self/fd/%d' % os.open('{name}', os.O_PATH), 0o600)"),
                format!("{HERE}; os.chmod('{name}', 0o600, dir_fd=here)"),
                format!("os.chown('{name}', -1, os.getgid())"),
                format!("os.utime('{name}', (1, 2))"),
            ]
        };
        for name in ["private", "read", "out/link", "out/../private"] {
            p.expect(&flags, &changes(name).each_ref().map(|change| (change.as_str(), "EPERM")));
        }
        p.expect(&flags, &changes("out/file").each_ref().map(|change| (change.as_str(), "ok")));
        p.expect(
            &flags,
            &[
                ("os.stat('out/file').st_mtime, oct(os.stat('out/file').st_mode)", "=(2.0, '0o100600')"),
                ("os.utime('out/link', (3, 4), follow_symlinks=False); os.lstat('out/link').st_mtime", "=4.0"),
                ("os.chmod('/dev/null', 0o666)", "EPERM"),
                ("os.chmod('out/file', 0o2600)", "EPERM"),
                ("os.chmod('out', 0o2755)", "ok"),
                ("os.getxattr('read', 'user.x')", "ENOTSUP"),
            ],
        );
        assert_eq!([p.mode("private"), p.mode("read")], [0o644; 2]);
        assert!(p.path("private").metadata().unwrap().modified().unwrap().elapsed().unwrap().as_secs() < 3600);
    });
}

#[test]
fn a_swapped_link_changes_nothing_outside() {
    const RACE: &str = "
import os, threading
def handle(_):
    def swap():
        for turn in range(4000):
            os.symlink(['own', '../private'][turn % 2], 'out/next')
            os.rename('out/next', 'out/link')
    swapper, results = threading.Thread(target=swap), set()
    swapper.start()
    while swapper.is_alive():
        try: results.add(os.chmod('out/link', 0o600))
        except PermissionError: results.add('denied')
        except FileNotFoundError: pass
    return len(results)";
    let p = project();
    p.sh("mkdir out; touch private out/own; chmod 644 private").succeeded();
    p.write("race.py", RACE);
    assert_eq!(p.touba(&["call", "race.py", "--rw", "out", "--timeout", "5m"]).value(), 2);
    assert_eq!([p.mode("private"), p.mode("out/own")], [0o644, 0o600]);
}

#[test]
fn only_what_may_be_read_can_be_watched() {
    on_both_hosts(|p| {
        p.mkdir("private");
        p.mkdir("out");
        let watch = |name: &str| {
            format!(
                "fd = syscall({}, 0); syscall({}, fd, b'{name}', 256)",
                libc::SYS_inotify_init1,
                libc::SYS_inotify_add_watch
            )
        };
        p.expect_denied(&["--write", "out"], &[(&watch("private"), "EACCES"), (&watch("out"), "EACCES")]);
        p.expect(
            &["--rw", "out"],
            &[(&format!("{}; open('out/a', 'w'); os.read(fd, 99)[16:17]", watch("out")), "=b'a'")],
        );
    });
}

#[test]
fn a_call_opens_only_the_terminals_that_it_has_made() {
    const OUTSIDE: &str = "import os, subprocess, sys
subprocess.run([*sys.argv[1:], 'python3', 'inside.py', os.ttyname(os.openpty()[1])])";
    const INSIDE: &str = "import os, sys
own = os.openpty(); os.write(os.open(os.ttyname(own[1]), os.O_RDWR), b'x'); print(os.read(own[0], 1))
try: os.open(sys.argv[1], os.O_RDWR); print('opened')
except PermissionError: print('denied')";
    on_both_hosts(|p| {
        p.write("inside.py", INSIDE);
        assert_eq!(p.bare("python3", &["-c", OUTSIDE, "touba", "exec", "--dev", "--"]).stdout, "b'x'\ndenied\n");
        assert_eq!(p.bare("python3", &["-c", OUTSIDE]).stdout, "b'x'\nopened\n");
    });
}

#[test]
fn programs_find_their_account_their_own_processes_and_semaphores() {
    on_both_hosts(|p| {
        let pool = "import multiprocessing; print(multiprocessing.get_context('forkserver').Pool(1).map(abs, [-1]))";
        let line =
            format!(r#"whoami; grep -c ^Pid: /proc/self/status; ps -eo comm= > ps; cat ps; python3 -c "{pool}""#);
        assert_eq!(
            p.touba(&["exec", "--dev", "--", "bash", "-c", &line]).succeeded().stdout,
            "touba\n1\nbash\nps\n[1]\n"
        );
    });
}

#[test]
fn scratch_space_is_removed_whatever_a_handler_made_of_it() {
    const DIG: &str = "import os, time
os.chdir(os.environ['TMPDIR'])
for _ in range(1500): os.mkdir('a'); os.chdir('a')
os.chmod(os.environ['TMPDIR'], 0)
print(flush=True); time.sleep(float(input()))";
    let p = project();
    let is_clean = || p.path("../home/.cache/touba/run").read_dir().unwrap().next().is_none();
    let dig = format!("exec touba exec --timeout 5m -- python3 -c \"{DIG}\" >dug");
    p.sh(&format!("{dig} <<<0")).succeeded();
    assert!(is_clean());

    // After a kill, the next supervisor removes what the launcher could not.
    p.write("dug", "");
    let running = Running::start(&mut p.command("bash", &["-c", &format!("{dig} <<<60")]));
    assert!(eventually(60, || !p.read("dug").is_empty()));
    running.signal(SIGKILL);
    assert!(eventually(5, || p.processes().is_empty()) && !is_clean());
    p.touba(&["exec", "--", "true"]).succeeded();
    assert!(is_clean());
}

#[test]
fn a_call_cannot_find_anothers_scratch_space() {
    on_both_hosts(|p| {
        let above = "above = os.path.normpath(os.environ['TMPDIR'] + '/../../..')";
        let list = format!("{above}; os.open('.', os.O_RDONLY, dir_fd=os.open(above, os.O_PATH))");
        let (by_the_broker, open_up) =
            (format!("{above}; os.listdir(above)"), format!("{above}; os.chmod(above, 0o700)"));
        p.expect(
            &[],
            &[
                (&list, "EACCES"),
                (&by_the_broker, "ENOENT"),
                (&open_up, "EPERM"),
                ("os.listdir(os.environ['TMPDIR'])", "=[]"),
            ],
        );
    });
}

#[test]
fn a_directory_above_a_grant_shows_no_name_that_the_host_adds() {
    const LIST: &str = "import os
up = os.open('up', os.O_RDONLY); print(flush=True); input(); print(sorted(os.listdir(up)))";
    const ADD: &str = "import subprocess, sys
inside = subprocess.Popen(sys.argv[1:], stdin=-1, stdout=-1, text=True)
inside.stdout.readline(); open('up/private', 'w'); print(inside.communicate('go')[0], end='')";
    let p = project();
    p.mkdir("up/shown");
    let confined = p.bare("python3", &["-c", ADD, "touba", "exec", "--read", "up/shown", "--", "python3", "-c", LIST]);
    assert_eq!(confined.stdout, "['shown']\n");
    assert_eq!(p.bare("python3", &["-c", ADD, "python3", "-c", LIST]).stdout, "['private', 'shown']\n");
}

#[test]
fn an_unreadable_directory_in_scratch_space_does_not_end_the_call() {
    let p = project();
    p.mkdir("out");
    let code = "import os, time; os.mkdir(os.environ['TMPDIR'] + '/closed', 0)
open('out/large', 'wb').write(bytes(32 << 20)); time.sleep(0.5)";
    p.touba(&["exec", "--write", "out", "--max-temp", "1M", "--", "python3", "-c", code]).succeeded();
}

#[test]
fn a_write_grant_that_holds_an_sdks_copy_is_refused() {
    let p = project();
    p.write("out/touba", "");
    let words = ["exec", "--output", "json", "--rw", "out", "--", "true"];
    p.touba(&words).succeeded();
    let refused = p.touba_with(("TOUBA_SDK_COPY", &p.text("out/touba")), &words);
    assert_eq!(refused.json()["error"]["code"], "HandlerSandboxUnsupportedPolicy");
}
