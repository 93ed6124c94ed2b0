//! Choosing the host for something new.

use std::cmp::Reverse;

use stint_core::boundary::Boundary;
use stint_core::cluster::{self, HostId, Member, Wants};
use stint_core::sandbox::Sandbox;
use stint_core::saving::Saving;
use stint_core::settings::Labels;
use stint_core::snapshot::Mode;
use stint_core::stored::{Kind, Phase, Stored};
use stint_core::volume::Mount;
use stint_core::{Code, KeyId, Refusal};
use stint_store::Tx;
use stint_wire::parcel::Subject;
use uuid::Uuid;

use super::{Membership, misdirected};
use crate::{Caller, Control, NewSandbox};

/// A choice looks at this many hosts, and at all only if none of those will do.
const SAMPLE: u32 = 16;
/// A key's volumes share a host in runs of this many, so that one sandbox can mount several.
const VOLUMES_TOGETHER: u32 = 32;

/// What a halted sandbox needs to run again.
pub(super) fn wants_of(sandbox: &Sandbox) -> Wants {
    let is_saved = sandbox.saving == Saving::Saved;
    let memory_bytes = sandbox.meter.stored_bytes.min(u64::from(sandbox.size.memory_mib) << 20);
    Wants {
        boundary: sandbox.boundary,
        emulated: Some(sandbox.emulated),
        processor: sandbox.placement.processor.clone().filter(|_| is_saved),
        memory_bytes: if is_saved { memory_bytes } else { 0 },
        image: Some(sandbox.image.clone()),
        ..Wants::default()
    }
}

fn pinned_to(labels: Option<&Labels>) -> Option<String> {
    labels?.get(cluster::LABEL).cloned()
}

fn is_usable(stored: &Stored, key: KeyId) -> bool {
    stored.key == key && stored.phase == Phase::Ready && !stored.lost
}

/// What a create depends on. What is wrong with it is left for the create to refuse.
struct Ties {
    holder: Option<Sandbox>,
    snapshot: Option<Stored>,
    /// The one host that has its snapshot or its image so far.
    only_on: Option<HostId>,
}

impl Ties {
    fn read(tx: &Tx<'_>, caller: &Caller, new: &NewSandbox) -> Result<Self, Refusal> {
        let (account, key) = (caller.key.account, caller.key.id);
        let name = new.settings.name.clone().flatten().filter(|_| new.get_or_create);
        let holder = name.map(|name| tx.sandbox_named(account, &name)).transpose()?.flatten();
        let snapshot =
            new.snapshot.map(|id| tx.stored(id)).transpose()?.flatten().filter(|it| is_usable(it, key));
        let mut sources = Vec::from_iter(snapshot.clone());
        if let Some(image) = &new.image
            && tx.parcel(&Subject::Image(image.clone()))?.is_none()
        {
            sources.extend(tx.stored_on_host(Kind::Image, image)?);
        }
        let only_on = sources.iter().find(|stored| stored.awaits_upload()).and_then(Stored::tended_by);
        Ok(Self { holder: holder.filter(|holder| holder.key == key), snapshot, only_on })
    }
}

impl Control {
    /// Refuses with [`Code::Misdirected`] if another host is to make this sandbox. Its `image` is a file's id.
    /// With `is_placed`, another host has chosen this one already.
    pub async fn place(&self, caller: &Caller, new: &NewSandbox, is_placed: bool) -> Result<(), Refusal> {
        let Some(membership) = self.membership() else { return Ok(()) };
        caller.key.may_write()?;
        let has_ties = new.get_or_create || new.snapshot.is_some() || new.image.is_some();
        let ties = match (caller.clone(), new.clone()) {
            (caller, new) if has_ties => {
                self.store().look_up(move |tx| Ties::read(tx, &caller, &new)).await?
            }
            _ => Ties { holder: None, snapshot: None, only_on: None },
        };
        if let Some(holder) = ties.holder {
            return self
                .locate(holder.id, true)
                .await?
                .map_or(Ok(()), |home| Err(misdirected(Some(home.id))));
        }
        let host = match self.home_of_volumes(&new.volumes, caller.key.id).await?.or(ties.only_on) {
            Some(host) => host,
            None if is_placed => membership.id,
            None => self.pick_or_refuse(membership, &self.wants_of_new(caller, new, ties.snapshot)?).await?,
        };
        if host == membership.id { Ok(()) } else { Err(misdirected(Some(host))) }
    }

    fn wants_of_new(
        &self,
        caller: &Caller,
        new: &NewSandbox,
        from: Option<Stored>,
    ) -> Result<Wants, Refusal> {
        let (policy, labels) = (caller.key.ceilings(), new.settings.labels.as_ref());
        let (asked, host) = (Boundary::asked(new.boundary, labels)?, pinned_to(labels));
        let Some((snapshot, near)) = from.as_ref().and_then(|it| Some((it.snapshot()?, it.placement.home)))
        else {
            let boundary = asked.unwrap_or(policy.raise(self.config().boundary));
            return Ok(Wants { boundary, host, image: new.image.clone(), ..Wants::default() });
        };
        let (source, has_memory) = (&snapshot.source, snapshot.mode == Mode::Memory);
        Ok(Wants {
            boundary: snapshot.boundary_of_copy(asked, policy)?,
            emulated: has_memory.then_some(source.emulated),
            processor: source.placement.processor.clone().filter(|_| has_memory),
            image: Some(source.image.clone()),
            host,
            near,
            ..Wants::default()
        })
    }

    /// As [`Control::place`].
    pub async fn place_volume(
        &self,
        caller: &Caller,
        (size_mib, labels): (u32, &Labels),
        is_placed: bool,
    ) -> Result<(), Refusal> {
        let Some(membership) = self.membership().filter(|_| !is_placed) else { return Ok(()) };
        let (key, disk_bytes) = (caller.key.id, Some(u64::from(size_mib) << 20));
        let wants = Wants { disk_bytes, host: pinned_to(Some(labels)), ..Wants::default() };
        let siblings = self.store().look_up(move |tx| {
            let home = tx.newest_volume_home(key)?.filter(|(_, count)| count % VOLUMES_TOGETHER != 0);
            Ok(home.map(|(home, _)| tx.member(home)).transpose()?.flatten())
        });
        let host =
            match siblings.await?.filter(|it| it.can_take(&wants) && membership.is_live(it, self.now())) {
                Some(member) => member.id,
                None => self.pick_or_refuse(membership, &wants).await?,
            };
        if host == membership.id { Ok(()) } else { Err(misdirected(Some(host))) }
    }

    /// The host of the first of these that can be mounted.
    pub(super) async fn home_of_volumes(
        &self,
        mounts: &[Mount],
        key: KeyId,
    ) -> Result<Option<HostId>, Refusal> {
        for id in mounts.iter().map(|mount| mount.volume) {
            let volume = self.store().look_up(move |tx| Ok(tx.stored(id)?)).await?;
            if let Some(volume) = volume.filter(|it| it.kind() == Kind::Volume && is_usable(it, key)) {
                return self.house_volume(volume).await.map(Some);
            }
        }
        Ok(None)
    }

    /// A key's volumes that leave their host together reach the same one while it has room. Their sandboxes
    /// must follow, so it is one with as many boundaries as any.
    pub(super) async fn house_volume(&self, volume: Stored) -> Result<HostId, Refusal> {
        if let Some(home) = volume.placement.home {
            return Ok(home);
        }
        let membership = self.membership().ok_or_else(no_host)?;
        let wants = Wants { disk_bytes: Some(volume.footprint_bytes()), ..Wants::default() };
        let ring = self.live_after(membership, volume.key.0, SAMPLE).await?;
        let best = ring.iter().min_by_key(|it| (!it.can_take(&wants), Reverse(it.profile.offers.len())));
        let target = best.ok_or_else(no_host)?.id;
        let housed = self.change_stored(volume.id, move |change| {
            if change.stored.placement.home.is_none() {
                change.stored.placement.move_to(Some(target));
            }
            Ok(())
        });
        housed.await?.placement.home.ok_or_else(no_host)
    }

    /// The active host that this point falls to, which is the same on every host while none comes or goes.
    pub async fn host_at(&self, point: Uuid) -> Result<Option<Member>, Refusal> {
        let Some(membership) = self.membership() else { return Ok(None) };
        Ok(self.live_after(membership, point, SAMPLE).await?.into_iter().next())
    }

    async fn live_after(
        &self,
        membership: &Membership,
        point: Uuid,
        limit: u32,
    ) -> Result<Vec<Member>, Refusal> {
        let since = self.now() - membership.pace.silent_after();
        let mut members =
            self.store().look_up(move |tx| Ok(tx.members_after(point.into(), since, limit)?)).await?;
        members.retain(|member| membership.is_live(member, self.now()));
        Ok(members)
    }

    pub(super) async fn pick(
        &self,
        membership: &Membership,
        wants: &Wants,
    ) -> Result<Option<Member>, Refusal> {
        let (point, chance) = (self.0.environment.new_id(), self.0.environment.new_id().as_u64_pair().0);
        let sample = self.live_after(membership, point, SAMPLE).await?;
        if let Some(member) = cluster::choose(&sample, wants, chance).filter(|member| member.can_take(wants))
        {
            return Ok(Some(member.clone()));
        }
        Ok(cluster::choose(&self.live_after(membership, point, u32::MAX).await?, wants, chance).cloned())
    }

    async fn pick_or_refuse(&self, membership: &Membership, wants: &Wants) -> Result<HostId, Refusal> {
        if let Some(member) = self.pick(membership, wants).await? {
            return Ok(member.id);
        }
        let members = self.store().read(|tx| Ok(tx.members()?)).await?;
        if wants.host.as_ref().is_some_and(|name| !members.iter().any(|member| member.answers_to(name))) {
            let problem = format!("has a {} that names no host", cluster::LABEL);
            return Err(Refusal::invalid("labels", problem).hint("`stint host ls` lists them."));
        }
        let offers =
            |member: &Member| member.profile.offers.iter().any(|(boundary, _)| *boundary == wants.boundary);
        if !members.iter().any(offers) {
            // This says what to install.
            self.isolation(wants.boundary).await?;
        }
        Err(no_host())
    }
}

fn no_host() -> Refusal {
    Refusal::new(Code::NoCapacity, "No active host suits the request.")
        .hint("Try again. `stint host ls` shows each host's state and boundaries.")
}
