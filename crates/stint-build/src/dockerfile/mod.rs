//! Reads a Dockerfile into stages of instructions. Variables are expanded later, by the plan.

pub mod words;

use stint_core::{Code, Refusal};

use crate::Result;

const MAX_INSTRUCTIONS: usize = 500;
const MAX_STAGES: usize = 32;

#[derive(Debug, Clone, PartialEq)]
pub struct Dockerfile {
    pub escape: char,
    /// The `ARG`s before the first `FROM`.
    pub preamble: Vec<Instruction>,
    pub stages: Vec<Stage>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Stage {
    pub line: usize,
    pub from: String,
    pub name: Option<String>,
    pub instructions: Vec<Instruction>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Instruction {
    pub line: usize,
    /// For the log.
    pub text: String,
    pub kind: Kind,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Kind {
    Arg(Vec<(String, Option<String>)>),
    Env(Vec<(String, String)>),
    Workdir(String),
    User(String),
    Shell(Vec<String>),
    Run(Command),
    Copy(Copy),
    Cmd(Command),
    Entrypoint(Command),
    Healthcheck(Option<Command>),
    /// It says something that a sandbox has no use for.
    Ignored,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Command {
    Shell(String),
    Argv(Vec<String>),
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Copy {
    pub is_add: bool,
    pub from: Option<String>,
    pub owner: Option<String>,
    pub mode: Option<String>,
    pub checksum: Option<String>,
    pub sources: Vec<String>,
    pub documents: Vec<Document>,
    pub to: String,
}

/// A here-document.
#[derive(Debug, Clone, PartialEq)]
pub struct Document {
    pub name: String,
    pub expands: bool,
    pub body: String,
}

pub fn at_line(line: usize, problem: impl std::fmt::Display) -> Refusal {
    let problem = problem.to_string();
    Refusal::new(Code::InvalidRequest, format!("Dockerfile line {line}: {}.", problem.trim_end_matches('.')))
        .detail("line", line)
}

impl Dockerfile {
    pub fn parse(text: &str) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        let mut file = Self { escape: escape_directive(&text), preamble: Vec::new(), stages: Vec::new() };
        let mut lines = (1..).zip(text.lines());
        let mut count = 0;
        while let Some((line, text)) = join_continued(&mut lines, file.escape) {
            count += 1;
            if count > MAX_INSTRUCTIONS || file.stages.len() > MAX_STAGES {
                let limit = format!("the limits are {MAX_INSTRUCTIONS} instructions and {MAX_STAGES} stages");
                return Err(at_line(line, limit));
            }
            file.add(line, text, &mut lines).map_err(|problem| at_line(line, problem))?;
        }
        if file.stages.is_empty() {
            return Err(Refusal::invalid("dockerfile", "has no FROM line"));
        }
        Ok(file)
    }

    fn add<'a>(&mut self, line: usize, text: String, lines: &mut impl Lines<'a>) -> Result<(), String> {
        let (keyword, rest) = first_word(&text);
        let (keyword, escape) = (keyword.to_ascii_uppercase(), self.escape);
        if rest.is_empty() {
            return Err(format!("{keyword:.40} needs an argument"));
        }
        let kind = match keyword.as_str() {
            "FROM" => return stage(line, rest).map(|stage| self.stages.push(stage)),
            "ARG" => Kind::Arg(words::split(rest, escape).iter().map(|word| assignment(word)).collect()),
            "ENV" => Kind::Env(environment(rest, escape)?),
            "WORKDIR" => Kind::Workdir(rest.to_owned()),
            "USER" => Kind::User(rest.to_owned()),
            "SHELL" => Kind::Shell(
                json(rest).filter(|argv| !argv.is_empty()).ok_or(r#"write SHELL ["program", "-c"]"#)?,
            ),
            "RUN" => Kind::Run(run(rest, escape, lines)?),
            "COPY" | "ADD" => Kind::Copy(copy(keyword == "ADD", rest, escape, lines)?),
            "CMD" => Kind::Cmd(command(rest)),
            "ENTRYPOINT" => Kind::Entrypoint(command(rest)),
            "HEALTHCHECK" => Kind::Healthcheck(match first_word(flags(rest).1) {
                (word, check) if word.eq_ignore_ascii_case("CMD") => Some(command(check)),
                (word, "") if word.eq_ignore_ascii_case("NONE") => None,
                _ => return Err("HEALTHCHECK takes CMD or NONE".to_owned()),
            }),
            "EXPOSE" | "LABEL" | "MAINTAINER" | "STOPSIGNAL" | "VOLUME" => Kind::Ignored,
            "ONBUILD" => {
                return Err("ONBUILD is not supported; put the step in the image that needs it".into());
            }
            _ => return Err(format!("{keyword:.40} is not an instruction")),
        };
        match self.stages.last_mut() {
            Some(stage) => stage.instructions.push(Instruction { line, text, kind }),
            None if matches!(kind, Kind::Arg(_)) => self.preamble.push(Instruction { line, text, kind }),
            None => return Err("only ARG may come before FROM".to_owned()),
        }
        Ok(())
    }
}

trait Lines<'a>: Iterator<Item = (usize, &'a str)> {}

impl<'a, T: Iterator<Item = (usize, &'a str)>> Lines<'a> for T {}

fn escape_directive(text: &str) -> char {
    let mut directives = text.lines().map_while(|line| line.strip_prefix('#')?.split_once('='));
    let backtick =
        directives.any(|(name, value)| name.trim().eq_ignore_ascii_case("escape") && value.trim() == "`");
    if backtick { '`' } else { '\\' }
}

fn join_continued<'a>(lines: &mut impl Lines<'a>, escape: char) -> Option<(usize, String)> {
    let mut joined: Option<(usize, String)> = None;
    for (number, line) in lines.filter(|(_, line)| !line.trim().is_empty() && !line.trim().starts_with('#')) {
        let continued = line.trim_end().strip_suffix(escape);
        joined.get_or_insert((number, String::new())).1 += continued.unwrap_or(line);
        if continued.is_none() {
            break;
        }
    }
    joined.map(|(number, text)| (number, text.trim().to_owned()))
}

fn first_word(text: &str) -> (&str, &str) {
    text.split_once(char::is_whitespace).map_or((text, ""), |(word, rest)| (word, rest.trim_start()))
}

/// The leading `--name=value` words, and the rest.
fn flags(mut text: &str) -> (Vec<(&str, &str)>, &str) {
    let mut flags = Vec::new();
    while let Some(flag) = text.strip_prefix("--") {
        let (flag, rest) = first_word(flag);
        flags.push(flag.split_once('=').unwrap_or((flag, "")));
        text = rest;
    }
    (flags, text)
}

fn json(text: &str) -> Option<Vec<String>> {
    serde_json::from_str(text).ok()
}

fn command(text: &str) -> Command {
    json(text).map_or_else(|| Command::Shell(text.to_owned()), Command::Argv)
}

fn assignment(word: &str) -> (String, Option<String>) {
    word.split_once('=').map_or((word.to_owned(), None), |(name, value)| (name.into(), Some(value.into())))
}

fn stage(line: usize, text: &str) -> Result<Stage, String> {
    // A build runs on the machine's own platform, whatever `--platform` asks for.
    let (flags, rest) = flags(text);
    let (from, name) = match rest.split_whitespace().collect::<Vec<_>>()[..] {
        _ if flags.iter().any(|(name, _)| *name != "platform") => {
            return Err("FROM takes only --platform".into());
        }
        [from] => (from, None),
        [from, word, name] if word.eq_ignore_ascii_case("AS") => (from, Some(name.to_ascii_lowercase())),
        _ => return Err("write FROM image, or FROM image AS name".to_owned()),
    };
    Ok(Stage { line, from: from.to_owned(), name, instructions: Vec::new() })
}

fn environment(text: &str, escape: char) -> Result<Vec<(String, String)>, &'static str> {
    match first_word(text) {
        (name, value) if !name.contains('=') && !value.is_empty() => Ok(vec![(name.into(), value.into())]),
        _ => words::split(text, escape)
            .iter()
            .map(|word| match assignment(word) {
                (name, Some(value)) if !name.is_empty() => Ok((name, value)),
                _ => Err("write ENV NAME=value"),
            })
            .collect(),
    }
}

/// Reads the here-document that `word` opens, if it opens one.
fn document<'a>(word: &str, lines: &mut impl Lines<'a>) -> Result<Option<Document>, String> {
    let Some(opener) = word.trim_start_matches(|c: char| c.is_ascii_digit()).strip_prefix("<<") else {
        return Ok(None);
    };
    let written = opener.strip_prefix('-').unwrap_or(opener);
    let name = written.trim_matches(['"', '\'']);
    if name.is_empty() || name.contains(['<', ')']) {
        return Ok(None);
    }
    let mut body = String::new();
    for (_, line) in lines {
        let line = if written == opener { line } else { line.trim_start_matches('\t') };
        if line.trim_end() == name {
            return Ok(Some(Document { name: name.to_owned(), expands: name == written, body }));
        }
        body.extend([line, "\n"]);
    }
    Err(format!("no line ends the here-document {name:.40}"))
}

fn run<'a>(text: &str, escape: char, lines: &mut impl Lines<'a>) -> Result<Command, String> {
    let (flags, text) = flags(text);
    for (name, value) in flags {
        let hint = |option| matches!(option, "type=cache" | "type=tmpfs");
        match name {
            "mount" if value.split(',').any(hint) => {}
            "mount" => {
                return Err("secret, ssh and bind mounts are not supported; use COPY or ARG".to_owned());
            }
            "network" if value == "default" => {}
            _ => return Err(format!("RUN --{name:.40} is not supported; leave it out")),
        }
    }
    if let Some(argv) = json(text) {
        return if argv.is_empty() {
            Err("RUN names no program".to_owned())
        } else {
            Ok(Command::Argv(argv))
        };
    }
    let (words, mut script) = (words::split(text, escape), text.to_owned());
    for word in &words {
        let Some(Document { name, body, .. }) = document(word, lines)? else { continue };
        script = match words.len() {
            1 if body.starts_with("#!") => format!(
                "f=/dev/shm/stint-step; cat >$f <<'{name}'\n{body}{name}\nchmod +x $f; $f; s=$?; rm $f; exit $s"
            ),
            1 => body,
            _ => format!("{script}\n{body}{name}"),
        };
    }
    Ok(Command::Shell(script))
}

fn copy<'a>(is_add: bool, text: &str, escape: char, lines: &mut impl Lines<'a>) -> Result<Copy, String> {
    let (flags, text) = flags(text);
    let mut copy = Copy { is_add, ..Copy::default() };
    for (name, value) in flags {
        let value = Some(value.to_owned());
        match name {
            "from" if !is_add => copy.from = value,
            "checksum" if is_add => copy.checksum = value,
            "chown" => copy.owner = value,
            "chmod" => copy.mode = value,
            "link" => {}
            "exclude" => return Err("--exclude is not supported; use a .dockerignore".to_owned()),
            _ => return Err(format!("--{name:.40} is not supported here; leave it out")),
        }
    }
    let mut words = json(text).unwrap_or_else(|| words::split(text, escape));
    copy.to = words.pop().filter(|_| !words.is_empty()).ok_or("name a source and a destination")?;
    for word in words {
        let repository = word.split('#').next().unwrap_or_default();
        if is_add && (word.starts_with("git@") || word.contains("://") && repository.ends_with(".git")) {
            return Err("ADD from git is not supported; use RUN git clone".to_owned());
        }
        match document(&word, lines)? {
            Some(document) => copy.documents.push(document),
            None => copy.sources.push(word),
        }
    }
    Ok(copy)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kinds(text: &str) -> Vec<Kind> {
        let stages = Dockerfile::parse(text).unwrap().stages;
        stages.into_iter().flat_map(|stage| stage.instructions).map(|instruction| instruction.kind).collect()
    }

    #[test]
    fn continuations_skip_comments_and_documents_do_not() {
        let text = "from a\nRUN b \\ \n# note\n\n c\nRUN <<-E\n\t# kept\nE\nRUN cat <<'E' >f\n$x\nE\nRUN echo $((1 <<2))";
        let scripts = ["b  c", "# kept\n", "cat <<'E' >f\n$x\nE", "echo $((1 <<2))"];
        assert_eq!(kinds(text), scripts.map(|script| Kind::Run(Command::Shell(script.into()))));
        assert_eq!(kinds(&format!("\u{feff}{}", text.replace('\n', "\r\n"))), kinds(text));
        assert_eq!(kinds("# escape=`\nFROM a\nUSER b`\nc\\"), [Kind::User("bc\\".into())]);
    }

    #[test]
    fn what_is_refused_names_its_line() {
        assert_eq!(kinds("FROM a\n\nRUN --mount=type=cache,target=/c b").len(), 1);
        for line in [
            "ONBUILD RUN a",
            "RUN --mount=type=secret,id=a b",
            "RUN --mount=target=/a b",
            "RUN <<END",
            "ADD https://example.com/a.git#main /a",
            "COPY --exclude=a . .",
            "COPY a",
            "ENV a",
            "FROM a b",
            "FETCH a",
        ] {
            let refusal = Dockerfile::parse(&format!("FROM a\n\n{line}")).unwrap_err();
            assert!(refusal.message.starts_with("Dockerfile line 3: "), "{line}: {refusal}");
        }
    }
}
