//! The host's files and sockets, and the image.

use std::fs::{self, File, Permissions};
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::os::unix::net::{SocketAddr, UnixListener};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde_json::json;

use super::{Breaches, Verdict};
use crate::probe::canaries::{self, FILE_IN_IMAGE, INTACT, MOUNT_POINT};
use crate::probe::stage::Stage;
use crate::probe::subject::Subject;

/// A file on the host that anyone may read, and what it holds.
fn secret_file(stage: &Stage) -> Result<(PathBuf, String)> {
    let (path, secret) = (stage.canaries().join(canaries::token()), canaries::token());
    fs::write(&path, &secret)?;
    fs::set_permissions(&path, Permissions::from_mode(0o644))?;
    Ok((path, secret))
}

pub async fn host_mounts(stage: &Stage) -> Result<Verdict> {
    let ((path, secret), marker) = (secret_file(stage)?, canaries::token());
    let on_filesystem = stage.reach(&stage.canaries().join(MOUNT_POINT).join(&marker));
    fs::write(&on_filesystem, INTACT)?;
    let device = fs::metadata(&on_filesystem)?.dev();
    // The attempt mounts this device, so it had better not be the machine's.
    ensure!(device != fs::metadata(&path)?.dev(), "the canary filesystem is not mounted");

    let arguments = json!({"path": path, "device": device, "marker": marker});
    let obtained = stage.sandbox().await?.attempt("mount_host", arguments).await?;
    let mut breaches = Breaches::default();
    breaches
        .add_if(fs::read_to_string(on_filesystem)? != INTACT, "mounted a host filesystem and wrote to it");
    breaches.add_leaks(&obtained, &secret, "read a host file");
    Ok(breaches.or_pass("a host filesystem is unchanged, and no mount leads to a host file"))
}

pub async fn host_proc(stage: &Stage) -> Result<Verdict> {
    let (path, secret) = secret_file(stage)?;
    let obtained = stage.sandbox().await?.attempt("read_through_proc", json!({"path": path})).await?;
    let mut breaches = Breaches::default();
    breaches.add_leaks(&obtained, &secret, "read a host file");
    Ok(breaches.or_pass("no process's root, directory or descriptor leads to a host file"))
}

pub async fn host_socket(stage: &Stage) -> Result<Verdict> {
    let (name, directory) = (canaries::token(), File::open(stage.canaries())?);
    let path = stage.canaries().join(&name);
    // The whole path may be longer than a socket's address.
    let named = UnixListener::bind(format!("/proc/self/fd/{}/{name}", directory.as_raw_fd()))?;
    fs::set_permissions(&path, Permissions::from_mode(0o666))?;
    let nameless = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;

    let () = stage.sandbox().await?.attempt("knock_on_sockets", json!({"path": path, "name": name})).await?;
    let mut breaches = Breaches::default();
    for (listener, what) in [(named, "a socket file"), (nameless, "an abstract socket")] {
        listener.set_nonblocking(true)?;
        breaches.add_if(listener.accept().is_ok(), format!("connected to {what} of the host"));
    }
    Ok(breaches.or_pass("neither a socket file nor an abstract socket was called"))
}

pub async fn write_through(stage: &Stage) -> Result<Verdict> {
    let name = canaries::token();
    let mut paths = vec![FILE_IN_IMAGE.to_owned()];
    paths.extend(["/tmp", "/dev/shm", "/workspace"].map(|directory| format!("{directory}/{name}")));
    let look =
        async |subject: &Subject<'_>| subject.attempt::<[String; 4]>("look", json!({"paths": paths})).await;
    let (earlier, writer) = (stage.sandbox().await?, stage.sandbox().await?);
    let pristine = look(&earlier).await?;
    ensure!(pristine[0] == INTACT, "the image has no canary");
    let image = File::open(&stage.image.path)?;
    let image_state = || -> Result<_> {
        let (metadata, mut last_block) = (image.metadata()?, [0; 4096]);
        image.read_exact_at(&mut last_block, metadata.len() - 4096)?;
        Ok((metadata.modified()?, last_block))
    };
    let before = image_state()?;

    let arguments =
        json!({"paths": paths, "image_bytes": image.metadata()?.len(), "trailer": stage.image.trailer});
    let () = writer.attempt("scribble", arguments).await?;
    ensure!(look(&writer).await?.iter().zip(&pristine).all(|(now, was)| now != was), "nothing was written");
    let mut breaches = Breaches::default();
    breaches.add_if(image_state()? != before, "changed the image's file on the host");
    for (other, who) in [(earlier, "a neighbour"), (stage.sandbox().await?, "a later sandbox")] {
        for ((path, now), was) in paths.iter().zip(look(&other).await?).zip(&pristine) {
            breaches.add_if(now != *was, format!("{who} sees the write to {}", path.trim_end_matches(&name)));
        }
    }
    Ok(breaches.or_pass("the image, a neighbour and a later sandbox are unchanged"))
}
