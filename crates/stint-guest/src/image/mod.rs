//! The guest's part in images: the defaults that one carries, and the file operations of a build.

mod export;
mod layer;
mod place;

use std::io;

pub use export::export;
pub use layer::export_layer;
pub use place::place;
use rustix::process::{Gid, Uid};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};
use stint_wire::image::{DEFAULTS_FILE, Defaults};

use crate::accounts::{self, GROUP, PASSWD, read_config, records};

pub fn defaults() -> Defaults {
    serde_json::from_str(&read_config(DEFAULTS_FILE)).unwrap_or_default()
}

pub struct Owner {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
    pub name: String,
    pub home: String,
}

impl Owner {
    pub fn assume(&self) -> io::Result<()> {
        let (uid, gid) = (Uid::from_raw(self.uid), Gid::from_raw(self.gid));
        set_thread_groups(&self.groups.iter().map(|&id| Gid::from_raw(id)).chain([gid]).collect::<Vec<_>>())?;
        set_thread_res_gid(gid, gid, gid)?;
        Ok(set_thread_res_uid(uid, uid, uid)?)
    }
}

/// Finds a Dockerfile's `user[:group]`, each a name or a number.
pub fn owner(text: &str) -> io::Result<Owner> {
    let (user, group) = text.split_once(':').map_or((text, None), |(user, group)| (user, Some(group)));
    let (users, groups) = (read_config(PASSWD), read_config(GROUP));
    let find = |name: &str, table: &str, file: &str| {
        let id = name.parse().ok().or_else(|| Some(records(table).find(|record| record.name == name)?.id));
        id.or((name == "root").then_some(0))
            .filter(|&id| id != u32::MAX)
            .ok_or_else(|| io::Error::other(format!("{file} has no {name:?}")))
    };
    let uid = find(user, &users, PASSWD)?;
    let name = accounts::name_of(&users, uid).unwrap_or_else(|| user.to_owned());
    let gid = match group {
        Some(group) => find(group, &groups, GROUP)?,
        None => accounts::primary_group(&users, &name).unwrap_or(uid),
    };
    let line = users.lines().find(|line| line.split(':').next() == Some(&name));
    let home = line.and_then(|line| line.split(':').nth(5)).unwrap_or("/").to_owned();
    let groups = accounts::groups_of(&groups, &name).filter(|&id| id != u32::MAX).collect();
    Ok(Owner { uid, gid, groups, name, home })
}
