//! A Dockerfile's words: quotes, escapes and variables.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::str::Chars;

pub type Variables = BTreeMap<String, String>;

const MAX_NESTING: usize = 16;
/// A variable can double with each line.
const MAX_WORD_BYTES: usize = 1 << 20;

/// Splits at white space that is neither quoted nor escaped, and leaves each word as written.
pub fn split(text: &str, escape: char) -> Vec<String> {
    let (mut words, mut word, mut quote, mut chars) = (Vec::new(), String::new(), None, text.chars());
    while let Some(c) = chars.next() {
        if c.is_whitespace() && quote.is_none() {
            words.push(std::mem::take(&mut word));
            continue;
        }
        word.push(c);
        match c {
            _ if c == escape && quote != Some('\'') => word.extend(chars.next()),
            '"' | '\'' if quote.is_none() => quote = Some(c),
            _ if quote == Some(c) => quote = None,
            _ => {}
        }
    }
    words.push(word);
    words.retain(|word| !word.is_empty());
    words
}

pub struct Expander<'a> {
    pub variables: &'a Variables,
    pub escape: char,
}

impl Expander<'_> {
    pub fn word(&self, text: &str) -> Result<String, String> {
        self.until(&mut text.chars().peekable(), None, true, 0)
    }

    /// In a here-document, quotes are text.
    pub fn document(&self, text: &str) -> Result<String, String> {
        self.until(&mut text.chars().peekable(), None, false, 0)
    }

    fn until(
        &self,
        chars: &mut Peekable<Chars<'_>>,
        end: Option<char>,
        quotes: bool,
        depth: usize,
    ) -> Result<String, String> {
        let mut text = String::new();
        while let Some(c) = chars.next() {
            match c {
                _ if depth > MAX_NESTING || text.len() > MAX_WORD_BYTES => {
                    return Err("a value is too long, or nested too deeply".to_owned());
                }
                _ if Some(c) == end => return Ok(text),
                _ if c == self.escape => {
                    let special = |next: &char| quotes || [Some('$'), Some(c), end].contains(&Some(*next));
                    text.push(chars.next_if(special).unwrap_or(c));
                }
                '$' => text += &self.variable(chars, depth)?,
                '"' if quotes => text += &self.until(chars, Some('"'), false, depth + 1)?,
                '\'' if quotes => loop {
                    match chars.next().ok_or("a closing ' is missing")? {
                        '\'' => break,
                        c => text.push(c),
                    }
                },
                _ => text.push(c),
            }
        }
        end.map_or(Ok(text), |end| Err(format!("a closing {end} is missing")))
    }

    fn variable(&self, chars: &mut Peekable<Chars<'_>>, depth: usize) -> Result<String, String> {
        let braced = chars.next_if_eq(&'{').is_some();
        let name: String =
            std::iter::from_fn(|| chars.next_if(|c| c.is_alphanumeric() || *c == '_')).collect();
        let value = self.variables.get(&name).cloned();
        if !braced {
            return Ok(if name.is_empty() { "$".to_owned() } else { value.unwrap_or_default() });
        }
        let empty_is_unset = chars.next_if_eq(&':').is_some();
        let value = value.filter(|value| !(empty_is_unset && value.is_empty()));
        let operator = chars.next();
        let mut other = || self.until(chars, Some('}'), true, depth + 1);
        match operator {
            Some('}') => Ok(value.unwrap_or_default()),
            Some('-') => other().map(|other| value.unwrap_or(other)),
            Some('+') => other().map(|other| value.map(|_| other).unwrap_or_default()),
            Some('?') => other().and_then(|message| value.ok_or(format!("{name} is not set: {message}"))),
            _ => Err(format!("${{{name}…}} takes only the forms :-, :+ and :?")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_expand_as_in_a_shell() {
        let variables = [("A", "x y"), ("E", "")].map(|(name, value)| (name.into(), value.into())).into();
        let expander = Expander { variables: &variables, escape: '\\' };
        for (written, meant) in [
            ("$A-${A}$", "x y-x y$"),
            (r#"'$A'"$A \" \n"\$A"#, r#"$Ax y " \n$A"#),
            ("${E:-d}${E-d}${N:-${A}}", "dx y"),
            ("${A:+set}${N:+set}", "set"),
        ] {
            assert_eq!(expander.word(written).as_deref(), Ok(meant));
        }
        for written in ["${A", "'a", "\"a", "${N:?}", "${A%x}", &"${N:-".repeat(99)] {
            assert!(expander.word(written).is_err(), "{written}");
        }
        assert_eq!(expander.document("'$A' \\$A \\n").as_deref(), Ok("'x y' $A \\n"));
        assert_eq!(split(r#" a="b c"  d\ e 'f g' "#, '\\'), [r#"a="b c""#, r"d\ e", "'f g'"]);
    }
}
