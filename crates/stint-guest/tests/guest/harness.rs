use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::Child;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use stint_wire::frame::{CHUNK_BYTES, Frame};
use stint_wire::guest::*;
use tempfile::TempDir;

const PATIENCE: Duration = Duration::from_secs(60);

/// The root is a small tmpfs with the machine's /usr, read-only, and no /etc. `$3` prepares it further.
const LAUNCH: &str = r#"
    set -e; exec 3<&0 </dev/null 4>&-
    mount -t tmpfs -o mode=755,size=32m scratch "$1"; cd "$1"
    mkdir -p usr proc dev/pts; ln -s usr/bin usr/lib usr/lib64 .
    mount --bind -o ro /usr usr; mount -t proc proc proc
    mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts; ln -s pts/ptmx dev/ptmx
    for device in null zero; do touch dev/$device; mount --bind /dev/$device dev/$device; done
    ln -s /proc/self/fd/2 dev/stderr; touch guest; mount --bind -o ro "$2" guest
    eval "$3"; exec chroot . /guest init 0123456789abcdef0123456789abcdef
"#;

pub struct Guest {
    launcher: Child,
    scratch: TempDir,
}

impl Guest {
    pub fn boot() -> Self {
        Self::boot_after("")
    }

    pub fn boot_after(preparation: &str) -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let listener = UnixListener::bind(scratch.path().join("socket")).unwrap();
        let launcher = std::process::Command::new("unshare")
            .args(["--mount", "--pid", "--net", "--uts", "--ipc", "--kill-child", "sh", "-c", LAUNCH, "-"])
            .arg(scratch.path())
            .args([env!("CARGO_BIN_EXE_stint-guest"), preparation])
            .stdin(OwnedFd::from(listener))
            .spawn()
            .unwrap();
        let guest = Self { launcher, scratch };
        assert_eq!(guest.ask(Request::Hello), Reply::Hello { version: VERSION, foreground: 0 });
        guest
    }

    pub fn call(&self, request: Request) -> Call {
        let stream = UnixStream::connect(self.scratch.path().join("socket")).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut call = Call(stream);
        call.send(Frame::message(&request).unwrap());
        call
    }

    pub fn ask(&self, request: Request) -> Reply {
        self.call(request).reply()
    }

    pub fn run(&self, spawn: Spawn) -> (String, Process) {
        let (output, process) = self.call(Request::Spawn(spawn)).follow();
        (String::from_utf8(output).unwrap(), process)
    }

    /// The output of a script that must succeed.
    pub fn sh(&self, script: &str) -> String {
        let (output, process) = self.run(shell(script));
        assert_eq!(process.exit_code, Some(0), "{script}: {output}");
        output
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        self.launcher.kill().unwrap();
        self.launcher.wait().unwrap();
    }
}

pub struct Call(UnixStream);

impl Call {
    pub fn send(&mut self, frame: Frame) {
        frame.write(&mut self.0).unwrap();
    }

    pub fn with_body(mut self, body: &[u8]) -> Self {
        body.chunks(CHUNK_BYTES).chain([&[][..]]).for_each(|chunk| self.send(Frame::Data(chunk.to_vec())));
        self
    }

    pub fn frame(&mut self) -> Frame {
        Frame::read(&mut self.0).unwrap()
    }

    pub fn reply(&mut self) -> Reply {
        self.frame().parse().unwrap()
    }

    pub fn body(&mut self) -> Vec<u8> {
        let mut body = Vec::new();
        loop {
            match self.frame() {
                Frame::Data(bytes) if bytes.is_empty() => return body,
                Frame::Data(bytes) => body.extend(bytes),
                other => panic!("{:?} in a body", other.parse::<Reply>()),
            }
        }
    }

    /// The output up to the exit, none of which may be dropped.
    pub fn follow(&mut self) -> (Vec<u8>, Process) {
        let mut output = Vec::new();
        loop {
            match self.frame() {
                Frame::Output { bytes, .. } => output.extend(bytes),
                frame => match frame.parse().unwrap() {
                    Reply::Exited(process) => return (output, process),
                    Reply::Started { .. } | Reply::Process(_) => {}
                    other => panic!("{other:?} while following"),
                },
            }
        }
    }
}

pub fn shell(script: &str) -> Spawn {
    static NEXT_ID: AtomicU32 = AtomicU32::new(0);
    Spawn {
        id: NEXT_ID.fetch_add(1, Ordering::Relaxed).to_string(),
        first_attempt_at: None,
        kind: ProcessKind::Exec,
        command: Command::Shell(script.to_owned()),
        user: User::Sandbox,
        cwd: None,
        env: BTreeMap::new(),
        input: Input::None,
        pty: None,
        timeout_ms: None,
        base64_output: false,
        attach: true,
        output_limit: None,
        artifacts: false,
    }
}

#[track_caller]
pub fn code(reply: Reply) -> ErrorCode {
    match reply {
        Reply::Failed(failure) => failure.code,
        other => panic!("expected a failure, got {other:?}"),
    }
}

#[track_caller]
pub fn eventually(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        assert!(Instant::now() < deadline, "the condition never held");
        std::thread::sleep(Duration::from_millis(10));
    }
}
