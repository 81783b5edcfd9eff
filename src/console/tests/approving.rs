use crossterm::event::{Event, KeyCode};
use jiff::SignedDuration;

use super::*;
use crate::model::plan::record::Rejection;
use crate::ops::frontend::Write;
use crate::render::plan::Tone;

const Y: Event = Event::Key(KeyEvent::new(KeyCode::Char('y'), crossterm::event::KeyModifiers::NONE));

#[test]
fn a_plan_is_approved_only_by_a_key_pressed_while_it_is_on_screen() {
    let mut console = Console::loaded();
    let asked = console.press("b");
    assert!(!approves(console.press("y")), "typed ahead");
    console.answer(asked);
    assert!(!approves(console.press("y")), "not drawn yet");
    console.size = (20, 5);
    console.screen();
    assert!(!approves(console.press("y")), "no room to draw it");
    let before_it_was_drawn = console.clock + Duration::from_secs(1);
    (console.size, console.clock) = ((80, 24), before_it_was_drawn + Duration::from_secs(1));
    console.shows("Plan to bootstrap cluster edge");
    assert!(!approves(console.send(Msg::Input(Y, before_it_was_drawn))), "read late");
    assert!(!approves(console.input_after(150, Y)), "sooner than anyone could read it");
    assert!(!approves(console.input_after(1000, Event::Paste("y".into()))), "pasted");
    assert!(approves(console.press("y")));
    assert!(!approves(console.press("y")), "once more");

    console.press("q");
    assert!(!console.app.quit);
    console.shows("Quitting interrupts it");
}

#[test]
fn a_held_key_and_an_unmarked_paste_never_approve() {
    let mut console = Console::loaded();
    let asked = console.press("b");
    console.press("y");
    console.answer(asked);
    console.screen();
    for pause in [660, 30, 30, 30] {
        assert!(!approves(console.input_after(pause, Y)));
    }
    console.press("x");
    assert!(!approves(console.input_after(200, Y)), "the end of a word");
    console.press("j");
    assert!(!approves(console.input_after(0, Y)));
    console.shows("does not approve");
    assert!(approves(console.press("y")));
}

#[test]
fn the_answer_to_a_cancelled_request_is_not_shown_for_the_next() {
    let mut console = Console::loaded();
    let first = console.press("b");
    console.press("\x1bs");
    console.answer(first);
    console.shows("planning");
}

#[test]
fn destroying_data_takes_the_name_typed() {
    let mut console = Console::loaded();
    assert_eq!(console.command(":import my hosts.csv\r").unwrap(), "hosts|import|./my hosts.csv");
    let lines = vec![(Tone::Plain, String::new()); 2];
    let write = Write { verb: "import", lines, has_work: true, refusal: None, wiped: vec![id("new")] };
    console.propose(console.ticket, Proposal::Write(write));
    assert!(console.shows("This destroys data").press("y").is_none());
    console.input_after(1000, Event::Paste("fleet".into()));
    assert!(console.press("\r").is_none() && console.press("y\r").is_none());
    assert!(approves(console.press("\x08fleet\r")));
}

#[test]
fn a_review_closes_when_its_plan_is_answered_elsewhere_or_expires() {
    let (mut console, mut plan) = (Console::loaded(), record("next", PlanPhase::Waiting));
    console.store(plan.clone());
    console.review("a\r").shows("Approved by operator").shows("It runs on node/7").shows("n reject");
    assert!(console.press("n\r").is_none(), "a rejection needs its reason");
    plan.spec.rejection =
        Some(Rejection { user: "other".into(), at: Timestamp::UNIX_EPOCH, reason: "no".into() });
    console.store(plan);
    console.shows("Plan next is rejected by now").shows("No plan is waiting");

    console.store(record("later", PlanPhase::Waiting));
    console.review("\r").shows("y approve").app.data.now += SignedDuration::from_hours(25);
    console.screen();
    assert!(!approves(console.shows("Plan later is expired by now").press("y")));
    console.press("H");
    console.shows("- expired").shows("- rejected");
}

#[test]
fn a_failed_plan_can_be_retried_or_cancelled_but_not_paused() {
    let mut console = Console::founded();
    assert!(console.shows("r retry").press("P").is_none());
    assert_eq!(console.command("X").unwrap(), "cancel|first|-n|fleet");
    console.propose(console.ticket, Proposal::Cancel(PlanId::new("fleet", "first")));
    assert!(approves(console.shows("Cancel first?").press("y")));
    assert!(approves(console.review("r").shows("y resume").press("y")));
}

#[test]
fn a_watcher_is_not_told_to_retry() {
    let mut console = Console::founded();
    console.shows("r retries it").app.data.place.read_only = true;
    assert!(!console.shows("Not finished.").screen().contains("r retries"));
}

#[test]
fn read_only_shows_plans_and_starts_no_write() {
    let mut console = Console::founded();
    console.app.data.place.read_only = true;
    assert!(["F", "R", "K", "P", "X", "r"].iter().all(|key| console.press(key).is_none()));
    console.review("b").shows("READ-ONLY").shows("Plan to bootstrap");
    assert!(console.press("y").is_none() && console.press("w").is_none());
    assert!(!console.screen().contains("y approve"));
}

#[test]
fn a_second_plan_opens_by_itself_only_when_nothing_else_has_the_keys() {
    for (keys, opens) in [("", true), (":ab", false), ("/a", false), ("H", false)] {
        let mut console = Console::loaded();
        console.press(keys);
        let reply = tokio::sync::oneshot::channel().0;
        let question = Question { ticket: 9, proposal: plan_review(bootstrap(), None), reply };
        console.send(Msg::Review { question, is_follow_up: true });
        assert!(!approves(console.press("y")), "not drawn yet");
        assert_eq!(console.screen().contains("Plan to bootstrap"), opens, "{keys}");
    }
}
