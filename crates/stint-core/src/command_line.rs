//! What is remembered of a command line: enough to recognise it, without what looks like a secret.

const MAX_CHARS: usize = 200;
const MASK: &str = "•••";
const SECRET_NAMES: [&str; 8] = ["auth", "cookie", "credential", "key", "pass", "pwd", "secret", "token"];
/// A run of letters and digits this long is taken for a token.
const TOKEN_CHARS: usize = 20;
const QUOTES: [char; 2] = ['\'', '"'];

/// The start of the first line. Later ones are left out, because they are often a file's content.
pub fn summary(command: &str) -> String {
    let mut lines = command.trim().lines();
    let mut words = lines.next().unwrap_or_default().split_whitespace();
    let (mut shown, mut previous) = (Vec::new(), "");
    while let Some(word) = words.next() {
        match secret_start(previous, word) {
            Some(start) => {
                let (name, value) = word.split_at(start);
                if let Some(quote) = QUOTES.into_iter().find(|quote| opens(value, *quote)) {
                    words.find(|later| later.contains(quote));
                }
                shown.push(mask_tokens(&mask_url(name)) + MASK);
            }
            None => shown.push(mask_tokens(&mask_url(word))),
        }
        previous = word;
    }
    let line = shown.join(" ");
    let mut summary: String = line.chars().filter(|letter| !letter.is_control()).take(MAX_CHARS).collect();
    if lines.next().is_some() || line.chars().count() > MAX_CHARS {
        summary.push('…');
    }
    summary
}

fn opens(value: &str, quote: char) -> bool {
    value.starts_with(quote) && value.matches(quote).count() % 2 == 1
}

fn names_a_secret(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    SECRET_NAMES.iter().any(|part| name.contains(part))
}

/// Where in `word` a value begins that its name, or the word before it, marks as secret.
fn secret_start(previous: &str, word: &str) -> Option<usize> {
    let is_flag = previous.starts_with('-') && !previous.contains('=');
    let announced = ((is_flag || previous.ends_with(':')) && names_a_secret(previous))
        || ["bearer", "basic", "token"].iter().any(|scheme| previous.eq_ignore_ascii_case(scheme))
        || (matches!(previous, "-u" | "--user") && word.contains(':'));
    if announced && !word.starts_with("--") {
        return Some(0);
    }
    let mut starts = word.match_indices(['=', ':']).map(|(at, _)| at + 1);
    starts.find(|start| *start < word.len() && names_a_secret(&word[..*start]))
}

/// Hides a URL's user, password and query.
fn mask_url(word: &str) -> String {
    let Some((scheme, rest)) = word.split_once("://") else { return word.to_owned() };
    let (place, query) =
        rest.split_once('?').map_or((rest, String::new()), |(it, _)| (it, format!("?{MASK}")));
    match place.rsplit_once('@') {
        Some((_, place)) => format!("{scheme}://{MASK}@{place}{query}"),
        None => format!("{scheme}://{place}{query}"),
    }
}

fn mask_tokens(word: &str) -> String {
    let in_token = |letter: char| letter.is_ascii_alphanumeric() || "_-+".contains(letter);
    let mask = |piece: &str| {
        let (run, end) = piece.split_at(piece.trim_end_matches(|letter| !in_token(letter)).len());
        let is_token = run.len() >= TOKEN_CHARS && run.contains(|letter: char| letter.is_ascii_digit());
        format!("{}{end}", if is_token { MASK } else { run })
    };
    word.split_inclusive(|letter| !in_token(letter)).map(mask).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn secrets_are_masked_and_the_rest_is_kept() {
        for (command, expected) in [
            ("mkdir -p /workspace/a && pytest -k=slow", "mkdir -p /workspace/a && pytest -k=slow"),
            ("API_KEY=abc DEBUG=1 make", "API_KEY=••• DEBUG=1 make"),
            ("PASSWORD='a b c' psql", "PASSWORD=••• psql"),
            ("login --password hunter2 --verbose", "login --password ••• --verbose"),
            ("curl -H 'Authorization: Bearer abc' x", "curl -H 'Authorization: ••• ••• x"),
            ("curl -u me:abc x", "curl -u ••• x"),
            ("git clone https://me:abc@example.com/a?sig=1", "git clone https://•••@example.com/a?•••"),
            ("echo sk-0123456789abcdefghijklm >f", "echo ••• >f"),
            ("cat >f <<END\nabc\nEND", "cat >f <<END…"),
        ] {
            assert_eq!(summary(command), expected);
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn any_text_gives_one_short_line(command in r#"(\PC|[ =:@?'"\n]|://|key){0,400}"#) {
            let shown = summary(&command);
            prop_assert!(shown.chars().count() <= MAX_CHARS + 1 && !shown.contains(char::is_control));
        }
    }
}
