//! Where visitors reach the previews.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use stint_core::preview::Site;

use super::Settings;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scheme {
    Http,
    Https,
}

impl Settings {
    /// The arguments describe the listener. A scheme that is set means a proxy, whose port is not the listener's.
    pub fn preview_site(&self, is_tls: bool, port: u16) -> Result<Site> {
        let https = self.preview_scheme.map_or(is_tls, |scheme| scheme == Scheme::Https);
        let port = self.preview_port.map(u16::from).or(self.preview_scheme.is_none().then_some(port));
        Ok(Site::new(self.preview_domain.as_deref().unwrap_or("localhost"), https, port)?)
    }
}
