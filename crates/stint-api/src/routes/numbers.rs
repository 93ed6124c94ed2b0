//! Numbers as the account routes write them.

use serde::Serialize;
use stint_core::Micros;
use utoipa::ToSchema;

/// A whole number in a string, which stays exact in any JSON parser.
#[derive(Clone, Copy, ToSchema)]
#[schema(value_type = String, pattern = "^[0-9]+$")]
pub struct Decimal(pub u64);

impl Serialize for Decimal {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

impl From<Micros> for Decimal {
    fn from(amount: Micros) -> Self {
        Self(amount.0)
    }
}

/// For a measurement, never for money.
pub fn thousandths(count: u64) -> f64 {
    count as f64 / 1_000.0
}
