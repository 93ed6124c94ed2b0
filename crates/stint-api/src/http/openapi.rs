//! Describes a route from the types that its handler takes and returns, so the two cannot drift apart.

use axum::Json;
use axum::extract::State;
use utoipa::openapi::path::{Operation, ParameterIn};
use utoipa::openapi::request_body::RequestBodyBuilder;
use utoipa::openapi::schema::{KnownFormat, ObjectBuilder, SchemaFormat, Type};
use utoipa::openapi::{Components, Content, Ref, RefOr, Response, Schema};
use utoipa::{IntoParams, ToSchema};

use super::context::Context;
use super::error::Answer;
use super::extract::{Body, Query, Raw};

pub const JSON: &str = "application/json";
pub const NDJSON: &str = "application/x-ndjson";
pub const BYTES: &str = "application/octet-stream";

/// One operation of the document, while it is being described.
pub struct Draft<'a> {
    pub operation: Operation,
    pub components: &'a mut Components,
}

impl Draft<'_> {
    pub fn schema<T: ToSchema>(&mut self) -> RefOr<Schema> {
        let mut schemas = vec![(T::name().into_owned(), T::schema())];
        T::schemas(&mut schemas);
        for (name, schema) in schemas {
            let earlier = self.components.schemas.insert(name.clone(), schema.clone());
            debug_assert!(earlier.is_none_or(|earlier| earlier == schema), "two types are named {name}");
        }
        Ref::from_schema_name(T::name()).into()
    }

    pub fn replies(&mut self, status: &str, description: &str, content: Option<(&str, RefOr<Schema>)>) {
        let responses = &mut self.operation.responses.responses;
        let response =
            responses.entry(status.to_owned()).or_insert_with(|| Response::new(description).into());
        if let (RefOr::T(response), Some((media_type, schema))) = (response, content) {
            response.content.insert(media_type.to_owned(), Content::new(Some(schema)));
        }
    }

    pub fn succeeds_with(&mut self, media_type: &str, schema: RefOr<Schema>) {
        self.replies("200", "Success", Some((media_type, schema)));
    }

    fn takes(&mut self, media_type: &str, schema: RefOr<Schema>) {
        let body = RequestBodyBuilder::new().content(media_type, Content::new(Some(schema)));
        self.operation.request_body = Some(body.build());
    }
}

pub fn binary() -> RefOr<Schema> {
    let format = SchemaFormat::KnownFormat(KnownFormat::Binary);
    ObjectBuilder::new().schema_type(Type::String).format(Some(format)).into()
}

/// An argument or a result of a handler.
pub trait Describe {
    fn describe(_: &mut Draft<'_>) {}
}

impl Describe for Context {}

impl<T> Describe for State<T> {}

impl<T: ToSchema> Describe for Body<T> {
    fn describe(draft: &mut Draft<'_>) {
        let schema = draft.schema::<T>();
        draft.takes(JSON, schema);
    }
}

impl Describe for Raw {
    fn describe(draft: &mut Draft<'_>) {
        draft.takes(BYTES, binary());
    }
}

impl<T: IntoParams> Describe for Query<T> {
    fn describe(draft: &mut Draft<'_>) {
        draft
            .operation
            .parameters
            .get_or_insert_default()
            .extend(T::into_params(|| Some(ParameterIn::Query)));
    }
}

impl<T: ToSchema> Describe for Json<T> {
    fn describe(draft: &mut Draft<'_>) {
        let schema = draft.schema::<T>();
        draft.succeeds_with(JSON, schema);
    }
}

/// A result that takes one of two forms, as the request chose.
pub enum Either<A, B> {
    Left(A),
    Right(B),
}

impl<A: Describe, B: Describe> Describe for Either<A, B> {
    fn describe(draft: &mut Draft<'_>) {
        A::describe(draft);
        B::describe(draft);
    }
}

impl<A: axum::response::IntoResponse, B: axum::response::IntoResponse> axum::response::IntoResponse
    for Either<A, B>
{
    fn into_response(self) -> axum::response::Response {
        match self {
            Self::Left(left) => left.into_response(),
            Self::Right(right) => right.into_response(),
        }
    }
}

/// A handler whose arguments and result can all be described.
pub trait Endpoint<Arguments> {
    fn describe(draft: &mut Draft<'_>);
}

macro_rules! endpoint {
    ($($argument:ident),*) => {
        impl<F, Pending, Output, $($argument),*> Endpoint<($($argument,)*)> for F
        where
            F: Fn($($argument),*) -> Pending,
            Pending: Future<Output = Answer<Output>>,
            Output: Describe,
            $($argument: Describe),*
        {
            fn describe(draft: &mut Draft<'_>) {
                $($argument::describe(draft);)*
                Output::describe(draft);
            }
        }
    };
}

endpoint!();
endpoint!(A);
endpoint!(A, B);
endpoint!(A, B, C);
