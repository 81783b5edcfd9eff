//! Steps that have Metal3 install an operating system, or take a host back. No other step touches a host's image.

use std::sync::Mutex;
use std::time::Duration;

use secrecy::ExposeSecret;
use serde_json::json;

use super::BuildSteps;
use crate::drivers::kube::{Api, Kind};
use crate::drivers::ssh::host_key;
use crate::drivers::wait::{self, NotYet};
use crate::engine::run::{ClusterHandle, Notes, Outcome, not_yet};
use crate::engine::{Error, Result, lock, on_conflict};
use crate::interop::metal3::provisioning::{
    Attempts, HostKeyPair, deprovision_patch, provision_patch, user_data,
};
use crate::model::cluster::ClusterPhase;
use crate::model::host::ssh::Reach;
use crate::model::host::user_data_name;
use crate::model::ids::HostId;
use crate::model::spec::setup::OsImage;

/// Servers take their time to boot, and Metal3 boots each several times.
const METAL3_TIMEOUT: Duration = Duration::from_mins(90);
const BOOT_TIMEOUT: Duration = Duration::from_mins(20);

impl BuildSteps {
    pub async fn provision(&self, id: &HostId, notes: &Notes) -> Result<Outcome> {
        let (setup, planned) = (self.setup(), self.host_work(id)?.reach.as_ref());
        let unplanned = || Error::Refused("the plan has no image or no user to install".into());
        let (image, planned) = setup.image.as_ref().zip(planned).ok_or_else(unplanned)?;
        self.withdraw_other_image(id, image, notes).await?;
        on_conflict(|| async {
            let (object, host) = self.cluster.claimed_host(id).await?;
            if host.was_provisioned_by_quorate() && !host.was_given_other_than(image) {
                return Ok(Outcome::ALREADY_DONE);
            }
            // The patch carries the version that this was seen in, so it lands only on a host that is still empty.
            let is_available = matches!(host.state_word(), "available" | "ready");
            if !is_available || host.has_image || host.externally_provisioned {
                let why = format!("{} is no longer an available host with no image", id.name);
                return Err(Error::Stale(why));
            }
            let (private, public) = host_key::generate().await?;
            let key = HostKeyPair { private: private.expose_secret(), public: &public };
            let config =
                user_data(id, planned.login.user().ok_or_else(unplanned)?, &setup.ssh.authorized_keys, &key);
            delete_user_data(self.ctx.api(), id).await?;
            let secret =
                json!({"metadata": {"name": user_data_name(id)}, "stringData": {"userData": config}});
            self.ctx.api().create(Kind::SECRET, &id.namespace, secret).await?;
            let reach = Reach { host_key: host_key::fingerprint(&public), ..planned.clone() };
            let patched = self.ctx.patch_host(&object, provision_patch(id, image, &reach)).await;
            if matches!(&patched, Err(Error::Api(error)) if error.is_refusal()) {
                delete_user_data(self.ctx.api(), id).await?;
            }
            patched.map(|()| Outcome::Done)
        })
        .await
    }

    /// An image is not edited in place: Metal3 would finish writing the old one, and record it as the new.
    async fn withdraw_other_image(&self, id: &HostId, image: &OsImage, notes: &Notes) -> Result<()> {
        let is_withdrawn = on_conflict(|| async {
            let (object, host) = self.cluster.claimed_host(id).await?;
            if !host.was_given_other_than(image) {
                // An earlier attempt at this step may have got this far.
                let is_undoing =
                    matches!(host.state_word(), "provisioning" | "provisioned" | "deprovisioning");
                return Ok(is_undoing && !host.has_image && !host.externally_provisioned);
            }
            // The cluster is read again, as this plan may be resumed after another has built on the host.
            if host.runs_an_os() && self.cluster.read().await?.status.phase >= ClusterPhase::Founding {
                return Err(Error::Stale(format!(
                    "{} runs another image by now, and may hold data",
                    id.name
                )));
            }
            notes.say("withdrawing the earlier image");
            self.ctx.patch_host(&object, deprovision_patch(&object)).await.map(|()| true)
        });
        if is_withdrawn.await? {
            await_state(&self.cluster, id, &["available", "ready"], notes).await?;
        }
        Ok(())
    }

    pub async fn await_provisioning(&self, id: &HostId, notes: &Notes) -> Result<Outcome> {
        await_state(&self.cluster, id, &["provisioned"], notes).await?;
        let machine = self.hosts.machine(id).await?;
        let answers = || async { machine.volume().await.map_err(not_yet) };
        wait::slowly(&format!("SSH on {}", id.name), BOOT_TIMEOUT, |why| notes.say(why), answers).await?;
        Ok(Outcome::Done)
    }
}

pub async fn delete_user_data(api: &Api, id: &HostId) -> Result<()> {
    match api.get(Kind::SECRET, &id.namespace, &user_data_name(id)).await? {
        Some(secret) => Ok(api.delete(Kind::SECRET, &secret).await?),
        None => Ok(()),
    }
}

pub async fn await_state(cluster: &ClusterHandle, id: &HostId, wanted: &[&str], notes: &Notes) -> Result<()> {
    let attempts = Mutex::new(Attempts::default());
    let is_there = || async {
        match cluster.claimed_host(id).await {
            Ok((_, host)) if wanted.contains(&host.state_word()) => Ok(()),
            Ok((object, host)) => {
                Err(lock(&attempts).follow(&object, &host).map_or_else(NotYet::Never, NotYet::Because))
            }
            Err(Error::Stale(why)) => Err(NotYet::Never(why)),
            Err(error) => Err(NotYet::Because(error.to_string())),
        }
    };
    let what = format!("{} to be {}", id.name, wanted[0]);
    Ok(wait::slowly(&what, METAL3_TIMEOUT, |why| notes.say(why), is_there).await?)
}
