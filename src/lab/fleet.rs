//! The lab's twelve hosts, as Metal3 would describe them, and its example cluster.

use std::net::IpAddr;

use futures::future::try_join_all;
use serde_json::{Value, json};

use super::{Lab, State};
use crate::drivers::access::Writable;
use crate::drivers::home::Home;
use crate::drivers::kube::install::built_in;
use crate::drivers::kube::{Api, ApiChoice, ApiError, Kind};
use crate::drivers::machine::local::{Identity, LocalHost};
use crate::drivers::pki::random;
use crate::engine::Result;
use crate::interop::metal3::host;
use crate::model::ids::HostId;

pub const NAMESPACE: &str = "fleet";
const CLUSTER: &str = include_str!("../../assets/examples/lab.yaml");

// Three hosts cannot be picked, each for a reason of its own.
const CLAIMED_BY_CLUSTER_API: u8 = 10;
const WITHOUT_BMC_PASSWORD: u8 = 11;
const IN_ERROR: u8 = 12;

/// Safe to repeat after an interruption: what exists is left as it is.
pub(super) async fn seed(writable: Writable, api: &Api, home: &Home, state: &State) -> Result<()> {
    api.create_if_absent(Kind::NAMESPACE, "", json!({"metadata": {"name": NAMESPACE}})).await?;
    try_join_all((1..=12).map(|number| add_host(writable, api, home, number, state.address(number)))).await?;
    for cluster in built_in(CLUSTER) {
        api.create_if_absent(Kind::CLUSTER, NAMESPACE, cluster).await?;
    }
    Ok(())
}

async fn add_host(writable: Writable, api: &Api, home: &Home, number: u8, address: IpAddr) -> Result<()> {
    let name = format!("lab-{number:02}");
    let mac = format!("52:54:00:00:00:{number:02x}");
    let network = json!({
        "links": [{"id": "eno1", "type": "phy", "ethernet_mac_address": mac}],
        "networks": [
            {"id": "provisioning", "type": "ipv4_dhcp", "link": "eno1"},
            {"id": "oam-ipv4", "type": "ipv4", "link": "eno1", "ip_address": address, "netmask": "255.255.255.0"},
        ],
        "services": [],
    });
    let password = if number == WITHOUT_BMC_PASSWORD { String::new() } else { hex::encode(random::<12>()) };
    for (suffix, entries) in [
        ("network", json!({"networkData": network.to_string()})),
        ("bmc", json!({"username": "admin", "password": password})),
    ] {
        let secret = json!({"metadata": {"name": format!("{name}-{suffix}")}, "stringData": entries});
        api.create_if_absent(Kind::SECRET, NAMESPACE, secret).await?;
    }

    let control = number <= 6 || [CLAIMED_BY_CLUSTER_API, IN_ERROR].contains(&number);
    let mut object = json!({
        "metadata": {"name": name, "labels": {
            "rack": format!("r{}", (number - 1) % 3 + 1),
            "class": if control { "control" } else { "compute" },
        }},
        "spec": {
            "online": true,
            "bootMACAddress": mac,
            "bmc": {"address": format!("redfish://{address}/redfish/v1/Systems/1"), "credentialsName": format!("{name}-bmc")},
            "networkData": {"name": format!("{name}-network")},
            "image": {"url": format!("http://{address}/os.qcow2"), "checksum": format!("http://{address}/os.qcow2.sha256")},
        },
    });
    if number == CLAIMED_BY_CLUSTER_API {
        object["spec"]["consumerRef"] = json!({
            "apiVersion": "infrastructure.cluster.x-k8s.io/v1beta1", "kind": "Metal3Machine", "namespace": NAMESPACE, "name": "storage-0",
        });
    }
    api.create_if_absent(Kind::HOST, NAMESPACE, object).await?;
    let stored = api.get(Kind::HOST, NAMESPACE, &name).await?.ok_or_else(|| ApiError::Gone(name.clone()))?;
    api.patch_status(Kind::HOST, &stored, status(number, &mac, address, control)).await?;

    let host = host::parse(&stored);
    let identity = Identity { id: host.id, uid: host.uid, address };
    LocalHost::create(writable, home.lab_hosts().join(name), identity)?;
    Ok(())
}

pub(super) async fn report_power(lab: &Lab, host: &HostId, on: bool) -> Result<(), ApiError> {
    let api = Api::connect(&ApiChoice::Lab(lab.kubeconfig()), None, lab.access).await?;
    if let Some(stored) = api.get(Kind::HOST, &host.namespace, &host.name).await? {
        api.patch_status(Kind::HOST, &stored, json!({"poweredOn": on})).await?;
    }
    Ok(())
}

/// What Metal3 would report. The hardware is made up.
fn status(number: u8, mac: &str, address: IpAddr, control: bool) -> Value {
    let mut status = json!({
        "operationalStatus": "OK",
        "errorCount": 0,
        "errorMessage": "",
        "poweredOn": true,
        "provisioning": {"state": "provisioned"},
        "hardware": {
            "cpu": {"arch": std::env::consts::ARCH, "count": if control { 16 } else { 64 }},
            "ramMebibytes": if control { 65_536 } else { 262_144 },
            "nics": [{"name": "eno1", "mac": mac, "ip": address}],
            "storage": [{"name": "/dev/nvme0n1", "type": "NVME", "sizeBytes": 960_000_000_000_u64}],
        },
    });
    if number == IN_ERROR {
        status["operationalStatus"] = "error".into();
        status["errorType"] = "power management error".into();
        status["errorMessage"] = "the BMC does not answer".into();
        status["errorCount"] = 3.into();
    }
    status
}
