//! The functions in `assets/host`, and the calls of them that make each change on a real host.

use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use super::{Change, HostFile, RuntimeChange, Staging, Swap};
use crate::drivers::deadline;
use crate::hostconf::{containerd, firewall, os, unit};
use crate::model::host::firewall::Opening;
use crate::model::host::machine::{Service, program_path};
use crate::model::program::Program;
use crate::model::text::shell_word;

pub const PRELUDE: &str = "set -eu; umask 077; cd /
export LC_ALL=C PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
pub const LOOK: &str = include_str!("../../../assets/host/look.sh");
pub const SYSTEM: &str = include_str!("../../../assets/host/system.sh");
pub const INSTALLED: &str = include_str!("../../../assets/host/installed.sh");
pub const PORTS: &str = include_str!("../../../assets/host/ports.sh");
pub const CHANGE: &str = include_str!("../../../assets/host/change.sh");
pub const ROLL: &str = include_str!("../../../assets/host/roll.sh");
const PREPARE: &str = include_str!("../../../assets/host/prepare.sh");
const RUNTIME: &str = include_str!("../../../assets/host/runtime.sh");
const FIREWALL: &str = include_str!("../../../assets/host/firewall.sh");
pub const RESET: &str = include_str!("../../../assets/host/reset.sh");
const RESTORE: &str = include_str!("../../../assets/host/restore.sh");
const TO_CHANGE: Duration = Duration::from_mins(4);
const TO_FETCH: Duration = Duration::from_mins(45);
/// After this a check of the ports ends by itself, as its engine has died.
const TO_CHECK_PORTS: Duration = Duration::from_mins(2);

/// The one way that a value gets into a script.
pub fn call(function: &str, arguments: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let words: String = arguments.into_iter().map(|word| format!(" {}", shell_word(word.as_ref()))).collect();
    format!("{function}{words}\n")
}

fn put(files: &[HostFile]) -> String {
    let each = files.iter().map(|file| call("put", [&format!("/{}", file.path), &file.contents]));
    each.chain((!files.is_empty()).then(|| "commit\n".to_owned())).collect()
}

fn define(function: &str, service: &Service) -> String {
    call(
        function,
        [unit::name(service.program), unit::render(service), serde_json::json!(service).to_string()],
    )
}

fn reload_signal(balancer: Program) -> &'static str {
    if balancer == Program::Haproxy { "USR2" } else { "HUP" }
}

fn swap_calls(Swap { program, service, files, removes, reloads }: &Swap) -> String {
    let (name, unit) = (unit::name(*program), unit::path(*program));
    let (definition, drop_ins) = (unit::definition_path(*program), format!("{unit}.d"));
    let touched =
        [&unit, &definition, &drop_ins].into_iter().chain(files.iter().map(|file| &file.path)).chain(removes);
    let mut calls =
        call("keep", [program.to_string()].into_iter().chain(touched.map(|path| format!("/{path}"))));
    calls += &put(files);
    if *reloads {
        return calls + &call("reload", [&name, reload_signal(*program)]);
    }
    if let Some(service) = service {
        calls += &(call("rm -rf", [format!("/{drop_ins}")]) + &define("define_service", service));
    }
    if !removes.is_empty() {
        calls +=
            &(call("stop_service", [&name]) + &call("rm -f", removes.iter().map(|path| format!("/{path}"))));
    }
    calls + &call("restart_service", [name])
}

fn runtime_calls(change: &RuntimeChange) -> String {
    match change {
        RuntimeChange::Upload(sum, _) => call("receive_runtime", [sum.to_string()]),
        RuntimeChange::LoadImage(sum, _) => call("load_image", [sum.to_string()]),
        RuntimeChange::InstallPlugins(archive) => call("install_cni_plugins", [archive.to_string()]),
        RuntimeChange::Install { archive, runc } => {
            call("install_containerd", [&archive.to_string(), &runc.to_string(), containerd::UNIT])
        }
        RuntimeChange::Configure(settings) => {
            let edits = settings.edits.iter();
            let edits =
                edits.map(|edit| call("edit_runtime_file", [&edit.path, &edit.of.to_string(), &edit.text]));
            let rest = [
                call("link_cni_plugins", &settings.former_plugins),
                call("set_mirror", [&settings.registries, &settings.mirror]),
                call("finish_runtime", [containerd::DROP_IN, &settings.digest().to_string()]),
            ];
            edits.chain(rest).collect()
        }
    }
}

fn firewall_call(opening: &Opening) -> String {
    let record = opening.digest().to_string();
    let Some(zone) = &opening.zone else {
        let rules =
            if opening.pods.addr().is_ipv4() { "/etc/ufw/before.rules" } else { "/etc/ufw/before6.rules" };
        let vrrp = if opening.vrrp { rules } else { "" };
        return call("open_ufw", [&firewall::ufw_profile(opening), &opening.pods.to_string(), vrrp, &record]);
    };
    let (service, pods) = (firewall::firewalld_service(opening), firewall::firewalld_pod_zone(opening));
    call("open_firewalld", [zone, &service, &pods, &firewall::firewalld_pod_policy(zone, opening), &record])
}

/// The calls that make a change on the host with this address, what they read, and how long they may take.
pub fn of(change: &Change, address: IpAddr) -> (String, Option<&Path>, Duration) {
    let calls = match change {
        Change::Install(artifact) => {
            let path = format!("/{}", program_path(artifact.program, &artifact.pin));
            return (
                call("install_program", [path, artifact.pin.sha256.to_string()]),
                Some(&artifact.path),
                TO_FETCH,
            );
        }
        Change::Runtime(change) => {
            let calls = format!("{RUNTIME}\n{}", runtime_calls(change));
            if let RuntimeChange::Upload(_, path) | RuntimeChange::LoadImage(_, path) = change {
                return (calls, Some(path), TO_FETCH);
            }
            calls
        }
        Change::InstallPackages { family, names, .. } => {
            let calls = call("install_packages", names);
            return (format!("{PREPARE}\n{}\n{calls}", os::of(*family).script), None, TO_FETCH);
        }
        Change::StageData(Staging { token, snapshot, tool, arguments }) => {
            let source = if snapshot.is_some() { "input" } else { "own" };
            let first = [token.clone(), source.to_owned(), format!("/{tool}")];
            let calls = call("stage_data", first.iter().chain(arguments));
            return (format!("{RESTORE}\n{calls}"), snapshot.as_deref(), TO_FETCH);
        }
        Change::SwapData { token, marker } => {
            format!("{RESTORE}\n{}", call("swap_data", [token, marker]))
        }
        Change::Disown(owner) => call("disown_host", [&owner.0]),
        Change::RestartServices(programs) => {
            call("systemctl try-restart", programs.iter().copied().map(unit::name))
        }
        Change::RaiseFence => String::new(),
        Change::Claim(owner) => call("claim", [&owner.0]),
        Change::PutFiles(files) => put(files),
        Change::EnsureService(service) => define("ensure_service", service),
        Change::StopService(program) => {
            let name = [unit::name(*program)];
            format!("{ROLL}\n{}{}", call("announce", &name), call("stop_service", &name))
        }
        Change::StartService(program) => call("systemctl start", [unit::name(*program)]),
        Change::Swap(swap) => format!("{ROLL}\n{}", swap_calls(swap)),
        Change::PutBack(program) => {
            format!("{ROLL}\n{}", call("put_back", [program.name(), &unit::name(*program)]))
        }
        Change::Settle(program) => format!("{ROLL}\n{}", call("settle", [program.name()])),
        Change::RemoveBuilds(paths) => {
            call("rm -f", paths.iter().map(|path| format!("/{path}")))
                + "find /opt/quorate/bin -mindepth 1 -type d -empty -delete"
        }
        Change::RemoveServices(programs) => {
            call("remove_services", programs.iter().copied().map(unit::name)) + "systemctl daemon-reload"
        }
        Change::Reconfigure(program, file) => {
            let signal = reload_signal(*program);
            call("reconfigure", [&unit::name(*program), signal, &format!("/{}", file.path), &file.contents])
        }
        Change::SwapOff => format!("{PREPARE}\nswap_off"),
        Change::LoadModules => format!("{PREPARE}\nload_modules"),
        Change::SetSysctls => {
            let settings = if address.is_ipv4() {
                ["net/ipv4/ip_forward=1", "net/bridge/bridge-nf-call-iptables=1"]
            } else {
                ["net/ipv6/conf/all/forwarding=1", "net/bridge/bridge-nf-call-ip6tables=1"]
            };
            format!("{PREPARE}\n{}", call("set_sysctls", settings))
        }
        Change::AllowBalancers => format!("{PREPARE}\nallow_balancers"),
        Change::HoldBackNeedrestart => format!("{PREPARE}\nhold_back_needrestart"),
        Change::SetCniConfigsAside(names) => format!("{PREPARE}\n{}", call("set_cni_configs_aside", names)),
        Change::OpenFirewall(opening) => format!("{FIREWALL}\n{}", firewall_call(opening)),
        Change::BeginPortCheck(sockets) => {
            let seconds = deadline::of(TO_CHECK_PORTS).as_secs().to_string();
            let words = [seconds].into_iter().chain(sockets.iter().map(ToString::to_string));
            format!("{PORTS}\n{}", call("begin_port_check", words))
        }
        Change::EndPortCheck => "end_port_check".to_owned(),
        Change::Reset { owner, stays } => {
            let units = Program::SERVICES.into_iter().rev().map(unit::name);
            let stays = if *stays { "yes" } else { "no" }.to_owned();
            format!("{RESET}\n{}", call("reset", [owner.0.clone(), stays].into_iter().chain(units)))
        }
    };
    (calls, None, TO_CHANGE)
}
