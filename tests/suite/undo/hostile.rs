//! Links that are planted, and directories that are swapped, while Touba scans and restores.

use std::fs;
use std::os::unix::fs::symlink;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use nix::fcntl::{AT_FDCWD, RenameFlags, renameat2};
use touba_tests::{Dice, on_main_hosts};

use super::{UNDOABLE, fingerprint_of, store_holds, undo};

#[test]
fn nothing_outside_is_read_or_written_while_directories_are_swapped_for_links() {
    on_main_hosts(|p| {
        for (directory, text) in [("../outside", "outside-content"), ("d0", "a"), ("d1", "b")] {
            for number in 0..40 {
                p.write(format!("{directory}/f{number}"), format!("{text} {number}"));
                p.write(format!("{directory}/sub/f{number}"), format!("{text} {number}"));
            }
        }
        p.write("../outside/outside-name", "");
        p.sh("chmod 500 ../outside/sub; chmod 400 ../outside/f1").succeeded();
        let before = fingerprint_of(p, "../outside");

        let is_over = AtomicBool::new(false);
        let swap = || {
            let (mut dice, link, mut swaps) = (Dice(18), p.path("../link"), 0);
            for _ in (0..10_000_000).take_while(|_| !is_over.load(Relaxed)) {
                let (inside, outside) = dice.pick(&[("d0", ""), ("d1", ""), ("d0/sub", "sub"), ("d1/f1", "f1")]);
                let exchange = || renameat2(AT_FDCWD, &link, AT_FDCWD, &p.path(inside), RenameFlags::RENAME_EXCHANGE);
                // An undo may have put a link back, through which this thread must not swap.
                let is_reachable =
                    p.path(inside).parent().is_some_and(|above| above.symlink_metadata().is_ok_and(|it| it.is_dir()));
                let _ = fs::remove_dir_all(&link).or_else(|_| fs::remove_file(&link));
                symlink(p.path("../outside").join(outside), &link).unwrap();
                if is_reachable && !p.path(inside).is_symlink() && exchange().is_ok() {
                    std::thread::sleep(std::time::Duration::from_micros(dice.below(300) as u64));
                    swaps += usize::from(exchange().is_ok());
                }
                std::thread::sleep(std::time::Duration::from_micros(dice.below(300) as u64));
            }
            swaps
        };
        let (swaps, restored) = std::thread::scope(|scope| {
            let swapper = scope.spawn(swap);
            let mut restored = 0;
            for round in 0..12 {
                let line = format!(
                    "for f in d?/f? d?/sub/f?; do echo {round} > $f; done; rm d?/f3? d?/sub/f3?; chmod 700 d?/f1?"
                );
                p.touba(&[&UNDOABLE[..], &["--", "sh", "-c", &line]].concat());
                restored += undo(p, &["--force"]).json()["changes"]["changed"]["count"].as_u64().unwrap_or(0);
            }
            is_over.store(true, Relaxed);
            (swapper.join().unwrap(), restored)
        });
        assert!(swaps > 100 && restored > 0, "{swaps} {restored}");
        assert_eq!(fingerprint_of(p, "../outside"), before);
        assert!(!store_holds(p, "outside-content") && !store_holds(p, "outside-name"));
        p.sh("chmod 700 ../outside/sub");
    });
}

#[test]
fn a_link_in_the_place_of_a_directory_is_not_followed_even_by_force() {
    on_main_hosts(|p| {
        p.write("d/file", "inside");
        p.write("../outside/file", "outside");
        super::change(p, "echo changed > d/file");
        p.sh("rm -r d; ln -s ../outside d").succeeded();
        undo(p, &[]).problem("WorkspaceUndoConflict", &["d is no longer a directory"]);
        undo(p, &["--force"]).succeeded();
        assert!(p.read("../outside/file") == "outside" && p.read("d/file") == "inside" && !p.path("d").is_symlink());
    });
}
