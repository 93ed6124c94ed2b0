//! Real programs: each HumanEval reference solution, and a wrong one, in a fresh sandbox.

use std::io::Read;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::json;
use stint_client::{Client, Command, ExecResult};

use super::boundaries::{Boundary, Subject};
use crate::report::{Findings, Target, progress};
use crate::server::{self, Server};
use crate::stats::{median, ms_since, percentile};

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const MODEL_MS: f64 = 3420.0;
const EMULATED_STRIDE: usize = 8;
const WRONG_SOLUTION: &str = "    return None\n";

#[derive(Deserialize)]
pub struct Problem {
    task_id: String,
    prompt: String,
    canonical_solution: String,
    test: String,
    entry_point: String,
}

pub fn load(path: &Path) -> Result<Vec<Problem>> {
    let problems = std::fs::read(path).map_err(Into::into).and_then(parse);
    problems.with_context(|| format!("cannot read HumanEval problems from {}", path.display()))
}

fn parse(mut bytes: Vec<u8>) -> Result<Vec<Problem>> {
    if bytes.starts_with(&GZIP_MAGIC) {
        let compressed = std::mem::take(&mut bytes);
        flate2::read::MultiGzDecoder::new(&compressed[..]).read_to_end(&mut bytes)?;
    }
    let text = std::str::from_utf8(&bytes)?.trim_start_matches('\u{feff}');
    let problems: Vec<_> = serde_json::Deserializer::from_str(text).into_iter().collect::<Result<_, _>>()?;
    ensure!(!problems.is_empty(), "it holds none");
    Ok(problems)
}

/// Has a server of its own, since a boundary may keep files once it has been used.
pub async fn run(problems: &[Problem], stint: &Path, boundaries: &[Boundary]) -> Result<Findings> {
    let server = Server::start(stint).await?;
    let mut findings = Findings {
        title: "HumanEval",
        method: format!(
            "One problem at a time: create, run the solution and its tests with `python3`, delete. An agent's step \
             is that and {MODEL_MS} ms for the model, a published median. Under emulation one problem in \
             {EMULATED_STRIDE} is run."
        ),
        header: &["Boundary", "Problems", "Passed", "Median, ms", "p95, ms", "Share of a median step, %"],
        rows: Vec::new(),
        targets: Vec::new(),
    };
    for boundary in boundaries {
        let subject = Subject::try_out(*boundary, &server).await?;
        measure(problems, &server.client()?, &subject, &mut findings)
            .await
            .with_context(|| server.log_tail())?;
    }
    Ok(findings)
}

async fn measure(
    problems: &[Problem],
    client: &Client,
    subject: &Subject,
    into: &mut Findings,
) -> Result<()> {
    let name = subject.name();
    progress(&format!("HumanEval, {name}"));
    let (mut times, mut failed) = (Vec::new(), 0);
    for problem in problems.iter().step_by(if subject.emulated { EMULATED_STRIDE } else { 1 }) {
        let started = Instant::now();
        let result = attempt(client, subject, problem, &problem.canonical_solution).await?;
        times.push(ms_since(started));
        if result.exit.exit_code != Some(0) {
            failed += 1;
            progress(&format!("{:?} failed: {result:?}", problem.task_id));
        }
    }
    let wrong = attempt(client, subject, &problems[0], WRONG_SOLUTION).await?;
    let caught = wrong.exit.exit_code == Some(1) && wrong.stderr.contains("AssertionError");

    let (count, typical) = (times.len(), median(&times));
    let share = typical / (typical + MODEL_MS) * 100.0;
    into.rows.push(json!([name, count, count - failed, typical, percentile(&times, 95), share]));
    let misjudged = failed + usize::from(!caught);
    into.targets
        .push(Target::none(format!("Right solutions that fail and wrong ones that pass, {name}"), misjudged));
    Ok(())
}

async fn attempt(
    client: &Client,
    subject: &Subject,
    problem: &Problem,
    solution: &str,
) -> Result<ExecResult> {
    let Problem { prompt, test, entry_point, .. } = problem;
    let mut python = Command::argv(["python3", "-"]);
    python.stdin = Some(format!("{prompt}{solution}\n{test}\ncheck({entry_point})\n"));
    let sandbox = server::create_as(client, &subject.wanted).await?;
    let result = sandbox.exec(&python).await?;
    sandbox.delete().await?;
    Ok(result)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let line = r#"{"task_id":"t","prompt":"p","canonical_solution":"s","test":"c","entry_point":"e"}"#;
        let saved = format!("\u{feff}{line}\r\n\r\n{line}\r\n").into_bytes();
        let mut gzipped = Vec::new();
        flate2::read::GzEncoder::new(&saved[..], flate2::Compression::fast())
            .read_to_end(&mut gzipped)
            .unwrap();
        assert_eq!([saved, gzipped].map(|bytes| parse(bytes).unwrap().len()), [2, 2]);
        assert!(parse(Vec::new()).is_err());
    }
}
