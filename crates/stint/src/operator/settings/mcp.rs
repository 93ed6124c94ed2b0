//! The settings of the MCP endpoint.

use anyhow::{Result, ensure};
use stint_client::NewSandbox;
use stint_mcp::{Hosting, Offer};

use super::Settings;

impl Settings {
    pub fn mcp(&self) -> Result<Hosting> {
        let sandbox = NewSandbox {
            image: self.mcp_image.clone().filter(|image| !image.is_empty()),
            vcpu: self.mcp_vcpu,
            memory_mib: self.mcp_memory_mib,
            disk_mib: self.mcp_disk_mib,
            idle_pause_seconds: self.mcp_idle_seconds.map(u64::from),
            ..NewSandbox::default()
        };
        let offer = Offer::new(sandbox, self.mcp_keep_days, self.mcp_output_kib, "mcp-")?;
        let listed = self.mcp_origins.iter().flat_map(|origins| origins.split(',')).map(str::trim);
        let origins = listed.filter(|given| !given.is_empty()).map(origin).collect::<Result<_>>()?;
        Ok(Hosting { offer, origins })
    }
}

fn origin(given: &str) -> Result<String> {
    let host = given.split_once("://").map(|(_, host)| host);
    ensure!(
        host.is_some_and(|host| !host.is_empty() && !host.contains(['/', '*'])),
        "mcp-origins must hold origins such as https://app.example.com, with no path, not {given:?}"
    );
    Ok(given.to_owned())
}
