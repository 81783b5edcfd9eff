//! The terminal console. `update` changes the model and returns effects, `view` only reads it, and
//! the engine works in background tasks, so the screen never waits on it.

mod actions;
mod answer;
pub mod charset;
mod closing;
mod command_line;
mod dialog;
mod effects;
mod errands;
mod fleet;
mod follow;
mod form;
mod input;
mod keyboard;
mod keymap;
mod mending;
mod model;
mod panes;
mod preview;
mod selection;
mod start;
mod terminal;
#[cfg(test)]
mod tests;
mod theme;
mod trend;
mod update;
mod view;
mod watched;
mod worker;

use std::io;
use std::time::Duration;

use futures::future::OptionFuture;
use jiff::Timestamp;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use self::effects::{Effect, Effects};
use self::follow::{catch_up, settle};
use self::keyboard::Keyboard;
use self::model::Model;
pub use self::start::{Management, Outside, Saved, Start};
use self::terminal::{Loan, Screen};
pub use self::theme::Themes;
use self::update::{Msg, update};
use crate::engine::Stop;

/// The most messages that are folded in before the keyboard is looked at again.
const BATCH: usize = 256;
/// News is drawn at once, unless the screen was drawn less than this ago. A key never waits.
const FRAME: Duration = Duration::from_millis(50);

/// A frame that was slow to make is followed by a pause this many times as long.
const REST: u32 = 20;

/// Runs until the operator quits. Returns what is worth printing once the screen is gone.
pub async fn run(mut start: Start) -> io::Result<Vec<String>> {
    let mut model = Model::opening(&mut start, Timestamp::now());
    let (sender, mut inbox) = mpsc::channel(BATCH);
    let (mut effects, stop) = (Effects::start(start.api, start.outside, start.sources, sender), start.stop);
    let shown = show(&mut model, &mut effects, &mut inbox, &stop).await;
    let parting = closing::close(model, std::mem::take(&mut effects.writes), inbox, &stop).await;
    shown.map(|()| parting)
}

async fn show(
    model: &mut Model,
    effects: &mut Effects,
    inbox: &mut mpsc::Receiver<Msg>,
    stop: &Stop,
) -> io::Result<()> {
    let (mut screen, mut keyboard, mut loan) = (Screen::open()?, Keyboard::open(), None::<Loan>);
    let (mut due, mut not_before) = (Instant::now(), Instant::now());
    let mut has_key = false;
    while !model.quit {
        let began = Instant::now();
        // A key's own frame leaves the news for the next, unless keys have kept that waiting.
        let takes_news = began >= due + if has_key { FRAME } else { Duration::ZERO };
        if has_key || takes_news {
            model.now = Timestamp::now();
            if takes_news {
                catch_up(model).into_iter().for_each(|effect| effects.perform(effect));
            }
            let (drawn_at, mut drawn) = (Instant::now(), view::Drawn::default());
            // Behind a shell the news is still taken in, or the engine would come to wait for room.
            if loan.is_none() {
                screen.terminal.draw(|frame| drawn = view::draw(frame, model))?;
            }
            if takes_news {
                not_before = began + FRAME.max(began.elapsed() * REST).min(Duration::from_millis(250));
                // Ages and spinners move even when nothing happens.
                due = began + Duration::from_millis(if model.is_animated() { 100 } else { 1000 });
            }
            update(model, Msg::Drawn(drawn, drawn_at.into_std()));
        }

        let (mut events, mut messages, mut observations) = (Vec::new(), Vec::new(), Vec::new());
        tokio::select! {
            biased;
            () = stop.requested() => break,
            count = keyboard.events.recv_many(&mut events, BATCH), if loan.is_none() => model.quit = count == 0,
            Some(said) = OptionFuture::from(loan.as_mut().map(|loan| loan.job.ended())) => {
                loan = None;
                screen.take_back(!model.mouse_released)?;
                // Keys from before the shell were meant for it.
                while keyboard.events.try_recv().is_ok() {}
                messages.push(Msg::ShellEnded(said));
            }
            _ = inbox.recv_many(&mut messages, BATCH) => {}
            1.. = effects.observations.recv_many(&mut observations, BATCH) => {}
            () = sleep_until(due) => {}
        }
        (model.now, has_key) = (Timestamp::now(), !events.is_empty());
        // What a key sets off, such as a preview, follows a moment after its own frame.
        due = due.min(not_before.max(Instant::now() + if has_key { FRAME / 5 } else { Duration::ZERO }));
        messages.extend(observations.into_iter().map(Msg::Observed));
        for msg in messages.into_iter().chain(events.into_iter().map(|(event, at)| Msg::Input(event, at))) {
            match update(model, msg) {
                Some(Effect::Terminal(request)) => screen.perform(request)?,
                Some(Effect::Shell(shell)) => match screen.lend(*shell, &keyboard).await {
                    Ok(lent) => loan = Some(lent),
                    Err(why) => {
                        screen.take_back(!model.mouse_released)?;
                        update(model, Msg::ShellEnded(Err(why)));
                    }
                },
                other => other.into_iter().for_each(|effect| effects.perform(effect)),
            }
            if has_key {
                settle(model).into_iter().for_each(|effect| effects.perform(effect));
            }
        }
    }
    if let Some(loan) = loan {
        loan.job.hang_up().await;
    }
    Ok(())
}
