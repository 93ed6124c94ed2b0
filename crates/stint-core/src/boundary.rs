//! What keeps a sandbox in, and how one is chosen. A sandbox keeps its boundary for life.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use stint_wire::host::Acceleration;
use utoipa::ToSchema;

use crate::settings::Labels;
use crate::{Code, Refusal};

/// Names the boundary for clients that cannot send a field of their own.
pub const LABEL: &str = "stint.boundary";
/// Goes wherever an emulated microVM is shown.
pub const EMULATION_WARNING: &str = "an emulated microVM is slow, and is no security boundary";

/// From the weakest to the strongest.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase", try_from = "String")]
pub enum Boundary {
    #[default]
    Container,
    Gvisor,
    Microvm,
}

impl Boundary {
    pub const ALL: [Self; 3] = [Self::Container, Self::Gvisor, Self::Microvm];

    pub fn name(self) -> &'static str {
        match self {
            Self::Container => "container",
            Self::Gvisor => "gvisor",
            Self::Microvm => "microvm",
        }
    }

    /// What a create asks for, by its field or its label.
    pub fn asked(field: Option<Self>, labels: Option<&Labels>) -> Result<Option<Self>, Refusal> {
        match (field, labels.map(Self::labelled).transpose()?.flatten()) {
            (Some(field), Some(label)) if field != label => {
                Err(Refusal::invalid("boundary", format!("is {field}, but the label {LABEL} says {label}"))
                    .hint("Give one of them, or the same name in both."))
            }
            (field, label) => Ok(field.or(label)),
        }
    }

    /// The label may be absent, but never wrong.
    pub fn check_label(self, labels: &Labels) -> Result<(), Refusal> {
        match Self::labelled(labels)? {
            Some(label) if label != self => {
                let problem = format!("cannot set {LABEL} to {label} on a {self} sandbox");
                Err(Refusal::invalid("labels", problem)
                    .hint("A boundary is fixed at create. To move files, create from a disk snapshot."))
            }
            _ => Ok(()),
        }
    }

    /// Updates a label that a copy has inherited from a sandbox on the boundary `from`.
    pub fn relabel(self, labels: &mut Labels, from: Self) {
        if Self::labelled(labels) == Ok(Some(from)) && self != from {
            labels.insert(LABEL.to_owned(), self.name().to_owned());
        }
    }

    fn labelled(labels: &Labels) -> Result<Option<Self>, Refusal> {
        let parsed = labels.get(LABEL).map(|name| name.parse()).transpose();
        parsed.map_err(|unknown| Refusal::invalid("labels", format!("have a bad {LABEL}: {unknown}")))
    }
}

#[derive(Debug, thiserror::Error)]
#[error("there is no boundary {0:?}; use container, gvisor or microvm")]
pub struct UnknownBoundary(String);

impl FromStr for Boundary {
    type Err = UnknownBoundary;

    /// In any case, since people write "gVisor" and "microVM".
    fn from_str(name: &str) -> Result<Self, UnknownBoundary> {
        let known = Self::ALL.into_iter().find(|it| it.name().eq_ignore_ascii_case(name));
        known.ok_or_else(|| UnknownBoundary(name.chars().take(40).collect()))
    }
}

impl TryFrom<String> for Boundary {
    type Error = UnknownBoundary;

    fn try_from(name: String) -> Result<Self, UnknownBoundary> {
        name.parse()
    }
}

impl fmt::Display for Boundary {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

/// A boundary as a host runs it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Isolation {
    pub boundary: Boundary,
    pub emulated: bool,
}

impl Isolation {
    /// QEMU promises nothing of its emulator, so emulation meets no minimum at all.
    pub fn meets(self, minimum: Boundary) -> bool {
        !self.emulated && self.boundary >= minimum
    }

    /// A microVM stays on what it was made on, so it cannot run once a person has switched that off.
    pub fn check_allowed(self, allowed: Acceleration) -> Result<(), Refusal> {
        let (needs, setting) = match self {
            Self { emulated: true, .. } if !allowed.emulation => ("emulation", "STINT_ALLOW_EMULATION=1"),
            Self { emulated: false, boundary: Boundary::Microvm } if !allowed.kvm => ("KVM", "STINT_KVM=1"),
            _ => return Ok(()),
        };
        let message = format!("This microVM runs on {needs}, which the server no longer allows.");
        Err(Refusal::new(Code::Unsupported, message).hint(format!(
            "Start the server with {setting}, or create another sandbox from a disk snapshot."
        )))
    }
}

impl From<Boundary> for Isolation {
    fn from(boundary: Boundary) -> Self {
        Self { boundary, emulated: false }
    }
}

impl fmt::Display for Isolation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}{}", self.boundary, if self.emulated { " (emulated)" } else { "" })
    }
}

#[cfg(test)]
mod tests;
