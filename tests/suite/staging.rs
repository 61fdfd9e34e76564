//! Large code inventories, which are copied into the cache once.

use std::path::PathBuf;

use touba_tests::{Project, Running, on_main_hosts, project};

const TREES: &str = "../home/.cache/touba/stage-v1/trees";

fn inventory(p: &Project, count: usize) {
    for index in 0..count {
        p.write(format!("src/p{}/m{index}.py", index % 50), format!("value = {index}"));
    }
    p.write("src/tool.py", "import p7.m7\ndef handle(_): return p7.m7.value");
}

fn call(p: &Project) -> serde_json::Value {
    p.touba(&["call", "--code", "src", "src/tool.py"]).value()
}

fn trees(p: &Project) -> Vec<PathBuf> {
    std::fs::read_dir(p.path(TREES)).unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn thousands_of_files_take_one_mount_and_hide_no_grant() {
    on_main_hosts(|p| {
        inventory(p, 5000);
        p.write("src/p1/notes.txt", "");
        p.write("src/p2/data/file", "x");
        p.mkdir("src/out");
        p.expect(
            &["--code", "src/**/*.py", "--read", "src/p2/data", "--write", "src/out"],
            &[
                ("sum(len(files) for _, _, files in os.walk('src/p3'))", "=100"),
                ("sum('/src' in line for line in open('/proc/self/mountinfo'))", "=3"),
                ("open('src/p49/m4999.py').read()", "=value = 4999"),
                ("open('src/p2/data/file').read()", "=x"),
                ("open('src/out/new', 'w')", "ok"),
                ("os.stat('src/p1/notes.txt')", "ENOENT"),
                ("open('src/p1/m1.py', 'a')", "EROFS"),
            ],
        );
        assert!(p.exists("src/out/new"));
    });
}

#[test]
fn a_changed_file_is_never_served_stale() {
    let p = project();
    inventory(&p, 60);
    let file = p.path("src/p7/m7.py");
    let modified = file.metadata().unwrap().modified().unwrap();
    // The same size, inode and modification time, with and without time for the stamp to settle.
    for value in 10..30 {
        std::fs::write(&file, format!("value = {value}")).unwrap();
        std::fs::File::options().write(true).open(&file).unwrap().set_modified(modified).unwrap();
        std::thread::sleep(std::time::Duration::from_millis(value % 2 * 40));
        assert_eq!(call(&p), value);
    }
    std::fs::remove_file(&file).unwrap();
    assert_eq!(
        p.touba(&["call", "--code", "src", "src/tool.py"]).failure("ProcessError")["class"],
        "ModuleNotFoundError"
    );
}

#[test]
fn an_unchanged_inventory_is_reused_and_a_damaged_copy_is_not() {
    let p = project();
    inventory(&p, 60);
    std::thread::sleep(std::time::Duration::from_millis(50));
    let stages = || {
        p.touba_with(("TOUBA_LOG", "debug"), &["call", "--code", "src", "src/tool.py"])
            .succeeded()
            .stderr
            .contains("staging")
    };
    assert_eq!([stages(), stages()], [true, false]);
    for damage in ["echo -n 'value = 8' > p7/m7.py", "rm p7/m7.py", "mkdir p7/m7; echo 'value = 9' > p7/m7/__init__.py"]
    {
        std::thread::sleep(std::time::Duration::from_millis(20));
        p.sh(&format!("cd {TREES}/*/tree && {damage}")).succeeded();
        assert_eq!((call(&p), trees(&p).len()), (7.into(), 1));
    }
}

#[test]
fn the_cache_is_bounded_and_spares_what_is_in_use() {
    let p = project();
    inventory(&p, 20);
    p.mkdir("sync");
    p.write("src/wait.py", "import os, time\ndef handle(_):\n    open('sync/ready', 'w')\n    while not os.path.exists('sync/go'): time.sleep(0.05)\n    return open('src/p7/m7.py').read()");
    let waiting = Running::start(
        &mut p.command("touba", &["call", "--timeout", "10m", "--rw", "sync", "--code", "src", "src/wait.py"]),
    );
    assert!(touba_tests::eventually(20, || p.exists("sync/ready")));

    // Four at a time, each staging the same new tree while the others evict.
    for value in 0..70 {
        p.write("src/p7/m7.py", format!("value = {value}"));
        let mut command = p.command("touba", &["exec", "--code", "src", "--", "cat", "src/p7/m7.py"]);
        for running in [(); 4].map(|()| Running::start(&mut command)) {
            assert_eq!(running.finish().succeeded().stdout, format!("value = {value}"));
        }
    }
    let finished = trees(&p).iter().filter(|tree| !tree.to_str().unwrap().contains("draft-")).count();
    assert!((60..=65).contains(&finished), "{finished}");
    p.write("sync/go", "");
    assert_eq!(waiting.finish().value(), "value = 7");
}

#[test]
fn a_large_file_is_bound_and_not_copied() {
    let p = project();
    inventory(&p, 60);
    p.sh("truncate -s 100G src/sparse").succeeded();
    p.expect(&["--code", "src"], &[("os.stat('src/sparse').st_size >> 30", "=100")]);
    assert!(p.listing(TREES).iter().all(|path| path.metadata().unwrap().len() < 1 << 20));
    p.sh("cd src; seq 200 | xargs truncate -s 15M").succeeded();
    p.touba(&["call", "--code", "src", "src/tool.py"]).refused("UnsupportedPolicy", &["2 GiB"]);
}

#[test]
fn without_a_cache_the_same_files_are_shown() {
    on_main_hosts(|p| {
        inventory(p, 60);
        let no_cache =
            "unshare -rm sh -c 'mount -t tmpfs -o ro none $HOME; mount -t tmpfs -o ro none /var/tmp; \"$@\"' -";
        let call = || p.sh(&format!("{no_cache} touba call --code src src/tool.py"));
        assert_eq!(call().value(), 7);
        inventory(p, 2000);
        call().refused("UnsupportedPolicy", &["XDG_CACHE_HOME"]);
    });
}
