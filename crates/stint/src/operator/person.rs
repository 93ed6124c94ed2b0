//! `stint person`.

use anyhow::{Result, ensure};
use serde_json::json;
use stint_control::SignInLink;
use stint_core::person::{LINK_TIME, Person};

use super::data_dir::{DataDir, URL};
use super::serve;
use super::settings::{Location, Settings};
use crate::output::{self, Format};

#[derive(clap::Args)]
pub struct People {
    #[command(flatten)]
    location: Location,
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Add a person, who administers every account, and print a link that signs them in once
    Add {
        name: String,
        #[command(flatten)]
        site: Site,
    },
    /// Print a link that signs a person in once
    Link {
        /// [default: the first person, who is made as `admin` if there is nobody]
        name: Option<String>,
        #[command(flatten)]
        site: Site,
    },
    /// Remove a person's password, end their sessions, and print a link with which to set a new one
    Reset {
        name: String,
        #[command(flatten)]
        site: Site,
    },
    /// List people, oldest first
    #[command(visible_alias = "list")]
    Ls(Format),
    /// Remove a person, and end their sessions
    #[command(visible_alias = "remove")]
    Rm { name: String },
}

#[derive(clap::Args)]
struct Site {
    /// Where a browser reaches the server, such as https://stint.example.com [default: its own address]
    #[arg(long)]
    url: Option<String>,
}

impl Site {
    fn url(self, settings: &Settings) -> Result<String> {
        let running = || std::fs::read_to_string(settings.data_dir().join(URL)).ok();
        let url = match self.url.or_else(running) {
            Some(url) => url.trim().trim_end_matches('/').to_owned(),
            None => serve::url(settings.address()?, settings.tls()?.is_some()),
        };
        ensure!(
            url.starts_with("http://") || url.starts_with("https://"),
            "--url must begin with http:// or https://"
        );
        Ok(url)
    }
}

/// The token is in the fragment, which a browser sends to no server and no log.
fn print(url: &str, SignInLink { person, token }: SignInLink) -> Result<()> {
    output::note(&format!(
        "this link signs in {:?} once, within {} minutes",
        person.name,
        LINK_TIME.as_secs() / 60
    ));
    Ok(output::line(&format!("{url}/console/#link={token}"))?)
}

impl People {
    pub async fn run(self) -> Result<()> {
        let settings = self.location.settings()?;
        let existing = || DataDir::existing(settings.data_dir())?.operator();
        match self.action {
            Action::Add { name, site } => print(
                &site.url(&settings)?,
                DataDir::create(settings.data_dir())?.operator()?.add_person(name).await?,
            ),
            Action::Link { name, site } => {
                print(&site.url(&settings)?, existing()?.sign_in_link(name).await?)
            }
            Action::Reset { name, site } => {
                print(&site.url(&settings)?, existing()?.reset_person(name).await?)
            }
            Action::Ls(format) => list(&existing()?.people().await?, format),
            Action::Rm { name } => {
                let note = format!("removed {name:?}; the keys that they made go on working");
                existing()?.remove_person(name).await?;
                output::note(&note);
                Ok(())
            }
        }
    }
}

fn list(people: &[(Person, u32)], format: Format) -> Result<()> {
    let value = |(person, sessions): &(Person, u32)| {
        json!({
            "id": person.id,
            "name": person.name,
            "hasPassword": person.password_hash.is_some(),
            "sessions": sessions,
            "createdAt": person.created_at.to_string(),
        })
    };
    let row = |(person, sessions): &(Person, u32)| {
        let password = if person.password_hash.is_some() { "set" } else { "none" };
        [person.name.clone(), password.to_owned(), sessions.to_string(), person.created_at.to_string()]
    };
    let header = ["NAME", "PASSWORD", "SESSIONS", "CREATED"];
    Ok(format.table(&Vec::from_iter(people.iter().map(value)), header, people.iter().map(row))?)
}
