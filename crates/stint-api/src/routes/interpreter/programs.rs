//! The programs that run in the sandbox, and what they and the server say to each other.
//!
//! A context is a background process: `keeper.sh`, with its language's runner as a child. A cell is a
//! command: `cell.sh`, with the code as its input. So the guest starts a cell once however often it is
//! asked, keeps its output for a retry, and counts it as activity. The server remembers nothing.
//!
//! A context's directory is in memory, and holds its `definition`, the latest cell's `code`, its locks and two FIFOs:
//!
//! | FIFO | Line | Meaning |
//! |---|---|---|
//! | `requests` | `run ID PID COUNT` | The code, stdout and stderr are descriptors 5, 6 and 7 of `PID` |
//! | | `stop ID` | Comes with SIGINT and then SIGURG to the context's process group |
//! | `replies` | `began ID` | The cell can be interrupted from now on |
//! | | `passed ID`, `failed ID` | It is over. Without `began`, it did not run |
//! | | `ended STATUS` | From the keeper: the runner has exited |
//!
//! All else goes to the server as [records](super::records) among the cell's stdout, or as an exit code.

use stint_wire::guest::{Process, User};

use super::language::Language;
use crate::guest::Program;

macro_rules! files {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("programs/", $name)))),*] };
}

pub const KEEPER: &str = include_str!("programs/keeper.sh");
pub const CELL: &str = concat!(include_str!("programs/common.sh"), include_str!("programs/cell.sh"));
pub const MANAGE: &str = concat!(include_str!("programs/common.sh"), include_str!("programs/manage.sh"));

/// What a runner prints once it takes requests.
pub const READY: &[u8] = b"stint: ready\n";

/// How one of the three scripts ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Done,
    CellFailed,
    CellInterrupted,
    CellTimedOut,
    CellLost,
    /// It went on after the interrupt, so its context was killed.
    CellOverran,
    /// It did not run. CRIU restores a pipe as root's, so the runner cannot open it until the guest gives it back.
    CellUnreachable,
    /// There is no such context. For a cell: none that runs, and so the cell did not.
    Absent,
    Exists,
    AlreadyRunning,
    TooMany,
    NotInstalled,
    NotBusy,
    Signalled(i32),
    Broken,
}

impl Exit {
    pub fn of(process: &Process) -> Self {
        match process.exit_code {
            Some(0) => Self::Done,
            Some(10) => Self::CellFailed,
            Some(11) => Self::CellInterrupted,
            Some(12) => Self::CellTimedOut,
            Some(13) => Self::CellLost,
            Some(14) => Self::CellOverran,
            Some(15) => Self::CellUnreachable,
            Some(20) => Self::Absent,
            Some(21) => Self::Exists,
            Some(22) => Self::AlreadyRunning,
            Some(23) => Self::TooMany,
            Some(24) => Self::NotInstalled,
            Some(25) => Self::NotBusy,
            Some(code @ -64..0) => Self::Signalled(-code),
            _ => Self::Broken,
        }
    }
}

/// Holds a user's contexts and runners. Contexts outlive the server, so a change to the messages or to the
/// files in here needs a new version in this name.
pub fn root(user: User) -> String {
    format!("/dev/shm/stint-interpreter-v1-{}", if user == User::Root { "root" } else { "sandbox" })
}

/// The SDK accepts results from nowhere but `out` in here.
pub fn results_home(context: &str) -> String {
    format!("/workspace/.runtime/interpreter/{context}")
}

/// The script is kept off the command line, where `pkill -f` would match its every word.
pub fn script(text: &str, user: User, arguments: impl IntoIterator<Item = String>) -> Program {
    let shell = ["/bin/sh", "-c", r#"eval "$STINT_SCRIPT""#, "stint-interpreter"].map(String::from);
    let mut program = Program::new(shell.into_iter().chain(arguments)).user(user).env("STINT_SCRIPT", text);
    program.spawn.cwd = Some("/".to_owned());
    program
}

/// The names and texts of a runner's files.
pub fn files(language: Language) -> &'static [(&'static str, &'static str)] {
    match language {
        Language::Python => files!("stint_runner.py", "stint_cell.py", "stint_forms.py", "stint_figures.py"),
        Language::Javascript => {
            files!("runner.cjs", "listener.cjs", "evaluate.cjs", "imports.cjs", "cell.cjs", "forms.cjs")
        }
        Language::Bash => files!("runner.bash"),
    }
}

/// What comes before the path of a runner's first file, on its command line.
pub fn command(language: Language) -> &'static [&'static str] {
    match language {
        // Unbuffered, which also holds for C's stdout.
        Language::Python => &["python3", "-u"],
        // Code given with `-e` finds modules from the working directory. Without the flag, breaking off a
        // callback would abort Node.
        Language::Javascript => {
            &["node", "--no-force-async-hooks-checks", "-e", "require(process.argv[1])(name => import(name))"]
        }
        Language::Bash => &["bash"],
    }
}
