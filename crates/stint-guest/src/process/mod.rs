//! Commands: starting them, their input and output, and their end.

mod capture;
mod input;
mod launch;
pub mod lineage;
mod output;
mod reader;
mod record;
mod sweep;
mod table;

pub use launch::open_pty;
pub use reader::Interest;
pub use table::Table;

fn unix_milliseconds() -> i64 {
    let since_epoch = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
    i64::try_from(since_epoch.as_millis()).unwrap_or(i64::MAX)
}

/// A command as a person would type it, cut to 1 KiB.
fn display(command: &stint_wire::guest::Command) -> String {
    use stint_wire::guest::Command;
    let text = match command {
        Command::Shell(script) => script,
        Command::Argv(argv) | Command::AsUser { argv, .. } => &argv.join(" "),
        Command::LoginShell => "bash -l",
        Command::Watch(watch) => &format!("watch {}", watch.path),
    };
    let end = (0..=text.len().min(1024)).rfind(|&end| text.is_char_boundary(end));
    text[..end.unwrap_or(0)].to_owned()
}
