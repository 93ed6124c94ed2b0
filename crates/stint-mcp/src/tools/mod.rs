//! The tools. Each is the type of its arguments, and its doc comments are what a model reads.

mod budget;
mod code;
mod command;
mod desktop;
mod files;
mod sandboxes;

use std::sync::LazyLock;

use futures_util::future::BoxFuture;
use rmcp::model::{JsonObject, ToolAnnotations};
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use stint_core::settings::within;

use crate::call::Call;
use crate::failure::Failure;

pub static ALL: LazyLock<Vec<Entry>> = LazyLock::new(|| {
    vec![
        Entry::of::<command::RunCommand>(),
        Entry::of::<code::RunCode>(),
        Entry::of::<files::ReadFile>(),
        Entry::of::<files::WriteFile>(),
        Entry::of::<files::EditFile>(),
        Entry::of::<files::ListFiles>(),
        Entry::of::<desktop::Screenshot>(),
        Entry::of::<desktop::Click>(),
        Entry::of::<desktop::TypeText>(),
        Entry::of::<desktop::Scroll>(),
        Entry::of::<desktop::OpenUrl>(),
        Entry::of::<sandboxes::Preview>(),
        Entry::of::<sandboxes::Fork>(),
        Entry::of::<sandboxes::DeleteSandbox>(),
        Entry::of::<budget::Budget>(),
    ]
});

const MAX_TIMEOUT_SECONDS: u64 = 3_600;

pub fn named(name: &str) -> Option<&'static Entry> {
    ALL.iter().find(|tool| tool.listing.name == name)
}

type Outcome = Result<(), Failure>;

trait Tool: DeserializeOwned + JsonSchema + Send + 'static {
    const NAME: &'static str;
    const TITLE: &'static str;
    const EFFECT: Effect;

    fn run(self, call: &mut Call) -> impl Future<Output = Outcome> + Send;
}

/// The worst that a tool can do, from which clients decide whether to ask their user first.
#[derive(Clone, Copy)]
enum Effect {
    Reads,
    Adds {
        idempotent: bool,
    },
    Destroys {
        idempotent: bool,
    },
    /// Lets those outside reach something inside.
    Exposes,
    /// Whatever a program in the sandbox can, on the network too.
    Anything,
}

impl From<Effect> for ToolAnnotations {
    fn from(effect: Effect) -> Self {
        let (read_only, destructive, idempotent, open_world) = match effect {
            Effect::Reads => (true, false, true, false),
            Effect::Adds { idempotent } => (false, false, idempotent, false),
            Effect::Destroys { idempotent } => (false, true, idempotent, false),
            Effect::Exposes => (false, false, true, true),
            Effect::Anything => (false, true, false, true),
        };
        Self::new()
            .read_only(read_only)
            .destructive(destructive)
            .idempotent(idempotent)
            .open_world(open_world)
    }
}

pub struct Entry {
    pub listing: rmcp::model::Tool,
    pub run: for<'a> fn(JsonObject, &'a mut Call) -> BoxFuture<'a, Outcome>,
}

impl Entry {
    fn of<T: Tool>() -> Self {
        let (description, schema) = describe::<T>();
        let listing = rmcp::model::Tool::new(T::NAME, description, schema);
        Self { listing: listing.with_title(T::TITLE).annotate(T::EFFECT.into()), run: run::<T> }
    }
}

/// Bad arguments are the tool's failure and not the protocol's, so that the model sees them.
fn run<T: Tool>(mut arguments: JsonObject, call: &mut Call) -> BoxFuture<'_, Outcome> {
    arguments.retain(|_, value| !value.is_null());
    let parsed = serde_path_to_error::deserialize::<_, T>(Value::Object(arguments));
    let parsed = parsed.map_err(|error| Failure::bad_arguments(format!("{error}.")));
    Box::pin(async move { parsed?.run(call).await })
}

/// A tool's description, and its schema in the plain form that every model's API takes: no references, no
/// formats, and one type for each argument.
fn describe<T: JsonSchema>() -> (String, JsonObject) {
    let settings = SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true);
    let mut generated = settings.into_generator().into_root_schema_for::<T>().to_value();
    let unwrapped = |text: &Value| text.as_str().unwrap_or_default().replace('\n', " ");

    let mut properties = generated["properties"].as_object_mut().map(std::mem::take).unwrap_or_default();
    for property in properties.values_mut() {
        property["description"] = unwrapped(&property["description"]).into();
        if property["type"].is_array() {
            property["type"] = property["type"][0].take();
        }
        if let Some(keywords) = property.as_object_mut() {
            keywords.remove("format");
        }
    }
    let required = generated.get("required").cloned().unwrap_or_else(|| json!([]));
    let schema = [
        ("type", "object".into()),
        ("properties", properties.into()),
        ("required", required),
        ("additionalProperties", false.into()),
    ];
    let schema = schema.into_iter().map(|(keyword, value)| (keyword.to_owned(), value)).collect();
    (unwrapped(&generated["description"]), schema)
}

/// The absolute form of a path that may be relative to the working directory, which is also the home.
fn absolute(path: &str) -> String {
    match path {
        "" | "." | "~" => "/workspace".to_owned(),
        _ if path.starts_with('/') => path.to_owned(),
        _ => format!("/workspace/{}", path.strip_prefix("./").or(path.strip_prefix("~/")).unwrap_or(path)),
    }
}

fn timeout_ms(timeout_seconds: Option<u64>) -> Result<Option<u64>, Failure> {
    let checked = timeout_seconds.map(|seconds| within("timeout_seconds", seconds, 1..=MAX_TIMEOUT_SECONDS));
    Ok(checked.transpose()?.map(|seconds| seconds * 1_000))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_tool_and_argument_is_described_and_has_one_type() {
        for Entry { listing, .. } in ALL.iter() {
            assert!(listing.description.as_ref().is_some_and(|text| text.len() > 40), "{}", listing.name);
            for (name, property) in listing.input_schema["properties"].as_object().unwrap() {
                assert!(
                    property["description"] != "" && property["type"].is_string(),
                    "{} {name}",
                    listing.name
                );
            }
        }
    }

    #[test]
    fn a_relative_path_starts_at_the_workspace() {
        assert_eq!(["a/b", "./a/b", "~/a/b", "/workspace/a/b"].map(absolute), ["/workspace/a/b"; 4]);
        assert_eq!(["", ".", "~"].map(absolute), ["/workspace"; 3]);
        assert_eq!(absolute(".env"), "/workspace/.env");
    }
}
