//! The store's values in PostgreSQL's binary form.

use std::error::Error;

use bytes::BytesMut;
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, to_sql_checked};

use crate::sql::Value;

type Outcome<T> = Result<T, Box<dyn Error + Sync + Send>>;

impl Value {
    pub(super) fn postgres_type(&self) -> Type {
        match self {
            Self::Null => Type::UNKNOWN,
            Self::Integer(_) => Type::INT8,
            Self::Text(_) => Type::TEXT,
        }
    }
}

impl ToSql for Value {
    fn to_sql(&self, kind: &Type, out: &mut BytesMut) -> Outcome<IsNull> {
        match self {
            Self::Null => Ok(IsNull::Yes),
            Self::Integer(number) => number.to_sql(kind, out),
            // PostgreSQL's text has no NUL. Records escape theirs, so this is a caller's filter, which matches nothing.
            Self::Text(text) if text.contains('\0') => text.replace('\0', "\u{fffd}").to_sql(kind, out),
            Self::Text(text) => text.to_sql(kind, out),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

impl FromSql<'_> for Value {
    fn from_sql(kind: &Type, raw: &[u8]) -> Outcome<Self> {
        Ok(match *kind {
            Type::INT4 => Self::Integer(i32::from_sql(kind, raw)?.into()),
            Type::INT8 => Self::Integer(i64::from_sql(kind, raw)?),
            Type::NUMERIC => Self::Integer(whole_number(raw).ok_or("a number is no 64-bit integer")?),
            _ => Self::Text(String::from_sql(kind, raw)?),
        })
    }

    fn from_sql_null(_: &Type) -> Outcome<Self> {
        Ok(Self::Null)
    }

    fn accepts(kind: &Type) -> bool {
        [Type::INT4, Type::INT8, Type::NUMERIC, Type::TEXT].contains(kind)
    }
}

/// A sum comes as a NUMERIC: four words of header, then digits in base 10,000 without the trailing zeros.
fn whole_number(raw: &[u8]) -> Option<i64> {
    let words: Vec<i64> = raw.as_chunks().0.iter().map(|word| i16::from_be_bytes(*word).into()).collect();
    let [_, weight, sign, 0, digits @ ..] = words.as_slice() else { return None };
    let digit = |place: usize| digits.get(place).copied().unwrap_or(0);
    let mut places = 0..=usize::try_from(*weight).ok()?;
    let size = places.try_fold(0_i64, |size, place| size.checked_mul(10_000)?.checked_add(digit(place)))?;
    Some(if *sign == 0 { size } else { -size })
}
