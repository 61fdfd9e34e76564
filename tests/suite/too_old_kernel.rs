//! For a kernel whose Landlock is really too old.

use touba_tests::on_every_host;

#[test]
#[ignore = "needs Linux 6.1: run `make test-kernels`"]
fn every_launch_is_refused() {
    on_every_host(|p| {
        p.mkdir("out");
        p.write("mark.py", "open('out/ran', 'w')");
        let touch = ["--write", "out", "--output", "json", "--", "touch", "out/ran"];
        for command in [&["exec"][..], &["call"], &["policy", "check"]] {
            p.touba(&[command, &touch].concat()).refused("Unavailable", &["ABI 2", "6.2"]);
        }
        p.touba(&["call", "--write", "out", "mark.py"]).refused("Unavailable", &["ABI 2"]);
        p.touba_with(("TOUBA_MAX_LANDLOCK_ABI", "9"), &[&["exec"], &touch[..]].concat())
            .refused("Unavailable", &["ABI 2"]);
        assert_eq!(p.touba(&["probe"]).status, 125);
        assert!(!p.exists("out/ran"));

        // It is Touba that refuses: bubblewrap alone works here.
        p.bare("bwrap", &["--unshare-user", "--dev-bind", "/", "/", "touch", "out/ran"]).succeeded();
        assert!(p.exists("out/ran"));
    });
}
