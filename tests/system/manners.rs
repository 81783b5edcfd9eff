//! Scenario 24: terminals that go away, are light, or have no colour or UTF-8.

mod output;

use std::fs;
use std::process::Command;

use rustix::process::Signal;
use vt100::Color;

use crate::support::{ESC, Lab, Load, Terminal, column, eventually, spec};

/// Under a shell that ignores the hang-up, so that the console is never sent one.
fn shielded(command: &Command) -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"trap '' HUP; "$0"; :"#]).arg(command.get_program());
    shell.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    shell
}

#[test]
fn a_console_that_loses_its_terminal_or_is_ended_leaves_its_plan_to_be_resumed() {
    let lab = Lab::sharing(Load::Heavy);
    let interrupted = || {
        assert_eq!(column(&lab.json("plans")["plans"], "phase"), ["interrupted"]);
        assert_eq!(lab.manage("get leases -o jsonpath={.items[*].spec.holderIdentity}").stdout, "");
    };
    for (command, answer) in [(lab.command(""), "y approve"), (shielded(&lab.command("")), "y resume")] {
        let mut console = Terminal::run(&command);
        console.shows("Roles  edge").press("b").shows(answer).answer("y").shows("P pause");
        console.hang_up();
        interrupted();
    }
    let mut console = Terminal::run(&lab.command(""));
    console
        .shows("r retry")
        .press("r")
        .shows("y resume")
        .answer("y")
        .shows("P pause")
        .signal(Signal::TERM)
        .ends(0);
    interrupted();
    lab.run("apply edge --yes").exits(0);
}

#[test]
fn quitting_during_writes_is_no_error_names_them_and_leaves_no_part_of_a_bundle() {
    let lab = Lab::sharing(Load::Light);
    lab.put_programs_to_bundle();
    // Once the image has passed for a file, this turns it into a pipe. Reading that hangs, as a dead mount would.
    let (image, kubelet) = (lab.path("image.tar"), lab.path("programs/kubelet"));
    let swap = format!(r#"rm "{0}"; mkfifo "{0}""#, image.display());
    fs::write(&kubelet, fs::read_to_string(&kubelet).unwrap() + &swap).unwrap();
    fs::write(&image, "").unwrap();
    fs::create_dir(lab.path("out")).unwrap();
    let files = || lab.path("out").read_dir().unwrap().count();
    let await_packing = || eventually("the packing", || (files() > 0).then_some(()).ok_or_else(String::new));
    let bundle = "bundle out/site.tar --image image.tar";

    let mut console = Terminal::run(&lab.command("--binaries programs"));
    console.shows("Roles  edge").shows("lab-12").press(&format!(":{bundle}\r"));
    await_packing();
    // The lab now answers no question, as on a very busy machine.
    let locks = ["management", "hosts/lab-01"].map(|host| {
        let lock = fs::File::open(lab.path(&format!("lab/{host}/host.lock"))).unwrap();
        lock.lock().unwrap();
        lock
    });
    console.press(&format!("{ESC}1gR\x03")).ends(0).shows("lab down");
    console.shows("while it was packing the bundle").shows("while it was switching the lab's host");
    drop(locks);
    assert_eq!(files(), 0);

    fs::remove_file(&image).unwrap();
    fs::write(&image, "").unwrap();
    let command = lab.start(&format!("{bundle} --binaries programs"), "");
    await_packing();
    command.signal(Signal::INT);
    command.finish().exits(1).says("interrupted");
    assert_eq!(files(), 0);
}

#[test]
fn saved_hosts_are_legible_in_every_kind_of_terminal() {
    let home = Lab::home(None);
    let rows = (1..=3).map(|n| format!("h{n},127.0.9.{n},r{n},control\n"));
    fs::write(home.path("hosts.csv"), format!("name,address,rack,class\n{}", rows.collect::<String>()))
        .unwrap();
    fs::write(home.path("new.json"), spec("new", 3).to_string()).unwrap();
    let open = |variable, value| {
        let mut console = Terminal::run(home.command("--hosts hosts.csv -f new.json").env(variable, value));
        console.shows("saved, not live").line_with(&["h3", "selected as control plane"]).shows("q quit");
        console
    };

    let mut plain = open("NO_COLOR", "1");
    assert!(
        plain.cells().iter().all(|cell| (cell.fgcolor(), cell.bgcolor()) == (Color::Default, Color::Default))
    );
    assert!(plain.cells().iter().any(|cell| cell.contents() == "▸" && cell.inverse()));
    plain
        .press("s")
        .shows("From files only")
        .press("q\r")
        .shows("name: h1")
        .press("qb")
        .shows("needs a management API");

    let background = |console: &Terminal| console.cells().last().unwrap().bgcolor();
    let mut light = open("COLORFGBG", "0;15");
    assert_eq!(background(&light), Color::Idx(231));
    light.press("T").shows("Theme: high-contrast");
    eventually("the new theme", || {
        (background(&light) == Color::Idx(16)).then_some(()).ok_or_else(String::new)
    });
    light.press("q").ends(0);

    assert!(open("LC_ALL", "C").screen().is_ascii());
    home.run("--hosts hosts.csv --theme drak").exits(2).says("Choose from dark");
}
