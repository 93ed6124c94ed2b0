//! Reads a key's policy from TOML. A mistake is an error with its line, never a ceiling left out.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use serde::de::IgnoredAny;
use stint_core::policy::Policy;
use toml::Spanned;

const MAX_BYTES: u64 = 64 << 10;
const MAX_QUOTED_CHARS: usize = 80;
const BUDGETS: &str = "budget_per_label_usd";

pub fn read(path: &Path) -> Result<Policy> {
    let read = || {
        let mut bytes = Vec::new();
        File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= MAX_BYTES, "it is larger than 64 KiB; is it the right file?");
        parse(&decode(&bytes).context("it is not UTF-8 text; save it as UTF-8")?)
    };
    read().with_context(|| format!("cannot use the policy in {}", path.display()))
}

/// Windows PowerShell writes UTF-16, with a byte-order mark.
fn decode(bytes: &[u8]) -> Option<String> {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, []) = rest.as_chunks() else { return None };
        String::from_utf16(&pairs.iter().copied().map(unit).collect::<Vec<_>>()).ok()
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8(rest.to_vec()).ok(),
    }
}

fn parse(text: &str) -> Result<Policy> {
    let at = |offset: usize, problem: &str| {
        let before = text.get(..offset).unwrap_or(text);
        let number = before.matches('\n').count();
        let line: String =
            text.lines().nth(number).unwrap_or_default().chars().take(MAX_QUOTED_CHARS).collect();
        anyhow!("line {}, `{}`: {problem}", number + 1, line.trim())
    };
    let explained = |error: toml::de::Error| {
        let problem = error.message().replace("u32", "a whole number, without quotes or a unit");
        let problem = problem.replace("a boolean", "true or false, without quotes");
        let problem = problem.replace("a map", "a table, such as { task = 2 }");
        at(error.span().map_or(0, |span| span.start), problem.trim())
    };
    let keys: BTreeMap<Spanned<String>, IgnoredAny> = toml::from_str(text).map_err(|error| {
        anyhow!("{}. Each line is `key = value`, and each key appears once", explained(error))
    })?;
    // As a failed download leaves it; taking it would remove every ceiling.
    ensure!(!keys.is_empty(), "it sets nothing; for a policy without ceilings, write `version = 1`");
    let start_of = |name: &str| {
        let found = keys.keys().find(|key| key.get_ref() == name);
        found.map(|key| key.span().start)
    };
    // Below a table's header every key is the table's, so a ceiling there would be read as a label.
    #[derive(serde::Deserialize)]
    struct Labels {
        budget_per_label_usd: BTreeMap<Spanned<String>, IgnoredAny>,
    }
    let ceilings = serde_json::to_value(Policy::OPEN)?;
    let mut labels =
        toml::from_str::<Labels>(text).into_iter().flat_map(|it| it.budget_per_label_usd.into_keys());
    if let Some(ceiling) = labels.find(|label| ceilings.get(label.get_ref()).is_some()) {
        return Err(at(ceiling.span().start, &format!("this would be a label; move it above [{BUDGETS}]")));
    }
    let policy: Policy = toml::from_str(text).map_err(explained)?;
    policy.validate().map_err(|refusal| {
        let field = refusal.details.get("issues").and_then(|issues| issues[0]["path"].as_str());
        at(field.and_then(start_of).or_else(|| start_of(BUDGETS)).unwrap_or(0), &refusal.to_string())
    })?;
    Ok(policy)
}

#[cfg(test)]
mod tests {
    use stint_core::Micros;

    use super::*;

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let text = "max_vcpu = 2\n[budget_per_label_usd]\ntask = 0.25\n";
        let clean = parse(text).unwrap();
        assert_eq!((clean.max_vcpu, clean.budget_per_label_usd["task"].0), (Some(2), Micros(250_000)));
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [windows.into_bytes(), utf16] {
            assert_eq!(parse(&decode(&bytes).unwrap()).unwrap(), clean);
        }
    }

    #[test]
    fn a_mistake_is_named_with_its_line_and_remedy() {
        for (line, remedy) in [
            ("max_cpu = 2", "max_vcpu"),
            ("max_vcpu = '2'", "a whole number"),
            ("max_vcpu = -1", "a whole number"),
            ("max_vcpu = 17", "from 1 to 16"),
            ("max_vcpu: 2", "key = value"),
            ("max_cost_usd = 0.0000001", "six decimals"),
            ("allow_persistent = 'no'", "true or false"),
            ("min_boundary = 'vm'", "container, gvisor or microvm"),
            ("version = 2", "from 1 to 1"),
            ("budget_per_label_usd = { 'a:b' = 1 }", "colon"),
            ("budget_per_label_usd = { task = 1, max_vcpu = 2 }", "move it above"),
        ] {
            let error = parse(&format!("max_sandboxes = 1\r\n\r\n{line}\r\n")).unwrap_err().to_string();
            assert!(error.starts_with(&format!("line 3, `{line}`")) && error.contains(remedy), "{error}");
        }
    }
}
