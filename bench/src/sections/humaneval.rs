//! Real programs: each HumanEval reference solution, and a wrong one, in a fresh sandbox.

use std::io::Read;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::json;
use stint_client::{Client, Command, ExecResult};

use crate::report::{Findings, Target, progress};
use crate::server::{self, Server};
use crate::stats::{median, ms_since, percentile};

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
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

pub async fn run(problems: &[Problem], server: &Server) -> Result<Findings> {
    progress(&format!("HumanEval, {} problems", problems.len()));
    let client = server.client()?;
    let (mut times, mut passed) = (Vec::new(), 0);
    for problem in problems {
        let started = Instant::now();
        let result = attempt(&client, problem, &problem.canonical_solution).await?;
        times.push(ms_since(started));
        if result.exit.exit_code == Some(0) {
            passed += 1;
        } else {
            progress(&format!("{:?} failed: {result:?}", problem.task_id));
        }
    }
    let wrong = attempt(&client, &problems[0], WRONG_SOLUTION).await?;
    let caught = wrong.exit.exit_code == Some(1) && wrong.stderr.contains("AssertionError");
    server.await_teardown().await?;

    let total_seconds = times.iter().sum::<f64>() / 1e3;
    Ok(Findings {
        title: "HumanEval",
        method: "One problem at a time: create, run the solution and its tests with `python3`, delete."
            .into(),
        header: &["Problems", "Passed", "Median, ms", "p95, ms", "In all, s"],
        rows: vec![json!([problems.len(), passed, median(&times), percentile(&times, 95), total_seconds])],
        targets: vec![
            Target::at_least("HumanEval reference solutions that pass", passed.into(), problems.len() as f64),
            Target::at_least(
                "Wrong solutions, of 1, that raise `AssertionError`",
                u8::from(caught).into(),
                1.0,
            ),
        ],
    })
}

async fn attempt(client: &Client, problem: &Problem, solution: &str) -> Result<ExecResult> {
    let Problem { prompt, test, entry_point, .. } = problem;
    let mut python = Command::argv(["python3", "-"]);
    python.stdin = Some(format!("{prompt}{solution}\n{test}\ncheck({entry_point})\n"));
    let sandbox = server::create(client).await?;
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
