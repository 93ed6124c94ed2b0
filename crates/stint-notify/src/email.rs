//! The email that warns of low or empty credit.

use std::net::IpAddr;

use lettre::message::{Mailbox, header::ContentType};
use lettre::{AsyncSmtpTransport, AsyncTransport, Message, Tokio1Executor};
use serde_json::Value;
use stint_core::Micros;
use stint_core::webhook::Delivery;
use url::Url;

/// None quotes the URL, which may hold a password.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum MailerError {
    #[error(
        "smtp-url must be like smtps://USER:PASSWORD@example.com or smtp://example.com:587?tls=required, \
         with special characters in the password percent-encoded"
    )]
    Url,
    #[error("smtp-url would send its password unencrypted: use smtps://, or add ?tls=required")]
    ClearPassword,
    #[error("{0} must be an email address, such as ops@example.com")]
    Address(&'static str),
    #[error("email needs all of smtp-url, smtp-from and notify-email")]
    Incomplete,
}

pub struct Mailer {
    transport: AsyncSmtpTransport<Tokio1Executor>,
    from: Mailbox,
    to: Vec<Mailbox>,
}

impl Mailer {
    /// `None` if nothing is set. `to` is a list with commas.
    pub fn configure(
        url: Option<&str>,
        from: Option<&str>,
        to: Option<&str>,
    ) -> Result<Option<Self>, MailerError> {
        let (url, from, to) = match (url, from, to) {
            (None, None, None) => return Ok(None),
            (Some(url), Some(from), Some(to)) => (url, from, to),
            _ => return Err(MailerError::Incomplete),
        };
        check_password_is_protected(&Url::parse(url).map_err(|_| MailerError::Url)?)?;
        let mailbox = |text: &str, setting| text.trim().parse().map_err(|_| MailerError::Address(setting));
        Ok(Some(Self {
            transport: AsyncSmtpTransport::<Tokio1Executor>::from_url(url)
                .map_err(|_| MailerError::Url)?
                .build(),
            from: mailbox(from, "smtp-from")?,
            to: to.split(',').map(|to| mailbox(to, "notify-email")).collect::<Result<_, _>>()?,
        }))
    }

    pub(crate) async fn send(&self, delivery: &Delivery) -> Result<(), String> {
        let (subject, text) =
            compose(&serde_json::from_str(&delivery.body).map_err(|error| error.to_string())?);
        let message = (self.to.iter().cloned())
            .fold(Message::builder(), |message, to| message.to(to))
            .from(self.from.clone())
            // The same at every attempt, so that a mailbox can drop a repeat.
            .message_id(Some(format!("<{}@{}>", delivery.event, self.from.email.domain())))
            .subject(subject)
            .header(ContentType::TEXT_PLAIN)
            .body(text)
            .map_err(|error| error.to_string())?;
        self.transport.send(message).await.map(drop).map_err(|error| error.to_string())
    }
}

fn check_password_is_protected(url: &Url) -> Result<(), MailerError> {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let local = host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
    let tls = url.query_pairs().find(|(name, _)| name == "tls");
    let encrypted = url.scheme() == "smtps" || tls.is_some_and(|(_, mode)| mode == "required");
    if url.password().is_none() || local || encrypted { Ok(()) } else { Err(MailerError::ClearPassword) }
}

/// The subject and the text, from the event as a webhook would get it.
fn compose(event: &Value) -> (String, String) {
    let credit = &event["data"]["credit"];
    let account = credit["account"].as_str().unwrap_or_default();
    let amount = |field: &str| Micros(credit[field].as_str().and_then(|text| text.parse().ok()).unwrap_or(0));
    let (state, outlook) = if event["type"] == "credit.empty" {
        ("has run out of credit", "Its sandboxes cannot run until it has more.".to_owned())
    } else {
        let days = match credit["runwayDays"].as_u64() {
            Some(2..) => format!("about {} days", credit["runwayDays"]),
            _ => "under two days".to_owned(),
        };
        ("is low on credit", format!("At this pace it runs out in {days}, and its sandboxes then halt."))
    };
    let text = format!(
        "The account {account} {state}.\n{outlook}\n\nLeft:        {}\nSpent a day: {}\nAs of:       {}\n\n\
         Add credit with `stint credit add` on the host.\n",
        amount("availableMicros"),
        amount("dailyPaceMicros"),
        event["createdAt"].as_str().unwrap_or_default(),
    );
    (format!("Stint: the account {account} {state}"), text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_travels_only_encrypted_or_over_loopback() {
        let check = |url: &str| check_password_is_protected(&url.parse().unwrap());
        for url in [
            "smtps://a:b@example.com",
            "smtp://a:b@example.com?tls=required",
            "smtp://a:b@[::1]",
            "smtp://example.com",
        ] {
            assert_eq!(check(url), Ok(()), "{url}");
        }
        for url in ["smtp://a:b@example.com", "smtp://a:b@example.com?tls=opportunistic"] {
            assert_eq!(check(url), Err(MailerError::ClearPassword), "{url}");
        }
    }
}
