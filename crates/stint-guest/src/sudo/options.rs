//! The command line, as far as scripts use the real one's.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

pub const USAGE: &str = "usage: sudo [-EHikKlnsSv] [-u user] [-g group] [-D directory] \
                         [--preserve-env=list] [NAME=value] [command [argument ...]]";

const LONG_NAMES: [(&str, char); 17] = [
    ("chdir", 'D'),
    ("group", 'g'),
    ("help", 'h'),
    ("list", 'l'),
    ("login", 'i'),
    ("non-interactive", 'n'),
    ("preserve-env", 'E'),
    ("prompt", 'p'),
    ("remove-timestamp", 'K'),
    ("reset-timestamp", 'k'),
    ("set-home", 'H'),
    ("shell", 's'),
    ("stdin", 'S'),
    ("user", 'u'),
    ("validate", 'v'),
    ("version", 'V'),
    ("askpass", 'A'),
];
const TAKES_VALUE: &str = "Dgpu";

#[derive(Debug, Default, PartialEq)]
pub struct Options {
    /// The letters of the flags that were given.
    flags: String,
    pub user: Option<String>,
    pub group: Option<String>,
    pub directory: Option<String>,
    pub preserved: Vec<String>,
    pub assignments: Vec<(OsString, OsString)>,
    pub command: Vec<OsString>,
}

impl Options {
    pub fn parse(arguments: impl IntoIterator<Item = OsString>) -> Result<Self, String> {
        let (mut options, mut arguments) = (Self::default(), arguments.into_iter());
        while let Some(argument) = arguments.next() {
            let text = argument.to_string_lossy();
            let mut next = || arguments.next().map(|value| value.to_string_lossy().into_owned());
            if text == "--" {
                break;
            } else if let Some(long) = text.strip_prefix("--") {
                let (name, value) =
                    long.split_once('=').map_or((long, None), |(a, b)| (a, Some(b.to_owned())));
                let known = LONG_NAMES.iter().find(|(known, _)| *known == name);
                let (_, letter) = *known.ok_or_else(|| unknown(&text))?;
                options
                    .take(letter, if TAKES_VALUE.contains(letter) { value.or_else(next) } else { value })?;
            } else if let Some(letters) = text.strip_prefix('-').filter(|letters| !letters.is_empty()) {
                let end = letters.find(|letter| TAKES_VALUE.contains(letter)).unwrap_or(letters.len());
                letters[..end].chars().try_for_each(|letter| options.take(letter, None))?;
                let mut rest = letters[end..].chars();
                if let Some(letter) = rest.next() {
                    let attached = Some(rest.as_str().to_owned()).filter(|value| !value.is_empty());
                    options.take(letter, attached.or_else(&mut next))?;
                }
            } else if let Some(assignment) = assignment(&argument) {
                options.assignments.push(assignment);
            } else {
                options.command.push(argument);
                break;
            }
        }
        options.command.extend(arguments);
        Ok(options)
    }

    pub fn has(&self, flag: char) -> bool {
        self.flags.contains(flag)
    }

    fn take(&mut self, letter: char, value: Option<String>) -> Result<(), String> {
        match (letter, value) {
            ('u', Some(user)) => self.user = Some(user),
            ('g', Some(group)) => self.group = Some(group),
            ('D', Some(directory)) => self.directory = Some(directory),
            ('E', Some(names)) => self.preserved.extend(names.split(',').map(str::to_owned)),
            // No password is ever asked for.
            ('p', Some(_)) => {}
            (_, None) if TAKES_VALUE.contains(letter) => return Err(format!("-{letter} needs a value")),
            (_, None) if LONG_NAMES.iter().any(|(_, known)| *known == letter) => self.flags.push(letter),
            _ => return Err(unknown(&format!("-{letter}"))),
        }
        Ok(())
    }
}

fn unknown(option: &str) -> String {
    format!("this sandbox's sudo has no option {option}\n{USAGE}")
}

fn assignment(argument: &OsString) -> Option<(OsString, OsString)> {
    let bytes = argument.as_bytes();
    let (name, value) = bytes.split_at(bytes.iter().position(|byte| *byte == b'=')?);
    let is_name = !name.is_empty() && !name.contains(&b'/');
    is_name.then(|| (OsString::from_vec(name.to_vec()), OsString::from_vec(value[1..].to_vec())))
}

/// The command as one line for a shell. As with the real `sudo`, only `$` keeps its meaning.
pub fn shell_line(command: &[OsString]) -> OsString {
    let escape = |byte: &u8| match byte {
        b'_' | b'-' | b'$' | 0x80.. => vec![*byte],
        b'\n' => b"'\n'".to_vec(),
        _ if byte.is_ascii_alphanumeric() => vec![*byte],
        _ => vec![b'\\', *byte],
    };
    let word = |word: &OsString| match word.as_bytes() {
        [] => b"''".to_vec(),
        bytes => bytes.iter().flat_map(escape).collect(),
    };
    OsString::from_vec(command.iter().map(word).collect::<Vec<_>>().join(&b' '))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Options, String> {
        Options::parse(line.split(' ').map(OsString::from))
    }

    #[test]
    fn short_and_long_forms_agree() {
        let expected = parse("-n -E -u ann A=b=c id -u").unwrap();
        assert_eq!(expected.user.as_deref(), Some("ann"));
        assert_eq!(expected.assignments, [("A".into(), "b=c".into())]);
        assert_eq!(expected.command, ["id", "-u"]);
        for line in [
            "-nEu ann A=b=c id -u",
            "-nEuann A=b=c -- id -u",
            "--non-interactive --preserve-env --user=ann A=b=c id -u",
            "-nE --user ann A=b=c id -u",
        ] {
            assert_eq!(parse(line).unwrap(), expected, "{line}");
        }
    }

    #[test]
    fn what_is_not_understood_is_named() {
        assert!(parse("-nb id").unwrap_err().contains("no option -b"));
        assert!(parse("--edit").unwrap_err().contains("no option --edit"));
        assert_eq!(parse("-u").unwrap_err(), "-u needs a value");
    }

    #[test]
    fn a_shell_sees_each_argument_as_one_word() {
        assert_eq!(shell_line(&["echo", "a b;", "", "$HOME"].map(OsString::from)), r"echo a\ b\; '' $HOME");
    }
}
