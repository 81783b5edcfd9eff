//! Reads the terminal's events, except while another program has the terminal.

use std::sync::mpsc as blocking;
use std::time::{Duration, Instant};

use crossterm::event::{self, Event};
use rustix::process::{Signal, getpid, kill_process};
use tokio::sync::{mpsc, oneshot};

/// The reader can be in the middle of an escape sequence, and then stops only after the next key.
const TO_STOP: Duration = Duration::from_secs(1);

pub struct Keyboard {
    /// Each event with its arrival time. A separate thread reads them, so the times are right while the screen is busy.
    pub events: mpsc::Receiver<(Event, Instant)>,
    /// How the reader says that it has stopped, and what it then waits for.
    pauses: blocking::Sender<(oneshot::Sender<()>, oneshot::Receiver<()>)>,
}

/// Nothing is read for as long as this lives.
pub struct Pause {
    _resume: oneshot::Sender<()>,
}

impl Keyboard {
    pub fn open() -> Self {
        let ((sender, events), (pauses, asked)) = (mpsc::channel(4096), blocking::channel());
        let keyboard = Self { events, pauses };
        std::thread::spawn(move || {
            while event::read().is_ok_and(|event| sender.blocking_send((event, Instant::now())).is_ok()) {
                if let Ok((stopped, resumed)) = asked.try_recv() {
                    let _ = stopped.send(());
                    let _ = resumed.blocking_recv();
                }
            }
        });
        keyboard
    }

    pub async fn pause(&self) -> Pause {
        let ((stopped, has_stopped), (resume, resumed)) = (oneshot::channel(), oneshot::channel());
        let _ = self.pauses.send((stopped, resumed));
        // It looks like a resize, which wakes the reader. Polling would keep an idle console busy.
        let _ = kill_process(getpid(), Signal::WINCH);
        let _ = tokio::time::timeout(TO_STOP, has_stopped).await;
        Pause { _resume: resume }
    }
}
