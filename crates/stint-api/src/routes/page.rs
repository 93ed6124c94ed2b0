//! One page of a list.

use std::borrow::Cow;

use serde::Serialize;
use utoipa::openapi::schema::{Array, ObjectBuilder, SchemaType, Type};
use utoipa::openapi::{Ref, RefOr, Schema};
use utoipa::{PartialSchema, ToSchema};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Page<T> {
    data: Vec<T>,
    next_cursor: Option<String>,
}

impl<T> Page<T> {
    pub fn new(data: Vec<T>, next: Option<i64>) -> Self {
        Self { data, next_cursor: next.map(|cursor| cursor.to_string()) }
    }
}

impl<T: ToSchema> PartialSchema for Page<T> {
    fn schema() -> RefOr<Schema> {
        let cursor = ObjectBuilder::new()
            .schema_type(SchemaType::from_iter([Type::String, Type::Null]))
            .description(Some("Null on the last page."));
        let data = Array::new(Ref::from_schema_name(T::name()));
        ObjectBuilder::new().property("data", data).required("data").property("nextCursor", cursor).into()
    }
}

/// A derived schema would give every kind of page the same name.
impl<T: ToSchema> ToSchema for Page<T> {
    fn name() -> Cow<'static, str> {
        format!("{}Page", T::name()).into()
    }

    fn schemas(schemas: &mut Vec<(String, RefOr<Schema>)>) {
        schemas.push((T::name().into_owned(), T::schema()));
        T::schemas(schemas);
    }
}
