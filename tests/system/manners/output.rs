//! Standard output that is full, closed, unread, a file or a terminal.

use std::fs::{self, File};
use std::io::{Read, pipe};
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::support::{Lab, Terminal, eventually, spec};

const PLAN: &str = "plan -f new.json --hosts hosts.csv";

fn home_with(hosts: usize) -> Lab {
    let home = Lab::home(None);
    let rows = (0..hosts).map(|n| format!("h{n},127.64.{}.{},r{n},control\n", n / 250, n % 250 + 1));
    fs::write(home.path("hosts.csv"), format!("name,address,rack,class\n{}", rows.collect::<String>()))
        .unwrap();
    fs::write(home.path("new.json"), spec("new", 3).to_string()).unwrap();
    home
}

fn writing_to(home: &Lab, arguments: &str, output: impl Into<Stdio>) -> (Option<i32>, String) {
    let ended = home.command(arguments).stdout(output).output().unwrap();
    (ended.status.code(), String::from_utf8(ended.stderr).unwrap())
}

#[test]
fn a_result_that_cannot_be_written_is_a_failure() {
    let home = home_with(3);
    let json = format!("{PLAN} -o json");
    for command in ["init --print", "schema", "completions bash", "man", "--help", "--version", PLAN, &json] {
        let (code, said) = writing_to(&home, command, File::create("/dev/full").unwrap());
        assert!(code == Some(1) && said.contains("No space left"), "{command}: {code:?} {said}");
    }
    let not_for_writing = File::open(home.path("hosts.csv")).unwrap();
    assert_eq!(writing_to(&home, PLAN, not_for_writing).0, Some(1));

    let closed = || pipe().unwrap().1;
    assert_eq!(writing_to(&home, PLAN, closed()), (Some(0), String::new()));
    assert_eq!(writing_to(&home, &json, closed()), (Some(1), String::new()));
}

#[test]
fn data_is_cleaned_only_for_a_terminal() {
    const ODD: &str = "a\tb\u{202e}c\u{9b}";
    let home = Lab::home(None);
    let host = json!({"kind": "BareMetalHost", "metadata": {"name": "h", "labels": {"k": ODD}}, "status": {"errorMessage": ODD}});
    fs::write(home.path("h.json"), host.to_string()).unwrap();

    let listed = home.run("hosts --hosts h.json -o json").exits(0);
    assert_eq!(listed.json()["hosts"][0]["labels"]["k"], ODD);
    assert!(listed.stdout.is_ascii(), "{}", listed.stdout);
    // These lines may be on their way to a terminal, through tee.
    home.run("hosts --hosts h.json").exits(0).says("a b�c�");

    let spec = json!({"replicas": 3, "initialConfig": {"restoreFrom": "a\u{202e}b"}});
    fs::write(home.path("mo.json"), json!({"kind": "LogSet", "spec": spec}).to_string()).unwrap();
    home.run("logset render -f mo.json").exits(0).says("BACKUP://a\u{202e}b");
    let mut on_a_terminal = home.command("logset render -f");
    let mut terminal = Terminal::run(on_a_terminal.arg(home.path("mo.json")));
    terminal.shows("BACKUP://a");
    assert!(!terminal.screen().contains('\u{202e}'));
}

#[test]
fn a_signal_ends_a_command_that_cannot_attend_to_it() {
    let home = home_with(3000);
    for signal in [Signal::TERM, Signal::INT] {
        let (mut reader, writer) = pipe().unwrap();
        let mut child = home.command(&format!("{PLAN} -o json")).stdout(writer).spawn().unwrap();
        // The rest does not fit into the pipe, so it is now as deaf as it is in a long computation.
        reader.read_exact(&mut [0]).unwrap();
        kill_process(Pid::from_child(&child), signal).unwrap();
        let status = eventually("its end", || child.try_wait().unwrap().ok_or_else(String::new));
        assert_eq!(status.code(), Some(1));
    }
}
