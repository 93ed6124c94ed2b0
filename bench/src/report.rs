//! The results: Markdown on standard output as they come, and JSON if asked.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::{Value, json};

use crate::plan::{MEMORY_MIB, Plan, TASKS, VCPU};
use crate::{kernel, tools};

/// What one section found.
#[derive(Serialize)]
pub struct Findings {
    pub title: &'static str,
    pub method: String,
    pub header: &'static [&'static str],
    /// Each is an array of cells.
    pub rows: Vec<Value>,
    pub targets: Vec<Target>,
}

#[derive(Serialize)]
pub struct Target {
    what: String,
    measured: f64,
    goal: String,
    met: bool,
}

impl Target {
    pub fn at_most(what: impl Into<String>, measured: f64, bound: f64) -> Self {
        Self { what: what.into(), measured, goal: format!("at most {bound}"), met: measured <= bound }
    }

    pub fn under(what: impl Into<String>, measured: f64, bound: f64) -> Self {
        Self { what: what.into(), measured, goal: format!("under {bound}"), met: measured < bound }
    }

    pub fn at_least(what: impl Into<String>, measured: f64, bound: f64) -> Self {
        Self { what: what.into(), measured, goal: format!("at least {bound}"), met: measured >= bound }
    }

    pub fn none(what: impl Into<String>, count: usize) -> Self {
        Self { what: what.into(), measured: count as f64, goal: "0".into(), met: count == 0 }
    }
}

#[derive(Serialize)]
pub struct Report {
    version: u32,
    plan: &'static str,
    stint: String,
    hardware: String,
    sections: Vec<Findings>,
    #[serde(skip)]
    json_file: Option<PathBuf>,
    #[serde(skip)]
    started: Instant,
}

impl Report {
    pub fn begin(plan: &Plan, stint: &Path, json_file: Option<&Path>) -> Result<Self> {
        let report = Self {
            version: 1,
            plan: plan.name,
            stint: tools::output(tools::command(stint).arg("--version"))?,
            hardware: kernel::hardware()?,
            sections: Vec::new(),
            json_file: json_file.map(Path::to_owned),
            started: Instant::now(),
        };
        report.save()?;
        writeln!(
            io::stdout(),
            "# Benchmark of {} ({} plan)\n\n{}. Sandboxes and containers get {VCPU} vCPU, {MEMORY_MIB} MiB and {TASKS} \
             tasks. Sandboxes have their network on; containers have none. \
             Stint is called over HTTP on loopback, with keep-alive, an idempotency key on \
             every write and no retries, by a client that shares the machine.",
            report.stint,
            report.plan,
            report.hardware,
        )?;
        Ok(report)
    }

    pub fn add(&mut self, findings: Findings) -> Result<()> {
        print_section(findings.title, &findings.method, findings.header, &findings.rows)?;
        self.sections.push(findings);
        self.save()
    }

    pub fn end(self) -> Result<()> {
        let targets = self.sections.iter().flat_map(|section| &section.targets);
        let row = |target: &Target| {
            let missed = if target.measured.is_nan() { "**not measurable**" } else { "**missed**" };
            json!([target.what, target.measured, target.goal, if target.met { "met" } else { missed }])
        };
        let mut summary = format!("The run took {} s.", self.started.elapsed().as_secs());
        if self.plan != Plan::FULL.name {
            summary += " The goals are set for the full plan; these counts are too small to settle them.";
        }
        let rows: Vec<_> = targets.map(row).collect();
        Ok(print_section("Targets", &summary, &["Target", "Measured", "Goal", "Result"], &rows)?)
    }

    fn save(&self) -> Result<()> {
        let Some(path) = &self.json_file else { return Ok(()) };
        let text = serde_json::to_string_pretty(self)? + "\n";
        std::fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
    }
}

pub fn progress(text: &str) {
    let _ = writeln!(io::stderr(), "bench: {text}");
}

fn print_section(title: &str, text: &str, header: &[&str], rows: &[Value]) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    writeln!(
        stdout,
        "\n## {title}\n\n{text}\n\n| {} |\n{}|",
        header.join(" | "),
        "|---".repeat(header.len())
    )?;
    for row in rows {
        let cells: Vec<_> = row.as_array().into_iter().flatten().map(cell).collect();
        writeln!(stdout, "| {} |", cells.join(" | "))?;
    }
    Ok(())
}

/// Numbers get three significant digits.
pub fn cell(value: &Value) -> String {
    match (value, value.as_f64()) {
        (Value::String(text), _) => text.replace('|', "\\|").replace(char::is_control, " "),
        (_, Some(number)) if number.fract() == 0.0 => format!("{number:.0}"),
        (_, Some(number)) => {
            let decimals = [100.0, 10.0, 1.0, 0.1].iter().filter(|step| number.abs() < **step).count();
            format!("{number:.decimals$}")
        }
        _ => String::new(),
    }
}
