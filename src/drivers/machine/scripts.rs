//! The functions in `assets/host`, and the calls of them that make each change.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::{Change, FileEdit, HostFile, RuntimeChange, Staging, Swap};
use crate::drivers::deadline;
use crate::hostconf::desired::text_paths;
use crate::hostconf::node::PROXY_KUBECONFIG;
use crate::hostconf::{containerd, firewall, os, unit};
use crate::model::host::firewall::Opening;
use crate::model::host::installed::credential_paths;
use crate::model::host::installed::issue_record;
use crate::model::host::machine::{Service, program_path};
use crate::model::host::spec_files::FileChange;
use crate::model::ids::{Digest, Epoch};
use crate::model::program::Program;
use crate::model::text::shell_word;
use crate::parse::secret_words::SecretWords;

pub const PRELUDE: &str = "set -eu; umask 077; cd /
export LC_ALL=C PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
pub const LOOK: &str = include_str!("../../../assets/host/look.sh");
pub const SYSTEM: &str = include_str!("../../../assets/host/system.sh");
pub const FIGURES: &str = include_str!("../../../assets/host/figures.sh");
pub const INSTALLED: &str = include_str!("../../../assets/host/installed.sh");
pub const PORTS: &str = include_str!("../../../assets/host/ports.sh");
pub const CHANGE: &str = include_str!("../../../assets/host/change.sh");
pub const ROLL: &str = include_str!("../../../assets/host/roll.sh");
pub const FILES: &str = include_str!("../../../assets/host/files.sh");
pub const PATCH: &str = include_str!("../../../assets/host/patch.sh");
const RUN_PATCH: &str = include_str!("../../../assets/host/run-patch.sh");
const PREPARE: &str = include_str!("../../../assets/host/prepare.sh");
const RUNTIME: &str = include_str!("../../../assets/host/runtime.sh");
const FIREWALL: &str = include_str!("../../../assets/host/firewall.sh");
pub const RESET: &str = include_str!("../../../assets/host/reset.sh");
const RESTORE: &str = include_str!("../../../assets/host/restore.sh");
/// What `admit` exits with.
pub const OLD_EPOCH: i32 = 75;
pub const LOOK_TIMEOUT: Duration = Duration::from_secs(60);
const CHANGE_TIMEOUT: Duration = Duration::from_mins(4);
/// For uploads, package managers and restores.
const SLOW_TIMEOUT: Duration = Duration::from_mins(45);
/// A port check ends by itself after this, in case its engine has died.
const PORT_CHECK_LIFETIME: Duration = Duration::from_mins(2);

/// The functions, variables and traps that a lab host shares with a real one. It gets no others.
/// They may name only paths under `$root`, and may call only each other and what `lab.sh` defines.
const LAB_DEFINITIONS: [(&str, &str); 7] = [
    (LOOK, "holds_files volume placed_files disk_facts secret_words"),
    (FILES, "record_file refuse_folder keep_file note_secret_words write_file forget_file settle_files"),
    (INSTALLED, "texts credentials drop_ins"),
    (
        CHANGE,
        "flush admit sweep staged tidy trap unlock relock put commit ensure_service remove_services \
         is_there notes_on withdraw_file",
    ),
    (ROLL, "rolling keep restart_service place remove_new put_back settle"),
    (RESTORE, "staging stage_data swap_data"),
    (RESET, "erase_contents withdraw_files erase_keys set_data_aside erase_secret_words reset"),
];

/// All that a lab host's script has before its calls.
pub fn lab_library() -> String {
    let mut library = include_str!("../../../assets/host/lab.sh").to_owned();
    for (script, names) in LAB_DEFINITIONS {
        let mut is_listed = false;
        for line in script.lines().filter(|line| !line.is_empty()) {
            // A definition starts at the margin, and all its other lines are indented or close it.
            if !line.starts_with([' ', '}']) {
                is_listed = names.split(' ').any(|name| line.split(['(', '=', ' ']).next() == Some(name));
            }
            if is_listed {
                library.extend([line, "\n"]);
            }
        }
    }
    library
}

/// The kind of host that a script is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum HostKind {
    Real(IpAddr),
    Lab,
}

impl HostKind {
    /// The same as `"$root/path"` in a script.
    fn path(self, relative: &str) -> String {
        if self == Self::Lab { format!("./{relative}") } else { format!("/{relative}") }
    }
}

/// One request to a host.
pub struct Script<'a> {
    /// The files that a real host needs besides [`LOOK`] and [`CHANGE`].
    pub library: Vec<&'static str>,
    pub calls: String,
    /// A file on this machine, for the script's standard input.
    pub input: Option<&'a Path>,
    pub timeout: Duration,
}

impl<'a> Script<'a> {
    fn new(library: &[&'static str], calls: impl Into<String>) -> Self {
        Self { library: library.into(), calls: calls.into(), input: None, timeout: CHANGE_TIMEOUT }
    }

    pub fn look(library: &[&'static str], calls: &str) -> Self {
        Self { timeout: LOOK_TIMEOUT, ..Self::new(library, calls) }
    }

    fn slow(self, input: Option<&'a Path>) -> Self {
        Self { input, timeout: SLOW_TIMEOUT, ..self }
    }
}

/// The one way that a value gets into a script.
pub fn call(function: &str, arguments: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let words: String = arguments.into_iter().map(|word| format!(" {}", shell_word(word.as_ref()))).collect();
    format!("{function}{words}\n")
}

/// Comes before every change, and exits with [`OLD_EPOCH`] if the host has seen a later engine.
pub fn admit(owner: &str, epoch: Epoch) -> String {
    call("admit", [Digest::of(owner.as_bytes()).short(), epoch.0.to_string()])
}

pub fn read_installed() -> String {
    call("texts", text_paths()) + &call("credentials", credential_paths()) + "drop_ins\n"
}

fn put(files: &[HostFile], host: HostKind) -> String {
    if files.is_empty() {
        return String::new();
    }
    let puts = files.iter().map(|file| call("put", [&host.path(&file.path), &file.contents]));
    puts.collect::<String>() + "commit\n"
}

fn define(function: &str, service: &Service) -> String {
    let definition = serde_json::json!(service).to_string();
    call(function, [unit::name(service.program), unit::render(service), definition])
}

fn reload_signal(balancer: Program) -> &'static str {
    if balancer == Program::Haproxy { "USR2" } else { "HUP" }
}

fn kind_of(is_secret: bool) -> &'static str {
    if is_secret { "secret" } else { "plain" }
}

fn edit_calls(edits: &[FileEdit]) -> String {
    let (mut calls, mut units) = (String::new(), BTreeSet::new());
    for FileEdit { change, file } in edits {
        let path = change.path.as_str();
        units.extend(change.other_units().map(String::as_str));
        for holder in change.services().map(Program::name).chain(change.other_units().next().map(|_| "files"))
        {
            calls += &call("keep_file", [holder, path]);
        }
        if let Some(file) = file.as_ref().filter(|file| file.is_secret) {
            calls += &call("note_secret_words", [SecretWords::of(&file.content).stored()]);
        }
        calls += &file.as_ref().map_or(call("withdraw_file", [path]), |file| {
            let (mode, content) = (format!("{:o}", file.mode), BASE64_STANDARD.encode(&file.content));
            call("write_file", [path, &mode, &content, kind_of(file.is_secret), &file.restarts.join(" ")])
        });
    }
    if !units.is_empty() {
        calls += &call("restart_others", units);
    }
    calls
}

fn record_calls(edits: &[FileEdit]) -> String {
    let record = |FileEdit { change: FileChange { path, .. }, file }: &FileEdit| match file {
        Some(file) => call(
            "record_file",
            [path, &file.fingerprint(), kind_of(file.is_secret), &file.restarts.join(" ")],
        ),
        None => call("forget_file", [path]),
    };
    edits.iter().map(record).collect()
}

fn swap_calls(Swap { program, service, files, edits, removes, reloads }: &Swap, host: HostKind) -> String {
    let (name, unit) = (unit::name(*program), unit::path(*program));
    let definition =
        if host == HostKind::Lab { unit::lab_path(*program) } else { unit::definition_path(*program) };
    let drop_ins = format!("{unit}.d");
    let touched =
        [&unit, &definition, &drop_ins].into_iter().chain(files.iter().map(|file| &file.path)).chain(removes);
    let mut calls =
        call("keep", [program.to_string()].into_iter().chain(touched.map(|path| host.path(path))));
    calls += &put(files, host);
    calls += &(edit_calls(edits) + &record_calls(edits));
    if *reloads {
        return calls + &call("reload", [&name, reload_signal(*program)]);
    }
    if let Some(service) = service {
        calls += &call("rm -rf", [host.path(&drop_ins)]);
        calls += &define("define_service", service);
    }
    if !removes.is_empty() {
        calls += &call("stop_service", [&name]);
        calls += &call("rm -f", removes.iter().map(|path| host.path(path)));
    }
    calls + &call("restart_service", [name])
}

fn runtime_script(change: &RuntimeChange) -> Script<'_> {
    let script = |calls| Script::new(&[RUNTIME], calls);
    match change {
        RuntimeChange::Upload(sum, path) => {
            script(call("receive_runtime", [sum.to_string()])).slow(Some(path))
        }
        RuntimeChange::LoadImage(sum, path) => script(call("load_image", [sum.to_string()])).slow(Some(path)),
        RuntimeChange::InstallPlugins(archive) => script(call("install_cni_plugins", [archive.to_string()])),
        RuntimeChange::Install { archive, runc } => {
            script(call("install_containerd", [&archive.to_string(), &runc.to_string(), containerd::UNIT]))
        }
        RuntimeChange::Configure(settings) => {
            let mut calls = String::new();
            for edit in &settings.edits {
                calls += &call("edit_runtime_file", [&edit.path, &edit.of.to_string(), &edit.text]);
            }
            calls += &call("link_cni_plugins", &settings.former_plugins);
            calls += &call("set_mirror", [&settings.registries, &settings.mirror]);
            script(calls + &call("finish_runtime", [containerd::DROP_IN, &settings.digest().to_string()]))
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

pub fn of(change: &Change, host: HostKind) -> Script<'_> {
    let plain = |calls| Script::new(&[], calls);
    match change {
        Change::RaiseFence => plain(String::new()),
        Change::PutFiles(files) => plain(put(files, host)),
        Change::Install(artifact) => {
            let path = host.path(&program_path(artifact.program, &artifact.pin));
            plain(call("install_program", [path, artifact.pin.sha256.to_string()])).slow(Some(&artifact.path))
        }
        Change::EnsureService(service) => plain(define("ensure_service", service)),
        Change::StopService(program) => {
            let name = [unit::name(*program)];
            Script::new(&[ROLL], call("announce", &name) + &call("stop_service", &name))
        }
        Change::StartService(program) => plain(call("systemctl start", [unit::name(*program)])),
        Change::Swap(swap) => Script::new(&[ROLL, FILES], swap_calls(swap, host)),
        Change::EditFiles(edits) => Script::new(&[ROLL, FILES, RUNTIME], edit_calls(edits)),
        Change::RecordFiles(edits) => {
            Script::new(&[ROLL, FILES], "settle_files\n".to_owned() + &record_calls(edits))
        }
        Change::PutFilesBack(units) => Script::new(&[ROLL, FILES], call("put_files_back", units)),
        Change::RemoveProxy(binary) => {
            let name = [unit::name(Program::KubeProxy)];
            let login =
                [PROXY_KUBECONFIG, &issue_record(Some(Program::KubeProxy))].map(|path| host.path(path));
            plain(
                call("stop_service", &name)
                    + &call("forget_proxy_rules", [host.path(binary)])
                    + &call("rm -f", login)
                    + &call("remove_services", &name)
                    + "systemctl daemon-reload",
            )
        }
        Change::PutBack(program) => {
            Script::new(&[ROLL], call("put_back", [program.name(), &unit::name(*program)]))
        }
        Change::Settle(program) => Script::new(&[ROLL], call("settle", [program.name()])),
        Change::RemoveBuilds(paths) => plain(
            call("rm -f", paths.iter().map(|path| host.path(path)))
                + r#"find "$root/opt/quorate/bin" -mindepth 1 -type d -empty -delete"#,
        ),
        Change::RemoveServices(programs) => plain(
            call("remove_services", programs.iter().copied().map(unit::name)) + "systemctl daemon-reload",
        ),
        Change::StageData(Staging { token, snapshot, tool, arguments }) => {
            let source = if snapshot.is_some() { "input" } else { "own" };
            let first = [token.clone(), source.to_owned(), host.path(tool)];
            Script::new(&[RESTORE], call("stage_data", first.iter().chain(arguments)))
                .slow(snapshot.as_deref())
        }
        Change::SwapData { token, marker } => Script::new(&[RESTORE], call("swap_data", [token, marker])),
        Change::Reset { owner, stays } => {
            let units = Program::SERVICES.into_iter().rev().map(unit::name);
            let stays = if *stays { "yes" } else { "no" }.to_owned();
            Script::new(&[RESET], call("reset", [owner.0.clone(), stays].into_iter().chain(units)))
        }

        Change::Reboot(plan) => Script::new(&[PATCH], call("reboot_once", [plan])),
        Change::StartPatch { owner, plan, failures, script } => Script::new(
            &[PATCH],
            call("start_patch", [&owner.0, &format!("{plan} {failures}"), RUN_PATCH, script]),
        ),
        Change::StopContainers => Script::new(&[PATCH], "stop_containers"),
        Change::PowerOff => plain("systemctl poweroff".into()),
        Change::Claim(owner) => plain(call("claim", [&owner.0])),
        Change::Disown(owner) => plain(call("disown_host", [&owner.0])),
        Change::RestartServices(programs) => {
            plain(call("systemctl try-restart", programs.iter().copied().map(unit::name)))
        }
        Change::Reconfigure(program, file) => {
            let (name, path) = (unit::name(*program), host.path(&file.path));
            plain(call("reconfigure", [&name, reload_signal(*program), &path, &file.contents]))
        }
        Change::InstallPackages { family, names, .. } => {
            Script::new(&[PREPARE, os::of(*family).script], call("install_packages", names)).slow(None)
        }
        Change::SwapOff => Script::new(&[PREPARE], "swap_off"),
        Change::LoadModules => Script::new(&[PREPARE], "load_modules"),
        Change::SetSysctls => {
            let settings = if matches!(host, HostKind::Real(IpAddr::V6(_))) {
                ["net/ipv6/conf/all/forwarding=1", "net/bridge/bridge-nf-call-ip6tables=1"]
            } else {
                ["net/ipv4/ip_forward=1", "net/bridge/bridge-nf-call-iptables=1"]
            };
            Script::new(&[PREPARE], call("set_sysctls", settings))
        }
        Change::AllowBalancers => Script::new(&[PREPARE], "allow_balancers"),
        Change::HoldBackUnattended => Script::new(&[PREPARE], "hold_back_unattended"),
        Change::SetCniConfigsAside(names) => Script::new(&[PREPARE], call("set_cni_configs_aside", names)),
        Change::OpenFirewall(opening) => Script::new(&[FIREWALL], firewall_call(opening)),
        Change::BeginPortCheck(sockets) => {
            let seconds = deadline::of(PORT_CHECK_LIFETIME).as_secs().to_string();
            let words = [seconds].into_iter().chain(sockets.iter().map(ToString::to_string));
            Script::new(&[PORTS], call("begin_port_check", words))
        }
        Change::EndPortCheck => Script::new(&[], "end_port_check"),
        Change::Runtime(change) => runtime_script(change),
    }
}
