//! Reaching a sandbox's port: a visitor through a preview, or the sandbox's key through a tunnel.

use std::time::Duration;

use stint_core::event::Origin;
use stint_core::preview::{Address, Preview};
use stint_core::sandbox::{Sandbox, State};
use stint_core::{Code, Refusal, Timestamp};
use stint_wire::host::{ErrorCode, Failure};
use tokio::time::sleep;

use super::{Line, Previews};
use crate::requests::detached;
use crate::{Caller, HostError};

/// Keys and policies change in other processes, so an open line looks at them this often.
const REVIEW_GAP: Duration = Duration::from_secs(1);

/// Why a visitor gets nowhere. It holds nothing of the owner's, so all of it may be shown.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Turned {
    NotShared,
    NeedsToken,
    Stopped,
    Gone,
    /// It may not wake, or may send no more.
    Unavailable,
    Busy,
    NothingListens,
}

impl From<Refusal> for Turned {
    fn from(refusal: Refusal) -> Self {
        match refusal.code {
            Code::NotFound | Code::HostLost => Self::Gone,
            Code::SandboxStopped => Self::Stopped,
            Code::Unauthorized => Self::NotShared,
            Code::GuestFailed => Self::NothingListens,
            Code::Busy | Code::DatabaseUnavailable | Code::HostUnavailable | Code::Misdirected => Self::Busy,
            _ => Self::Unavailable,
        }
    }
}

/// A visitor's leave to use a preview.
#[derive(Clone)]
pub struct Pass {
    pub preview: Preview,
    /// The token that gave it, and that token's end. A public preview asks for none.
    pub token: Option<(String, Timestamp)>,
    pub is_running: bool,
    owner: Caller,
}

impl Previews {
    /// Wakes nothing. Of a private preview's sandbox, it tells nothing without a good token.
    pub async fn admit(&self, address: Address, tokens: &[String], origin: Origin) -> Result<Pass, Turned> {
        let found = self.control.store().read(move |tx| {
            let Some((preview, sandbox)) = tx.preview(address)?.zip(tx.sandbox(address.sandbox)?) else {
                return Ok(None);
            };
            Ok(Some((preview, tx.key(sandbox.key)?, sandbox)))
        });
        let (preview, key, sandbox) = found.await?.ok_or(Turned::NotShared)?;
        let mut token = None;
        if !preview.is_public(&key) {
            let (signer, now) = (self.signer(&preview)?, self.control.now());
            let good = |text: &String| Some((text.clone(), signer.verify(text).filter(|end| *end > now)?));
            token = Some(tokens.iter().find_map(good).ok_or(Turned::NeedsToken)?);
        }
        if is_over(&sandbox) {
            return Err(Turned::Gone);
        }
        key.may_write()?;
        let owner = Caller::new(key, origin);
        Ok(Pass { preview, token, is_running: sandbox.state == State::Running, owner })
    }

    /// Wakes the sandbox as its key would. The line lasts no longer than the pass.
    pub async fn visit(&self, pass: Pass) -> Result<Line, Turned> {
        let address = pass.preview.address;
        let line = self.lines.reserve(address.sandbox, Some(address.port))?;
        let (this, tokens) = (self.clone(), Vec::from_iter(pass.token.map(|(text, _)| text)));
        let review = move || {
            let (this, tokens) = (this.clone(), tokens.clone());
            async move { this.admit(address, &tokens, Origin::default()).await.map(drop) }
        };
        // A change that came after the pass and before the line would not have cut it.
        review().await?;
        Ok(self.connect(line, pass.owner, address, review).await?)
    }

    /// A line for the sandbox's own key, which needs no preview.
    pub async fn tunnel(&self, caller: &Caller, address: Address) -> Result<Line, Refusal> {
        let (store, key) = (self.control.store().clone(), caller.key.id);
        let review = move || {
            let store = store.clone();
            async move { store.read(move |tx| tx.key(key)?.may_write()).await }
        };
        review().await?;
        self.control.own_entry(caller, address.sandbox).await?;
        self.connect(self.lines.reserve(address.sandbox, None)?, caller.clone(), address, review).await
    }

    /// Carries on if the caller gives up, so that a slow wake ends and counts against the limit until then.
    async fn connect<E, Review: Future<Output = Result<(), E>> + Send>(
        &self,
        line: Line,
        caller: Caller,
        address: Address,
        review: impl Fn() -> Review + Send + Sync + 'static,
    ) -> Result<Line, Refusal> {
        let control = self.control.clone();
        detached(async move {
            let access = control.access(&caller, address.sandbox).await?;
            let stream = control.0.host.connect_port(address.sandbox, address.port).await;
            let switch = line.switch.clone();
            switch.connect(stream.map_err(|error| unreached(error, address.port))?);
            tokio::spawn(async move {
                let lapsed = async {
                    loop {
                        sleep(REVIEW_GAP).await;
                        if review().await.is_err() {
                            break;
                        }
                    }
                };
                tokio::select! {
                    biased;
                    () = switch.until_cut() => {}
                    () = lapsed => {}
                    _ = access.interrupted() => {}
                }
                switch.cut();
            });
            Ok(line)
        })
        .await
    }
}

fn is_over(sandbox: &Sandbox) -> bool {
    sandbox.deleted_at.is_some() || sandbox.is_gone()
}

fn unreached(error: HostError, port: u16) -> Refusal {
    match error {
        HostError::Refused(Failure { code: ErrorCode::PortClosed, .. }) => {
            Refusal::new(Code::GuestFailed, format!("Nothing listens on port {port} of the sandbox."))
                .hint("Start a server there, on localhost or 0.0.0.0.")
        }
        HostError::Refused(Failure { code: ErrorCode::TrafficLimit, message }) => {
            Refusal::new(Code::QuotaExceeded, message)
        }
        error => error.into(),
    }
}
