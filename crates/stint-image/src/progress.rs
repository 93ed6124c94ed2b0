//! Progress on standard error: a bar on a terminal, plain lines elsewhere.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

/// A closed standard error must not fail a build.
pub fn say(line: &str) {
    let _ = writeln!(io::stderr(), "{line}");
}

pub struct Progress {
    bar: Option<ProgressBar>,
    steps: u64,
    step: u64,
}

impl Progress {
    pub fn new(title: &str, steps: u64) -> Self {
        say(title);
        let bar = io::stderr().is_terminal().then(|| {
            let style = ProgressStyle::with_template("{spinner} {bar:24} {pos}/{len} {msg} ({elapsed})");
            let bar = ProgressBar::new(steps).with_style(style.unwrap_or(ProgressStyle::default_bar()));
            bar.enable_steady_tick(Duration::from_millis(100));
            bar
        });
        Self { bar, steps, step: 0 }
    }

    pub fn begin(&mut self, step: &'static str) {
        self.step += 1;
        match &self.bar {
            Some(bar) => {
                bar.set_position(self.step);
                bar.set_message(step);
            }
            None => say(&format!("[{}/{}] {step}", self.step, self.steps)),
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some(bar) = &self.bar {
            bar.finish_and_clear();
        }
    }
}
