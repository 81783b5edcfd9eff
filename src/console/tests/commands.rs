//! `:bundle`, `:access` and `:state`.

use std::path::Path;

use secrecy::ExposeSecret;

use super::*;
use crate::console::commands::{Request, Transfer};
use crate::engine::state::{Item, StateImport};
use crate::lab::team::Role;
use crate::planner::state_import::ImportOutcome;
use crate::render::plan::Tone;

impl Console {
    fn embedded() -> Self {
        let mut console = Self::loaded();
        console.app.data.place.in_embedded = true;
        console
    }

    fn request(&mut self, keys: &str) -> Option<Request> {
        match self.press(keys)? {
            Effect::Job(_, Job::Typed(request)) => Some(*request),
            _ => None,
        }
    }

    fn end_request(&mut self, outcome: Outcome) -> &mut Self {
        self.send(Msg::Ended(self.ticket, Ok(outcome)));
        self.look()
    }

    fn review_state(&mut self, fates: &[ImportOutcome]) -> &mut Self {
        let mut import = StateImport::default();
        import.items.extend(fates.iter().map(|fate| Item::host("a", *fate)));
        self.press(":state import saved\r");
        self.end_request(Outcome::Proposal(Box::new(Proposal::State(Box::new(import)))))
    }
}

#[test]
fn the_words_are_those_of_the_command_line() {
    let request = |line: &str| Console::embedded().request(&format!(":{line}\r")).unwrap();
    assert!(
        matches!(request("bundle 'a b.tar' --architecture amd64,arm64 --image x"), Request::Bundle(request)
        if request.file == Path::new("a b.tar") && request.architecture.len() == 2 && request.image == ["x"])
    );
    assert!(matches!(request("acc"), Request::ListAccess));
    assert!(matches!(request("access r\tann"), Request::RemoveAccess(user) if user == "ann"));
    assert!(
        matches!(request("access add ann --role viewer"), Request::AddAccess { role: Role::Viewer, scope, file, .. }
        if scope == Scope::Namespace("fleet".into()) && file == Path::new("./ann.kubeconfig"))
    );
    for (line, wanted) in [
        ("state export -", Transfer::Export { file: "./-".into(), scope: Scope::All }),
        ("st e x -n a", Transfer::Export { file: "./x".into(), scope: Scope::Namespace("a".into()) }),
        ("state import x --running", Transfer::Import { file: "./x".into(), running: true }),
    ] {
        assert!(matches!(request(line), Request::Transfer(asked, None) if asked == wanted), "{line}");
    }
    for (line, complaint) in [
        ("state", "Use :state export FILE"),
        ("bundle x --etcd 3", "three numbers"),
        ("bundle 'x", "is not closed"),
        ("access add ann", "--role"),
        ("access add admin --role viewer", "own user"),
        ("access add ../x --role viewer", "lower-case"),
        ("state export x -n ../y", "not a namespace"),
    ] {
        let mut console = Console::embedded();
        assert!(console.request(&format!(":{line}\r")).is_none(), "{line}");
        assert!(
            console.app.data.notice.get().unwrap().1.contains(complaint),
            "{:?}",
            console.app.data.notice.get()
        );
    }
}

#[test]
fn each_is_refused_where_the_command_line_refuses_it() {
    // Whether it is allowed when read-only, on another API, and with none.
    for (line, allowed) in [
        ("bundle x", [true, true, true]),
        ("access list", [true, false, false]),
        ("access add ann --role viewer", [false, false, false]),
        ("access remove ann", [false, false, false]),
        ("state export x", [false, true, false]),
        ("state import x", [false, true, false]),
    ] {
        let mut consoles = [Console::embedded(), Console::loaded(), Console::loaded()];
        (consoles[0].app.data.place.read_only, consoles[2].app.data.place.has_api) = (true, false);
        assert_eq!(
            consoles.map(|mut console| console.request(&format!(":{line}\r")).is_some()),
            allowed,
            "{line}"
        );
    }
}

#[test]
fn a_passphrase_is_masked_checked_and_not_remembered() {
    let mut console = Console::loaded();
    let Some(Request::Transfer(export, None)) = console.request(":state export x\r") else { panic!() };
    console.end_request(Outcome::NeedsPassphrase(export)).press("horse");
    assert!(console.shows("Passphrase: ***** ").request("\r").is_none());
    console.shows("too short").press("correct horse\r");
    assert!(console.shows("Once more:").request("correct house\r").is_none());
    console.shows("differ").shows("Passphrase:").press("correct horse\r");
    console.input_after(1000, Event::Paste("correct horse".into()));
    assert!(!console.shows("Once more: ************* ").screen().contains("horse"));
    assert!(
        matches!(console.request("\r"), Some(Request::Transfer(_, Some(typed))) if typed.expose_secret() == "correct horse")
    );
    console.press("\x1b:");
    for _ in 0..2 {
        console.key(KeyCode::Up);
        assert!(console.screen().lines().last().unwrap().starts_with(" :state export x"));
    }
}

#[test]
fn a_state_import_is_approved_confirmed_or_refused() {
    let imports = |effect| matches!(effect, Some(Effect::Call(Call::ImportState(_))));
    assert!(imports(Console::loaded().review_state(&[ImportOutcome::Create]).shows("y import").press("y")));
    assert!(!imports(
        Console::loaded().review_state(&[ImportOutcome::Present]).shows("Nothing to do").press("y")
    ));
    let mut console = Console::loaded();
    assert!(!imports(
        console
            .review_state(&[ImportOutcome::Create, ImportOutcome::Conflict])
            .shows("replaces nothing")
            .press("y")
    ));

    let mut console = Console::loaded();
    assert!(!imports(console.review_state(&[ImportOutcome::CreateAndWipe]).shows("--running").press("y")));
    assert!(!imports(console.shows("Type fleet").press("flee\r")));
    assert!(imports(console.press("t\r")));
}

#[test]
fn what_ends_after_its_dialog_was_closed_is_told_and_takes_no_keys() {
    let mut console = Console::loaded();
    console.press(":bundle x\r\x1b");
    let good = |text: &str| vec![(Tone::Good, text.to_owned())];
    console.end_request(Outcome::Report("Bundle", good("Wrote x."), good("Copy it"))).shows("Wrote x.");
    // A piece of a report that nobody waits for could pass for the whole.
    console.press(":bundle x\r\x1b");
    console.end_request(Outcome::Report("Doctor", Vec::new(), good("etcd")));
    assert_eq!(console.app.data.notice.get(), None);
    console.press(":state import x\r\x1b");
    console.end_request(Outcome::NeedsPassphrase(Transfer::Import { file: "x".into(), running: false }));
    assert!(console.app.dialogs.top().is_none());
}
