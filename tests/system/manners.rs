//! Scenario 24: terminals that go away, are light, or have no colour or UTF-8.

use std::fs;
use std::process::Command;

use rustix::process::Signal;
use vt100::Color;

use crate::support::{Lab, Load, Terminal, column, eventually, spec};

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
        .shows("takes a management API");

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
