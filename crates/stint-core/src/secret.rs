//! Egress secrets: the guest holds a placeholder, and the gateway swaps it on the way out.

use serde::{Deserialize, Serialize};
use stint_wire::network::RequestRule;

use crate::network::Pattern;
use crate::sandbox::Sandbox;
use crate::settings::{Labels, check_env, check_label, within};
use crate::{AccountId, Code, KeyId, Refusal, SandboxId, Timestamp};

pub const PLACEHOLDER_PREFIX: &str = "rtsec_";
pub const MAX_PER_KEY: usize = 100;
const MAX_VALUE_BYTES: usize = 8 << 10;
const MAX_NAME_BYTES: usize = 64;
const MAX_HOSTS: usize = 16;
const MAX_RULES: usize = 32;
const MAX_TEXT_BYTES: usize = 512;
const MAX_SCOPE_ENTRIES: usize = 100;
/// Setting one of these would change where a request goes or where it ends.
const FRAMING_HEADERS: [&str; 7] =
    ["host", "content-length", "transfer-encoding", "connection", "upgrade", "te", "trailer"];

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Secret {
    pub account: AccountId,
    /// Only this key sees or changes it.
    pub key: KeyId,
    /// Made by an account-wide key, and so offered to every key's sandboxes.
    pub shared: bool,
    pub name: String,
    /// The variable that holds the placeholder.
    pub env: String,
    pub placeholder: String,
    pub sealed_value: String,
    pub value_bytes: usize,
    pub usage: Usage,
    pub scope: Scope,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}

/// Which requests get the value, and how.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub hosts: Vec<String>,
    pub header: Option<String>,
    pub format: Option<String>,
    pub rules: Vec<RequestRule>,
}

/// Which sandboxes get the placeholder: all if this is empty, or else those named and those that carry
/// every label of any one selector.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scope {
    pub labels: Vec<Labels>,
    pub sandboxes: Vec<SandboxId>,
}

/// What a sandbox knows of a secret that it may use.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Binding {
    pub name: String,
    pub env: String,
    pub placeholder: String,
    /// The secret's, so that a changed value shows as a changed binding.
    pub updated_at: Timestamp,
}

impl Secret {
    pub fn applies_to(&self, sandbox: &Sandbox) -> bool {
        let Scope { labels, sandboxes } = &self.scope;
        let carries = |selector: &Labels| {
            selector.iter().all(|(name, value)| sandbox.settings.labels.get(name) == Some(value))
        };
        let in_scope =
            self.scope == Scope::default() || sandboxes.contains(&sandbox.id) || labels.iter().any(carries);
        let wanted = sandbox.settings.secrets.as_ref().is_none_or(|names| names.contains(&self.name));
        self.account == sandbox.account && (self.shared || self.key == sandbox.key) && in_scope && wanted
    }

    pub fn binding(&self) -> Binding {
        let Self { name, env, placeholder, updated_at, .. } = self.clone();
        Binding { name, env, placeholder, updated_at }
    }
}

/// A secret's name, and its `env`, are names of variables.
pub fn check_variable(field: &str, name: &str) -> Result<(), Refusal> {
    if name.len() > MAX_NAME_BYTES || check_env(&[(name.to_owned(), String::new())].into()).is_err() {
        let problem =
            format!("must be up to {MAX_NAME_BYTES} letters, digits and `_`, not starting with a digit");
        return Err(Refusal::invalid(field, problem));
    }
    Ok(())
}

/// The refusal never shows the value.
pub fn check_value(value: &str) -> Result<(), Refusal> {
    check_text("value", value, MAX_VALUE_BYTES)
        .map_err(|refusal| refusal.hint("Strip a final newline, or encode it as base64."))
}

fn check_text(field: &str, text: &str, most: usize) -> Result<(), Refusal> {
    if !(1..=most).contains(&text.len()) || !text.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic())
    {
        return Err(Refusal::invalid(
            field,
            format!("must be 1 to {most} visible ASCII characters and spaces"),
        ));
    }
    Ok(())
}

fn is_token(text: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}

impl Usage {
    /// Checks every part, and returns the canonical form.
    pub fn checked(mut self) -> Result<Self, Refusal> {
        within("the number of hosts", self.hosts.len(), 1..=MAX_HOSTS)?;
        for host in &mut self.hosts {
            let pattern = Pattern::parse(host).filter(|pattern| !matches!(pattern, Pattern::Range(_)));
            *host = pattern
                .ok_or_else(|| Refusal::invalid("hosts", "must be host names or *.domain"))?
                .to_string();
        }
        if let Some(header) = &self.header
            && (!is_token(header) || FRAMING_HEADERS.contains(&header.to_ascii_lowercase().as_str()))
        {
            return Err(Refusal::invalid("header", "must name a header that can carry a credential"));
        }
        if let Some(format) = &self.format {
            check_text("format", format, MAX_TEXT_BYTES)?;
            if self.header.is_none() || !format.contains("{value}") {
                return Err(Refusal::invalid("format", "must hold {value}, and needs a header"));
            }
        }
        within("the number of rules", self.rules.len(), 0..=MAX_RULES)?;
        for RequestRule { methods, paths } in &mut self.rules {
            within("the number of a rule's paths", paths.len(), 1..=MAX_RULES)?;
            paths.iter().try_for_each(|path| check_text("rules.paths", path, MAX_TEXT_BYTES))?;
            if methods.len() > MAX_RULES || !methods.iter().all(|method| is_token(method)) {
                return Err(Refusal::invalid("rules.methods", "must be HTTP methods, such as GET"));
            }
            if !paths.iter().all(|path| path.starts_with('/') && !path.trim_end_matches('*').contains('*')) {
                return Err(Refusal::invalid(
                    "rules.paths",
                    "must start with /, and may have * only at the end",
                ));
            }
            methods.iter_mut().for_each(|method| method.make_ascii_uppercase());
        }
        Ok(self)
    }

    /// Without the value in hand, a caller may only narrow where it goes.
    pub fn narrowed(
        &self,
        hosts: Option<Vec<String>>,
        rules: Option<Vec<RequestRule>>,
    ) -> Result<Self, Refusal> {
        let (hosts, rules) =
            (hosts.unwrap_or_else(|| self.hosts.clone()), rules.unwrap_or_else(|| self.rules.clone()));
        let narrower = Self { hosts, rules, ..self.clone() }.checked()?;
        let patterns =
            |usage: &Self| usage.hosts.iter().filter_map(|host| Pattern::parse(host)).collect::<Vec<_>>();
        let hosts_fit =
            patterns(&narrower).iter().all(|host| patterns(self).iter().any(|old| old.covers(host)));
        let rule_fits = |rule: &RequestRule| self.rules.iter().any(|old| rule_covers(old, rule));
        let rules_fit =
            self.rules.is_empty() || (!narrower.rules.is_empty() && narrower.rules.iter().all(rule_fits));
        if hosts_fit && rules_fit {
            return Ok(narrower);
        }
        Err(Refusal::new(Code::Forbidden, "That would let the secret go where it could not before.")
            .hint("To widen its use, set the secret again with its value."))
    }
}

fn rule_covers(outer: &RequestRule, inner: &RequestRule) -> bool {
    let covers = |outer: &String, path: &String| {
        outer.strip_suffix('*').map_or(outer == path, |prefix| path.starts_with(prefix))
    };
    let methods_fit =
        !inner.methods.is_empty() && inner.methods.iter().all(|method| outer.methods.contains(method));
    (outer.methods.is_empty() || methods_fit)
        && inner.paths.iter().all(|path| outer.paths.iter().any(|old| covers(old, path)))
}

impl Scope {
    pub fn check(&self) -> Result<(), Refusal> {
        within("the number of label selectors", self.labels.len(), 0..=MAX_SCOPE_ENTRIES)?;
        within("the number of sandboxes", self.sandboxes.len(), 0..=MAX_SCOPE_ENTRIES)?;
        self.labels.iter().try_for_each(|selector| {
            within("the number of labels in a selector", selector.len(), 1..=crate::settings::MAX_LABELS)?;
            selector.iter().try_for_each(|(name, value)| check_label(name, value))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn texts(texts: &[&str]) -> Vec<String> {
        texts.iter().map(ToString::to_string).collect()
    }

    fn rule(methods: &[&str], paths: &[&str]) -> Option<Vec<RequestRule>> {
        Some(vec![RequestRule { methods: texts(methods), paths: texts(paths) }])
    }

    #[test]
    fn use_can_be_narrowed_and_never_widened() {
        let rules = rule(&["GET", "POST"], &["/v1/*"]).unwrap();
        let usage = Usage { hosts: texts(&["*.example.com"]), rules, ..Usage::default() };
        assert!(usage.narrowed(Some(texts(&["API.example.com"])), rule(&["get"], &["/v1/a*"])).is_ok());
        for (hosts, rules) in [
            (Some(texts(&["example.com"])), None),
            (None, Some(Vec::new())),
            (None, rule(&[], &["/v1/a"])),
            (None, rule(&["GET"], &["/v1*"])),
        ] {
            assert_eq!(usage.narrowed(hosts, rules).unwrap_err().code, Code::Forbidden);
        }
    }

    #[test]
    fn nothing_can_break_out_of_a_header() {
        let usage = |header: &str, format: &str| {
            let (header, format) = (Some(header.to_owned()), Some(format.to_owned()));
            Usage { hosts: texts(&["example.com"]), header, format, ..Usage::default() }.checked()
        };
        assert!(usage("Authorization", "Bearer {value}").is_ok() && check_value("a b").is_ok());
        assert!(usage("Host", "{value}").is_err() && usage("a: b", "{value}").is_err());
        assert!(usage("X-Key", "{value}\r\nHost: a").is_err() && check_value("a\n").is_err());
    }
}
