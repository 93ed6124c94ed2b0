use stint_wire::frame::Frame;
use stint_wire::guest::*;

use crate::harness::{Guest, code, eventually, shell};

fn count(guest: &Guest, name: &str) -> usize {
    guest.sh("cat /proc/[0-9]*/comm 2>/dev/null; true").lines().filter(|&line| line == name).count()
}

fn background(guest: &Guest, spawn: Spawn) -> String {
    match guest.ask(Request::Spawn(Spawn { kind: ProcessKind::Background, attach: false, ..spawn })) {
        Reply::Started { process, .. } => process.id,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_command_starts_clean_in_an_image_without_etc() {
    let guest = Guest::boot();
    let script =
        "cat; id -un; pwd; umask; ls /proc/self/fd; cat /proc/self/oom_score_adj; echo e >/dev/stderr";
    let output = guest.sh(&format!("exec 2>&1; {script}"));
    assert_eq!(output, "runtime\n/workspace\n0022\n0\n1\n2\n3\n1000\ne\n");
    let masks = guest.sh("grep -E 'Sig(Blk|Ign)' /proc/self/status");
    assert_eq!(masks, "SigBlk:\t0000000000000000\nSigIgn:\t0000000000000000\n");
    assert_eq!(guest.sh("cat /etc/machine-id"), "0123456789abcdef0123456789abcdef\n");
}

#[test]
fn it_boots_with_fifos_in_etc_and_a_full_disk() {
    let fill =
        "mkdir etc; mkfifo etc/passwd etc/group etc/hosts etc/machine-id; cat dev/zero >fill 2>&- || true";
    // Not a shell, which would itself wait on /etc/passwd.
    let repair = Command::Argv(["rm", "/etc/passwd", "/etc/group", "/fill"].map(Into::into).to_vec());
    let guest = Guest::boot_after(fill);
    let (_, process) =
        guest.run(Spawn { command: repair, user: User::Root, cwd: Some("/".into()), ..shell("") });
    assert_eq!(process.exit_code, Some(0));
    assert_eq!(guest.sh("id -u"), "1000\n");
}

#[test]
fn failures_to_start_are_told_apart() {
    let guest = Guest::boot();
    let argv = |program: &str| guest.run(Spawn { command: Command::Argv(vec![program.into()]), ..shell("") });
    assert_eq!(argv("true").1.exit_code, Some(0));
    assert_eq!(argv("/etc/passwd").1.exit_code, Some(126));
    let (message, missing) = argv("no-such-program");
    assert_eq!((message.as_str(), missing.exit_code), ("no-such-program: command not found\n", Some(127)));
    let elsewhere = Spawn { cwd: Some("/missing".into()), ..shell("true") };
    assert_eq!(code(guest.ask(Request::Spawn(elsewhere))), ErrorCode::CwdNotFound);
}

#[test]
fn an_exit_spares_background_children_and_a_timeout_does_not() {
    let guest = Guest::boot();
    assert_eq!(guest.sh("sleep 300 & echo hi"), "hi\n");
    guest.sh("(until [ -e go ]; do :; done; head -c 1M /dev/zero && touch wrote) &");
    guest.sh("touch go; until [ -e wrote ]; do sleep .01; done");

    let script =
        "sleep 300 & (setsid sleep 300 &); for _ in {1..20}; do setsid sh -c 'sleep 300 & wait' & done; wait";
    let (_, process) = guest.run(Spawn { timeout_ms: Some(1000), ..shell(script) });
    assert_eq!((process.state, process.exit_code), (ProcessState::TimedOut, None));
    assert_eq!(count(&guest, "sleep"), 1);
}

#[test]
fn a_timeout_ends_a_bounded_fork_bomb() {
    let guest = Guest::boot();
    let bomb = "echo 'if [ $1 -gt 0 ]; then for _ in 1 2; do setsid sh b $(($1 - 1)) & done; fi; exec sleep 300' >b; sh b 7";
    assert_eq!(guest.run(Spawn { timeout_ms: Some(150), ..shell(bomb) }).1.state, ProcessState::TimedOut);
    assert_eq!(count(&guest, "sleep") + count(&guest, "sh"), 0);
}

#[test]
fn running_out_of_descriptors_refuses_commands_and_still_serves_calls() {
    let guest = Guest::boot_after("ulimit -n 100");
    let start = || Spawn { attach: false, kind: ProcessKind::Background, ..shell("sleep 300") };
    let first = background(&guest, start());
    let refusal =
        (0..50).map(|_| guest.ask(Request::Spawn(start()))).find(|reply| matches!(reply, Reply::Failed(_)));
    assert_eq!(code(refusal.unwrap()), ErrorCode::ProcessLimit);
    guest.ask(Request::Signal { process: first.clone(), signal: 9 });
    assert_eq!(guest.call(Request::Follow { process: first, cursor: 0 }).follow().1.exit_code, Some(-9));
}

#[test]
fn root_cannot_signal_pid_1() {
    let guest = Guest::boot();
    let script = "for signal in {1..64}; do kill -$signal 1; done; grep SigCgt /proc/1/status";
    assert_eq!(guest.run(Spawn { user: User::Root, ..shell(script) }).0, "SigCgt:\t0000000000000000\n");
    for signal in ["STOP", "KILL"] {
        let script = format!("kill -{signal} $PPID; exit 3");
        assert_eq!(guest.run(Spawn { user: User::Root, ..shell(&script) }).1.exit_code, Some(3));
    }
}

#[test]
fn output_is_limited_retained_or_held_back() {
    let guest = Guest::boot();
    let limited =
        |bytes| guest.run(Spawn { output_limit: Some(9), ..shell(&format!("printf %{bytes}s; exit 3")) });
    assert!(!limited(9).1.stdout_truncated);
    let (output, process) = limited(10);
    assert_eq!((output.len(), process.stdout_truncated, process.exit_code), (9, true, Some(3)));

    let expected: String = (1..=500_000).map(|line| format!("{line}\n")).collect();
    let spawn = shell("seq 500000");
    let mut first = guest.call(Request::Spawn(spawn.clone()));
    while !matches!(first.frame(), Frame::Output { .. }) {}
    drop(first);
    assert!(guest.call(Request::Follow { process: spawn.id, cursor: 0 }).follow().0 == expected.as_bytes());

    let process = background(&guest, shell("seq 500000"));
    let ask = || guest.ask(Request::Process { process: process.clone() });
    eventually(|| matches!(ask(), Reply::Process(Process { exit_code: Some(0), .. })));
    let mut late = guest.call(Request::Follow { process: process.clone(), cursor: 0 });
    late.reply();
    let start = expected.len() - RETAINED_OUTPUT_BYTES;
    assert_eq!(late.reply(), Reply::Dropped { bytes: start as u64, resume_at: start as u64 });
    assert!(late.follow().0 == expected.as_bytes()[start..]);
    assert_eq!(code(guest.ask(Request::Follow { process, cursor: u64::MAX })), ErrorCode::CursorAhead);
}

#[test]
fn a_retry_never_runs_a_command_twice() {
    let guest = Guest::boot();
    let spawn = shell("echo x >>log; cat log");
    assert_eq!(guest.run(spawn.clone()).0, "x\n");
    assert_eq!(guest.run(Spawn { first_attempt_at: Some(0), ..spawn }).0, "x\n");
    let forgotten = Spawn { first_attempt_at: Some(0), ..shell("true") };
    assert_eq!(code(guest.ask(Request::Spawn(forgotten))), ErrorCode::OperationOutcomeUnknown);
}

#[test]
fn input_arrives_once_and_in_order() {
    let guest = Guest::boot();
    let mut whole =
        guest.call(Request::Spawn(Spawn { input: Input::Body, ..shell("wc -c") })).with_body(&[7; 300_000]);
    assert_eq!(whole.follow().0, b"300000\n");

    let process = background(&guest, Spawn { input: Input::Pipe, ..shell("cat") });
    let mut idle = guest.call(Request::Poll { process: process.clone(), cursor: 0, wait_ms: 10 });
    assert!(matches!((idle.reply(), idle.reply()), (Reply::Process(_), Reply::Process(_))));
    let write = |offset, body: &[u8], eof| {
        guest
            .call(Request::Write { process: process.clone(), offset: Some(offset), eof })
            .with_body(body)
            .reply()
    };
    assert_eq!(write(0, b"abc", false), Reply::Written { offset: 3 });
    assert_eq!(code(write(4, b"e", false)), ErrorCode::OffsetMismatch);
    assert_eq!(write(1, b"bcd", true), Reply::Written { offset: 4 });
    assert_eq!(write(1, b"bcd", true), Reply::Written { offset: 4 });
    assert_eq!(code(write(4, b"e", false)), ErrorCode::StdinClosed);
    assert_eq!(guest.call(Request::Follow { process, cursor: 0 }).follow().0, b"abcd");
}

#[test]
fn a_terminal_survives_a_disconnect_and_takes_keys_and_sizes() {
    let guest = Guest::boot();
    let pty = Some(WindowSize { cols: 80, rows: 24 });
    let spawn = Spawn { kind: ProcessKind::Terminal, pty, ..shell("read word; stty size; echo got $word") };
    guest.ask(Request::Spawn(spawn.clone()));
    let mut call = guest.call(Request::Follow { process: spawn.id.clone(), cursor: 0 });
    call.send(
        Frame::message(&Request::Resize { process: spawn.id, size: WindowSize { cols: 99, rows: 9 } })
            .unwrap(),
    );
    call.send(Frame::Data(b"hi\r".to_vec()));
    assert_eq!(call.follow().0, b"hi\r\n9 99\r\ngot hi\r\n");

    let mut piped = guest
        .call(Request::Spawn(Spawn { pty, input: Input::Body, ..shell("cat >/dev/null") }))
        .with_body(b"x");
    assert_eq!(piped.follow().1.exit_code, Some(0));
}
