//! The languages, and the names of contexts.

use serde::{Deserialize, Serialize};
use stint_core::{Code, Refusal};
use utoipa::ToSchema;

use crate::http::error::Result;

const OFFERED: &str = "python, javascript or bash";
/// The protocol names these too.
const UNOFFERED: [&str; 4] = ["go", "java", "r", "typescript"];
const MAX_CONTEXT_ID_BYTES: usize = 48;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = InterpreterLanguage)]
pub enum Language {
    #[default]
    Python,
    Javascript,
    Bash,
}

impl Language {
    /// Also the id of its default context.
    pub fn name(self) -> &'static str {
        match self {
            Self::Python => "python",
            Self::Javascript => "javascript",
            Self::Bash => "bash",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        [Self::Python, Self::Javascript, Self::Bash].into_iter().find(|language| language.name() == name)
    }

    /// For the field `language` of a request.
    pub fn asked(name: Option<&str>) -> Result<Option<Self>> {
        let Some(name) = name else { return Ok(None) };
        if UNOFFERED.contains(&name) {
            let refusal =
                Refusal::new(Code::LanguageUnavailable, format!("The interpreter does not run {name}."));
            return Err(refusal.hint(format!("Use {OFFERED}, or write a file and run it as a command.")));
        }
        Self::named(name).map(Some).ok_or_else(|| Refusal::invalid("language", format!("must be {OFFERED}")))
    }

    /// The language of a context, if that is what the request expects.
    pub fn confirmed(self, asked: Option<Self>, context: &str) -> Result<Self> {
        if asked.is_some_and(|asked| asked != self) {
            let problem = format!("must be {}, the language of the context {context}", self.name());
            return Err(Refusal::invalid("language", problem));
        }
        Ok(self)
    }
}

/// An id names a directory, and must fit the SDK's pattern for the paths of results.
pub fn context_id(field: &str, id: String) -> Result<String> {
    let is_allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    if (1..=MAX_CONTEXT_ID_BYTES).contains(&id.len()) && id.bytes().all(is_allowed) && !id.starts_with('-') {
        return Ok(id);
    }
    let rule = format!("must be 1 to {MAX_CONTEXT_ID_BYTES} of `a-z0-9-`, starting with a letter or digit");
    Err(Refusal::invalid(field, rule))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_cannot_leave_its_directory() {
        for id in ["a", "0-b", &"x".repeat(MAX_CONTEXT_ID_BYTES)] {
            assert!(context_id("id", id.to_owned()).is_ok(), "{id}");
        }
        for id in ["", "-a", "..", "a/b", "A", "a b", "a\n", &"x".repeat(MAX_CONTEXT_ID_BYTES + 1)] {
            assert!(context_id("id", id.to_owned()).is_err(), "{id}");
        }
    }
}
