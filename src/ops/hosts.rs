//! `quorate hosts`.

use std::collections::BTreeMap;

use super::prelude::*;
use crate::engine::import::read_hosts;
use crate::model::cluster::Cluster;
use crate::model::host::{self, Host, SecretsByHost};
use crate::model::ids::ClusterId;
use crate::model::program::brief;
use crate::model::spec::selector::Selector;
use crate::model::text::or_dash;
use crate::planner::placement::{address, eligibility};
use crate::render::table;

/// List, import, label or remove hosts
#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Hosts {
    /// List the hosts in a file instead, and contact nothing
    #[arg(long, value_name = "FILE")]
    hosts: Vec<PathBuf>,
    /// List only the hosts whose labels match, as in kubectl
    #[arg(short = 'l', long)]
    selector: Option<Selector>,
}

#[derive(Default)]
struct Listing {
    hosts: host::Hosts,
    secrets: SecretsByHost,
    /// Each cluster's `hostNetwork`, which picks its hosts' addresses.
    networks: BTreeMap<ClusterId, String>,
    clusters: Vec<Cluster>,
    warnings: Vec<String>,
}

impl Op for Hosts {
    async fn run(self, session: &Session) -> Result<Exit> {
        let (files, selector) = (&self.hosts, self.selector.unwrap_or_default());
        let mut listing =
            if files.is_empty() { from_api(session).await? } else { from_files(session, files).await? };
        let prepared = selector.prepared();
        listing.hosts.retain(|_, host| prepared.matches(&host.labels));
        session.warn(&listing.warnings);
        let rows = listing.hosts.values().map(|host| {
            let cluster = host.cluster().map(|name| ClusterId::new(&host.id.namespace, name));
            let network = cluster.and_then(|id| listing.networks.get(&id)).map(String::as_str);
            let secrets = listing.secrets.get(&host.id);
            let unfit = eligibility::free(host)
                .and_then(|()| eligibility::secret_facts(host, secrets, network))
                .err();
            let unfit = if host.cluster().is_none() { unfit } else { None };
            (host, address::resolve(host, secrets, network).ok(), unfit)
        });
        if session.is_json() {
            let rows = rows.map(|(host, address, unfit)| {
            json!({
                "host": host.id, "state": host.state_word(), "cluster": host.cluster(), "role": host.role(), "pool": host.group().and_then(|group| group.pool),
                "standby": host.is_standby(), "address": address, "labels": host.labels, "unavailable": unfit,
                "bmc": host.bmc.as_ref().map(|bmc| &bmc.address), "ssh": host.ssh, "hardware": host.hardware,
                "versions": listing.clusters.iter().flat_map(|cluster| cluster.versions_on(host)).collect::<BTreeMap<_, _>>(),
            })
        });
            session.json(json!({"hosts": rows.collect::<Vec<_>>(), "warnings": listing.warnings}));
        } else if listing.hosts.is_empty() {
            session.note(if selector.is_empty() {
                "There are no hosts here."
            } else {
                "No host matches the selector."
            });
        } else {
            let namespaces = [listing.hosts.keys().next(), listing.hosts.keys().next_back()]
                .map(|id| id.map(|id| &id.namespace));
            let qualified = session.all_namespaces() || namespaces[0] != namespaces[1];
            let rows = rows.map(|(host, address, unfit)| {
                let standby = if host.is_standby() { " (standby)" } else { "" };
                let pool =
                    host.group().and_then(|group| Some(format!(", {}", group.pool?))).unwrap_or_default();
                [
                    if qualified { host.id.to_string() } else { host.id.name.clone() },
                    host.state_word().to_owned(),
                    or_dash(host.cluster()),
                    or_dash(host.role().map(|role| format!("{}{pool}{standby}", role.label()))),
                    or_dash(address),
                    host.hardware.brief(),
                    unfit.map_or_else(|| brief(&host.versions), |unfit| unfit.detail),
                ]
            });
            session.say_all(table::headed(
                ["NAME", "STATE", "CLUSTER", "ROLE", "ADDRESS", "HARDWARE", "NOTE"],
                rows,
            ));
        }
        Ok(Exit::Done)
    }
}

async fn from_files(session: &Session, files: &[PathBuf]) -> Result<Listing> {
    let reader = read_hosts(files).await?;
    let namespace = session.offline_namespace(&reader);
    let inventory = reader.finish(&namespace);
    let warnings = [&inventory.problems[..], &inventory.warnings].concat();
    let hosts = inventory.to_hosts();
    Ok(Listing { hosts, secrets: inventory.host_secrets(), warnings, ..Listing::default() })
}

async fn from_api(session: &Session) -> Result<Listing> {
    let engine = session.engine().await?;
    let scope = session.scope(&engine);
    let mut hosts = engine.api.hosts(&scope).await?;
    let no_hardware = engine.api.add_hardware_data(&scope, &mut hosts).await.err();
    let (secrets, no_secrets) =
        engine.api.host_secrets(&hosts.values().map(AsRef::as_ref).collect::<Vec<&Host>>()).await;
    let unread = no_secrets.or(no_hardware);
    let warnings = Vec::from_iter(unread.map(|error| format!("some addresses are unknown: {error}")));
    let clusters = engine.visible_clusters(&scope).await;
    let network = |of: &Cluster| Some((of.id.clone(), of.standing_spec()?.host_network.clone()?));
    let networks = clusters.iter().filter_map(network).collect();
    Ok(Listing { hosts, secrets, networks, clusters, warnings })
}
