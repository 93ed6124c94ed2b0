//! Names of images in registries: `host[:port]/path[:tag][@digest]`.

use stint_core::Refusal;

use crate::oci::Digest;
use crate::{Result, failed};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Reference {
    pub registry: String,
    pub repository: String,
    pub tag: String,
    pub digest: Option<Digest>,
}

/// Where a reference without a host leads. A namespace is put before names that have none.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DefaultRegistry {
    host: String,
    namespace: Option<String>,
}

impl DefaultRegistry {
    pub fn parse(text: &str) -> Result<Self> {
        let (host, namespace) = text.split_once('/').map_or((text, None), |(host, rest)| (host, Some(rest)));
        if namespace.is_some_and(|namespace| !is_repository(namespace)) {
            return Err(Refusal::invalid("default-registry", "must be HOST[:PORT][/NAMESPACE]"));
        }
        Ok(Self { host: host_name("default-registry", host)?, namespace: namespace.map(str::to_owned) })
    }
}

pub fn host_name(field: &str, text: &str) -> Result<String> {
    let plain = text.len() <= 260 && text.chars().all(|c| c.is_ascii_alphanumeric() || ".-:[]".contains(c));
    if plain && url::Url::parse(&format!("https://{text}/")).is_ok() {
        Ok(text.to_ascii_lowercase())
    } else {
        Err(Refusal::invalid(field, "must be a host name, with a port if it needs one"))
    }
}

fn is_repository(path: &str) -> bool {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_name = |name: &str| name.starts_with(plain) && name.chars().all(|c| plain(c) || "._-".contains(c));
    path.len() <= 255 && path.split('/').all(is_name)
}

impl Reference {
    pub fn parse(text: &str, default: Option<&DefaultRegistry>) -> Result<Self> {
        let (name, digest) = match text.split_once('@') {
            Some((name, digest)) => (name, Some(Digest::try_from(digest.to_owned()).map_err(failed)?)),
            None => (text, None),
        };
        let (name, tag) =
            name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((name, "latest"));
        let hosted =
            name.split_once('/').filter(|(host, _)| host.contains(['.', ':']) || *host == "localhost");
        if !is_repository(hosted.map_or(name, |(_, path)| path)) || !stint_core::image::is_tag(tag) {
            return Err(failed(format!("{text:.300} is not an image reference"))
                .hint("Write it like registry.example.com/team/app:1.2, in lower case."));
        }
        let (registry, repository) = match (hosted, default) {
            (Some((host, path)), _) => (host_name("image", host)?, path.to_owned()),
            (None, Some(DefaultRegistry { host, namespace: Some(namespace) })) if !name.contains('/') => {
                (host.clone(), format!("{namespace}/{name}"))
            }
            (None, Some(default)) => (default.host.clone(), name.to_owned()),
            (None, None) => {
                return Err(failed(format!("{text} names no registry, and is not one of this key's images"))
                    .hint("Put the registry's host first, or have the operator set default-registry."));
            }
        };
        Ok(Self { registry, repository, tag: tag.to_owned(), digest })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reference_names_its_host_or_takes_the_default() {
        let default = DefaultRegistry::parse("example.com/library").unwrap();
        for (text, expected) in [
            ("app", "example.com library/app latest"),
            ("team/app:1.2", "example.com team/app 1.2"),
            ("localhost:5000/app", "localhost:5000 app latest"),
            (&format!("A.example.com/a/b:c@sha256:{}", "0".repeat(64)), "a.example.com a/b c"),
        ] {
            let Reference { registry, repository, tag, .. } = Reference::parse(text, Some(&default)).unwrap();
            assert_eq!(format!("{registry} {repository} {tag}"), expected);
        }
        for text in
            ["", "App", "a.example.com/../b", "a:", "a:b?c", "a@sha256:0", "u:p@example.com/a", "a//b"]
        {
            assert!(Reference::parse(text, Some(&default)).is_err(), "{text}");
        }
        assert!(Reference::parse("app", None).unwrap_err().to_string().contains("default-registry"));
    }
}
