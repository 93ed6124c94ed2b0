//! CSV lines in which a user's text stays text when a spreadsheet opens them.

/// What makes a spreadsheet read a cell as a formula, with the full-width forms that some also take.
const FORMULA_STARTS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];

/// One record of RFC 4180, with its line ending. A cell that could be a formula gains a leading `'`.
pub fn line<T: AsRef<str>>(cells: impl IntoIterator<Item = T>) -> String {
    cells.into_iter().map(|text| cell(text.as_ref())).collect::<Vec<_>>().join(",") + "\r\n"
}

fn cell(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    // Where the list separator is a semicolon, or a tab, a spreadsheet starts a cell after each one too.
    for piece in text.split_inclusive([';', '\t', '\r', '\n']) {
        if piece.trim_start_matches(|c: char| c.is_whitespace() || c == '"').starts_with(FORMULA_STARTS) {
            safe.push('\'');
        }
        safe.push_str(piece);
    }
    if safe.contains([',', '"', ';', '\t', '\r', '\n']) {
        return format!("\"{}\"", safe.replace('"', "\"\""));
    }
    safe
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_quoted_and_formulas_are_disarmed() {
        assert_eq!(line(["plain", "12", "", "a,\"b\"\n"]), "plain,12,,\"a,\"\"b\"\"\n\"\r\n");
        assert_eq!(line(["=1+1", " @x", "-2", "a-b"]), "'=1+1,' @x,'-2,a-b\r\n");
        assert_eq!(line(["a;=1", "\t+1"]), "\"a;'=1\",\"\t'+1\"\r\n");
    }
}
