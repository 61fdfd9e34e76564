use std::time::Instant;

use touba_tests::{Mode, on_every_host, patience};

#[test]
fn the_deadline_ends_even_a_handler_that_resists() {
    on_every_host(|p| {
        p.write("stubborn.py", "import signal, time\nsignal.signal(signal.SIGTERM, signal.SIG_IGN)\ndef handle(seconds): time.sleep(seconds)");
        let began = Instant::now();
        let run = p.call(&["--timeout", "400ms", "stubborn.py", "--input", "600"]);
        run.failure("Timeout");
        assert!(p.host.mode != Mode::Cold || run.status == 124 && run.stderr.contains("--timeout"), "{run:?}");
        assert!(began.elapsed() < patience(20));
        assert!(run.json()["duration_ms"].as_u64().unwrap() >= 400);
        p.call(&["--timeout", "2d", "stubborn.py", "--input", "0.5"]).succeeded();

        p.write("never_loads.mjs", "while (true);");
        p.touba(&["call", "--timeout", "300ms", "never_loads.mjs"]).failure("Timeout");
    });
}

#[test]
fn sigterm_comes_before_sigkill() {
    on_every_host(|p| {
        let timeout = format!("{}s", patience(1).as_secs());
        let script = "trap 'echo cleaned up; exit 0' TERM; sleep 600 & wait";
        let run = p.touba(&["exec", "--timeout", &timeout, "--allow-process", "--", "sh", "-c", script]);
        assert_eq!((run.status, run.stdout.as_str()), (124, "cleaned up\n"));
        assert!(run.stderr.contains("--timeout"));
    });
}

#[test]
fn captured_output_keeps_its_head_and_tail() {
    on_every_host(|p| {
        let print = "import sys; print('head' + '😀' * 100_000 + 'tail'); print('short', file=sys.stderr)";
        let run = |limit| {
            p.touba(&["exec", "--output", "json", "--max-output", limit, "--", "python3", "-c", print])
                .succeeded()
                .json()
        };
        let (cut, whole) = (run("1001"), run("1MiB"));
        let text = cut["stdout"].as_str().unwrap();
        assert!(
            text.len() <= 1001
                && text.starts_with("head😀")
                && text.ends_with("😀tail\n")
                && !text.contains('\u{fffd}')
        );
        assert!(cut["stdout_truncated"] == true && cut["stderr_truncated"] == false && cut["stderr"] == "short\n");
        assert!(whole["stdout_truncated"] == false && whole["stdout"].as_str().unwrap().len() == 400_009);
    });
}

#[test]
fn input_and_result_are_bounded() {
    on_every_host(|p| {
        p.write("sized.py", "def handle(size): return 'x' * int(size)");
        let call = |input| p.call(&["--max-payload", "100", "sized.py", "--input", input]);
        assert_eq!(call("98").value().as_str().unwrap().len(), 98);
        call("99").failure("OutputTooLarge");
        let padded = |length: usize| format!("\"{:0>length$}\"", 1);
        let (fits, too_long) = (padded(98), padded(99));
        assert_eq!(call(&fits).value(), "x");
        call(&too_long).failure("PayloadTooLarge");
        p.touba(&["call", "sized.py", "--input", "@/dev/zero"]).failure("PayloadTooLarge");
        p.call(&["--", "yes"]).failure("OutputTooLarge");
    });
}
