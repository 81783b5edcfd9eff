//! BMCs that Quorate talks to itself, with the quirks of real ones.

use std::fs;

use serde_json::json;

use crate::power::{add_host, add_logins};
use crate::support::bmc::{Quirky, fingerprint, script};
use crate::support::runbook::quoted;
use crate::support::{Lab, Load, Output, Terminal, wire};

fn lab() -> Lab {
    let lab = Lab::sharing(Load::Light);
    add_logins(&lab);
    lab
}

fn add_self_signed(lab: &Lab, name: &str, bmc: &Quirky, path: &str) {
    let row = format!("{name},127.0.8.1,redfish://127.0.0.1:{}{path},login,yes", bmc.port);
    lab.start("hosts import - --yes", &format!("name,address,bmc,bmc-secret,bmc-self-signed\n{row}\n"))
        .finish()
        .exits(0);
}

fn pin(lab: &Lab, host: &str) -> Option<String> {
    lab.host(host)["metadata"]["annotations"]["quorate.dev/bmc-pin"].as_str().map(str::to_owned)
}

#[test]
fn redfish_follows_redirects_on_the_same_bmc_and_sends_its_login_nowhere_else() {
    let (lab, (bmc, _), (other, _)) = (lab(), Quirky::start(), Quirky::start());
    add_self_signed(&lab, "ilo", &bmc, "");
    add_self_signed(&lab, "exact", &bmc, "/redfish/v1/Systems/1/");
    add_self_signed(&lab, "circle", &bmc, "/loop");
    // After a 301, most clients would repeat the POST as a GET.
    for redirect in [(308, String::new()), (301, format!("https://127.0.0.1:{}", bmc.port))] {
        bmc.state().redirect = redirect;
        lab.run("power reboot ilo --yes").exits(0);
        assert_eq!(bmc.take_resets(), "GracefulShutdown, On");
    }
    lab.run("power status circle").exits(1).says("redirects more than 4 times");

    for elsewhere in [format!("https://127.0.0.1:{}", other.port), format!("http://127.0.0.1:{}", bmc.port)] {
        bmc.state().redirect = (307, elsewhere.clone());
        lab.run("power status exact").exits(0).says("exact is on");
        lab.run("power status ilo")
            .exits(1)
            .says(&format!("redirects to {elsewhere}, which is not given the login"));
        lab.run("power off exact --yes").exits(1).says("is not given the login");
    }
    assert_eq!((other.state().logins, bmc.take_resets()), (0, String::new()));
}

#[test]
fn a_bmc_without_a_graceful_shutdown_presses_the_button_or_cuts_the_power() {
    let (lab, (bmc, _)) = (lab(), Quirky::start());
    add_self_signed(&lab, "old", &bmc, "");
    let cut = "the OS cannot be asked to shut down, so its power is cut";
    for (resets, expected) in [
        (&["On", "ForceOff", "PushPowerButton"][..], "PushPowerButton, On"),
        (&["On", "ForceOff"], "ForceOff, On"),
    ] {
        bmc.state().resets = (resets, true);
        let said = lab.run("power reboot old --yes").exits(0).stderr;
        assert_eq!(
            (bmc.take_resets().as_str(), said.contains(cut)),
            (expected, expected.starts_with("ForceOff"))
        );
    }

    // A refusal does not say whether the BMC cannot ask the OS, or the OS is shutting down already.
    let graceful = &["On", "ForceOff", "GracefulShutdown"][..];
    bmc.state().is_stopping = true;
    for resets in [(graceful, true), (graceful, false), (&["On", "ForceOff"], false)] {
        bmc.state().resets = resets;
        lab.run("power reboot old --yes --step-timeout 2").exits(0).says("it did not shut down within 2s");
        assert_eq!(bmc.take_resets(), "ForceOff, On");
    }
}

#[test]
fn a_self_signed_bmc_is_pinned_on_approval_and_a_changed_certificate_is_refused_until_it_is_trusted() {
    let (lab, (bmc, first)) = (lab(), Quirky::start());
    add_self_signed(&lab, "fish", &bmc, "");
    lab.run("power off fish").exits(3).says(&format!("SHA-256 {first}")).says("Running this plan pins it");
    assert_eq!(pin(&lab, "fish"), None);

    // An approval is for the certificate that was shown.
    let (queued, (second, key)) = (lab.propose("power off fish"), wire::self_signed());
    let original = std::mem::replace(&mut bmc.state().tls, wire::tls(&second, &key, &rustls::version::TLS13));
    lab.run(&format!("approve {queued}")).exits(3).says("is stale");
    let changed = std::mem::replace(&mut bmc.state().tls, original);
    lab.run("power reboot fish --yes").exits(0);
    assert_eq!((pin(&lab, "fish"), bmc.take_resets()), (Some(first.clone()), "GracefulShutdown, On".into()));

    bmc.state().tls = changed;
    let logins = bmc.state().logins;
    lab.run("power status fish").exits(1).says("certificate has changed").says("quorate power trust fish");
    let blocker = lab.run("power off fish --yes -o json").exits(3).json()["blockers"][0].take();
    assert_eq!(blocker["reason"], "bmc-certificate");
    let remedy = quoted(blocker["remedy"].as_str().unwrap(), "quorate");
    lab.run(remedy).exits(3).says(&first).says(&fingerprint(&second));
    assert_eq!(pin(&lab, "fish"), Some(first));
    lab.run(&format!("{remedy} --yes")).exits(0);
    assert_eq!(lab.json(remedy)["applied"], false);
    assert_eq!(bmc.state().logins, logins);
    lab.run("power off fish --yes").exits(0);

    // A certificate is public, so showing it proves nothing without its key.
    let logins = bmc.state().logins;
    for version in rustls::ALL_VERSIONS {
        bmc.state().tls = wire::tls(&second, &wire::self_signed().1, version);
        lab.run("power status fish").exits(1).says("BadSignature");
    }
    assert_eq!(bmc.state().logins, logins);
}

#[test]
fn a_bmc_that_is_not_said_to_be_self_signed_gets_no_login_until_its_certificate_is_trusted() {
    let (lab, (bmc, certificate)) = (lab(), Quirky::start());
    add_host(&lab, "fish", &format!("redfish://127.0.0.1:{}", bmc.port));
    lab.run("power off fish --yes")
        .exits(3)
        .says("is not trusted")
        .says("`quorate power trust fish -n fleet`");
    let mut console = Terminal::run(&lab.command(""));
    console.shows("Hosts 13").press(":power trust fish\r").shows("Plan to pin the certificate of fish's BMC");
    console.shows(&certificate[..16]).answer("y").shows("Pinned the certificate").press("q").ends(0);
    assert_eq!((pin(&lab, "fish"), bmc.state().logins), (Some(certificate), 0));
    lab.run("power status fish").exits(0).says("fish is on");

    lab.patch_host("fish", json!({"metadata": {"annotations": {"quorate.dev/bmc-pin": "any"}}}));
    lab.run("power status fish").exits(1).says("is damaged").says("quorate power trust fish");
    lab.run("power trust fish --yes").exits(0);
    lab.run("power status fish").exits(0);
    lab.run("power trust lab-01 --yes").exits(3).says("no certificate to pin");
}

/// The script answers in the words of ipmitool 1.8.19.
#[test]
fn ipmi_falls_back_from_an_unsupported_cipher_suite_or_soft_off_and_waits_for_a_busy_bmc() {
    let lab = lab();
    add_host(&lab, "ipmi", "ipmi://127.0.0.1:9");
    fs::create_dir(lab.path("bmc")).unwrap();
    script(
        &lab.path("bmc/ipmitool"),
        r#"cd "$(dirname "$0")"
           fail() { echo "$1" >&2; exit 1; }
           case "$*" in
           *'-C 17'*) fail 'Unsupported cipher suite ID : 17' ;;
           *status) [ -e always-busy ] && fail 'Error in open session response message : insufficient resources for session'
                    [ -e off ] && echo 'Chassis Power is off' || echo 'Chassis Power is on' ;;
           *soft) fail 'Set Chassis Power Control to Soft failed: Invalid data field in request' ;;
           *off) [ -e was-busy ] || { touch was-busy; fail 'Set Chassis Power Control to Down/Off failed: Node busy'; }
                 touch off ;;
           esac"#,
    );
    let run = |arguments: &str| {
        let mut command = lab.command(arguments);
        command.env("PATH", format!("{}:/usr/bin:/bin", lab.path("bmc").display()));
        Output::of(command, "")
    };
    run("power off ipmi --yes").exits(0).says("the OS cannot be asked to shut down, so its power is cut");
    run("power status ipmi").exits(0).says("ipmi is off");
    fs::write(lab.path("bmc/always-busy"), "").unwrap();
    run("power status ipmi").exits(1).says("The BMC stays busy");
}
