//! Budgets: a limit on all that sandboxes with one label ever cost.
//!
//! A sandbox that has carried the label stays in the budget for good, with its whole cost, so neither
//! relabelling nor deleting frees anything.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{AccountId, BudgetId, Code, KeyId, Micros, Refusal, Timestamp};

/// Bounds the work of one settlement.
pub const MAX_BUDGETS_PER_SANDBOX: usize = 128;
pub const MAX_BUDGETS_PER_KEY: u32 = 1_000_000;

/// Each source has its own budget for a label, and all of them bind.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum BudgetSource {
    /// Covers the whole account.
    Person,
    /// Covers that key's sandboxes, so that one key cannot starve another.
    Key,
    /// Made for each value of a label that the key's policy names.
    Policy,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Budget {
    pub id: BudgetId,
    pub account: AccountId,
    pub source: BudgetSource,
    /// Absent for a person's budget.
    pub key: Option<KeyId>,
    pub label: String,
    pub value: String,
    pub created_at: Timestamp,
}

impl Budget {
    pub fn selector(&self) -> String {
        format!("{}={}", self.label, self.value)
    }
}

/// A key may create or lower a budget, never raise one.
pub fn check_key_change(selector: &str, current: Option<Micros>, wanted: Micros) -> Result<(), Refusal> {
    match current {
        Some(limit) if wanted > limit => Err(Refusal::new(
            Code::Forbidden,
            format!("The budget for {selector} is {limit}, and a key cannot raise it."),
        )
        .hint("A person can, with `stint budget set` on the host.")
        .detail("limitMicros", limit.0)),
        _ => Ok(()),
    }
}
