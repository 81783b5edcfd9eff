use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use super::*;
use crate::console::closing::close;
use crate::console::work::Task;
use crate::engine::Stop;
use crate::render::plan::Tone;

/// What is printed, and how long closing takes, if a pause is answered after `seconds`.
async fn closed_during_a_pause(seconds: u64) -> (Vec<String>, u64) {
    let ((sender, inbox), began) = (mpsc::channel(1), Instant::now());
    let cancel = tokio_util::sync::CancellationToken::new();
    let job = tokio::spawn(cancel.clone().run_until_cancelled_owned(async move {
        sleep(Duration::from_secs(seconds)).await;
        let _ = sender.send(Msg::Notice(Tone::Bad, "you may not pause it".into())).await;
    }));
    let writes = vec![Task { ticket: 1, writing: Some("pausing the plan"), cancel, job }];
    (close(Console::loaded().app, writes, inbox, &Stop::default()).await, began.elapsed().as_secs())
}

#[tokio::test(start_paused = true)]
async fn a_write_is_waited_for_and_its_answer_or_the_lack_of_one_is_printed() {
    assert_eq!(closed_during_a_pause(1).await, (vec!["you may not pause it".into()], 1));
    let cut = "The console closed while it was pausing the plan. That may not have been done.";
    assert_eq!(closed_during_a_pause(60).await, (vec![cut.into()], 10));
}

#[tokio::test]
async fn a_run_that_ends_well_after_the_quit_says_so() {
    let (sender, inbox) = mpsc::channel(1);
    sender.try_send(ran("Imported 2 hosts.", None)).ok().unwrap();
    let mut app = Console::loaded().app;
    app.data.runs = 1;
    assert_eq!(close(app, Vec::new(), inbox, &Stop::default()).await, ["Imported 2 hosts."]);
}

#[tokio::test(start_paused = true)]
async fn an_idle_console_closes_at_once_and_a_run_that_hangs_is_told_of() {
    for (runs, seconds) in [(0, 0), (1, 10)] {
        let ((_sender, inbox), began) = (mpsc::channel(1), Instant::now());
        let mut app = Console::loaded().app;
        app.data.runs = runs;
        let said = close(app, Vec::new(), inbox, &Stop::default()).await;
        assert_eq!((said.len(), began.elapsed().as_secs()), (runs, seconds));
        assert!(said.iter().all(|line| line.contains("before its work had ended")), "{said:?}");
    }
}
