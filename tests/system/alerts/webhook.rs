//! The webhook, with a receiver on loopback.

use std::collections::VecDeque;
use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use rustix::process::Signal;
use serde_json::Value;

use super::{shrink, waiting_plan};
use crate::support::runbook::Runbook;
use crate::support::{Background, Lab, Load, Output, eventually, get};

const TOKEN: &str = "T0-B0-abcdefgh";
/// In place of a status, for a request that is never answered.
const HANG: u16 = 0;

#[derive(Default)]
struct Inbox {
    /// For the next requests. After these, each is accepted.
    answers: VecDeque<u16>,
    accepted: Vec<Value>,
}

struct Receiver {
    url: String,
    inbox: Arc<Mutex<Inbox>>,
}

impl Receiver {
    fn start() -> Self {
        let (listener, inbox) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<Inbox>>::default());
        let (url, shared) =
            (format!("http://{}/services/{TOKEN}", listener.local_addr().unwrap()), inbox.clone());
        let location = url.clone();
        std::thread::spawn(move || {
            let mut hanging = Vec::new();
            for stream in listener.incoming() {
                let mut stream = BufReader::new(stream.unwrap());
                let lines = stream.by_ref().lines().map_while(Result::ok);
                let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
                assert_eq!(head[0], format!("POST /services/{TOKEN} HTTP/1.1"));
                assert!(head.iter().any(|line| line == "content-type: application/json"));
                let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
                let mut body = vec![0; length.parse().unwrap()];
                stream.read_exact(&mut body).unwrap();
                let mut inbox = shared.lock().unwrap();
                let status = inbox.answers.pop_front().unwrap_or(200);
                if status == HANG {
                    hanging.push(stream);
                    continue;
                }
                inbox
                    .accepted
                    .extend((status == 200).then(|| serde_json::from_slice::<Value>(&body).unwrap()));
                // Like many servers, it quotes the path.
                let answer = format!(
                    "HTTP/1.1 {status} {TOKEN}\r\nlocation: {location}\r\nconnection: close\r\n\r\n{TOKEN}"
                );
                let _ = stream.get_mut().write_all(answer.as_bytes());
            }
        });
        Self { url, inbox }
    }

    fn answers(&self, statuses: &[u16]) {
        self.inbox.lock().unwrap().answers = statuses.iter().copied().collect();
    }

    /// Waits for a message, which must be the only one since the last.
    #[track_caller]
    fn only(&self) -> Value {
        let taken = || std::mem::take(&mut self.inbox.lock().unwrap().accepted);
        let mut new =
            eventually("a message", || Some(taken()).filter(|new| !new.is_empty()).ok_or_else(String::new));
        assert_eq!(new.len(), 1, "{new:#?}");
        new.remove(0)
    }

    #[track_caller]
    fn gets(&self, event: &str, state: &str) -> Value {
        let message = self.only();
        assert!(message["event"] == event && message["state"] == state, "{message:#}");
        message
    }
}

#[track_caller]
fn keeps_the_secret(output: Output) -> Output {
    assert!(!output.stdout.contains(TOKEN) && !output.stderr.contains(TOKEN), "{output:?}");
    output
}

#[test]
fn it_can_be_tried_with_no_api_and_no_error_has_its_url() {
    let (home, receiver) = (Lab::home(None), Receiver::start());
    let run = |flags: &str, url: &str| {
        let mut command = home.command(&format!("run --verbose --test-webhook {flags}"));
        command.env("QUORATE_WEBHOOK_URL", url);
        keeps_the_secret(Output::of(command, ""))
    };
    run("", &receiver.url).exits(0).says("accepted a test message");
    receiver.gets("test", "test");
    fs::write(home.path("url"), format!("{}\r\n", receiver.url)).unwrap();
    run("--webhook-url-file url --webhook-format slack", "").exits(0);
    assert!(receiver.only()["text"].as_str().unwrap().starts_with("This is a test"));

    for (status, said) in
        [(404, "404 Not Found"), (302, "302 Found"), (503, "503"), (HANG, "no answer within 10s")]
    {
        receiver.answers(&[status]);
        run("", &receiver.url).exits(1).says(said);
    }
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    run("", &format!("http://{TOKEN}:{TOKEN}@{closed}/{TOKEN}?{TOKEN}")).exits(1).says("cannot be reached");
    run("", "").exits(2).says("no webhook is set");
    run("", &format!("hooks/{TOKEN}")).exits(2).says("https://");
    run("", &format!("{0}\n{0}", receiver.url)).exits(2).says("one URL");
    run(&format!("--webhook-url-file {}", receiver.url), "").exits(2).says("is a secret");
    run("--webhook-url-file absent", &receiver.url).exits(2).says("absent cannot be read");
    run("--read-only", &receiver.url).exits(3);
    assert_eq!(receiver.inbox.lock().unwrap().accepted, [Value::Null; 0]);
}

#[test]
fn plans_and_outages_are_posted_once_by_whichever_engine_serves() {
    let (lab, receiver) = (Lab::sharing(Load::Heavy), Receiver::start());
    shrink(&lab);
    lab.run("schedule edge --yes").exits(0);
    fs::write(lab.path("url"), &receiver.url).unwrap();
    let account = lab.as_account("quorate-engine", Some("quorate-engine"));
    let start =
        || lab.start(&format!("run --verbose --listen 127.0.0.1:0 --webhook-url-file url {account}"), "");
    let stop = |engine: Background| {
        engine.signal(Signal::TERM);
        keeps_the_secret(engine.finish().exits(0))
    };
    let mut first = start();
    first.says("Serving");
    let mut second = start();
    second.says("Standing by");
    let plan = waiting_plan(&lab);
    let waiting = receiver.gets("plan", "waiting");
    assert!(waiting["plan"] == plan && waiting["cluster"] == "edge" && waiting["namespace"] == "fleet");

    // The plan does not wait for the receiver, and what one engine could not deliver is left to the next.
    receiver.answers(&[503; 64]);
    lab.run(&format!("approve {plan}")).exits(0);
    let mut book = Runbook::open("A failing webhook", |command| lab.run(command));
    first.says(&format!("{}: the webhook answered 503", book.says("a message will be posted again")));
    book.run("quorate run --test-webhook", &[], "--webhook-url-file url").exits(1).says("503");
    book.run("quorate clusters", &[], "").exits(0).says("edge");
    book.run("quorate plans", &[], "").exits(0).says(&plan);
    book.was_followed();
    let metrics = get(&first.says("/metrics are on http://"), "/metrics");
    assert!(
        metrics.contains("\nquorate_webhook_queued_messages 1\n") && !metrics.contains(TOKEN),
        "{metrics}"
    );
    assert!(metrics.contains("\nquorate_webhook_failures_total ") && !metrics.contains("failures_total 0"));
    stop(first);
    receiver.answers(&[500, 429]);
    let name = second.says("Serving in namespace fleet as ");
    assert_eq!(receiver.gets("plan", "done")["engine"], name);

    lab.kill_service("lab-01", "kube-scheduler");
    let details = receiver.gets("health", "degraded")["details"].to_string();
    assert!(details.contains("kube-scheduler on lab-01") && details.contains("-n fleet"), "{details}");
    stop(second);
    let third = start();
    assert_eq!(receiver.gets("health", "degraded")["summary"], "Cluster fleet/edge is still degraded");
    lab.run("apply edge --yes").exits(0);
    receiver.gets("plan", "done");
    receiver.gets("health", "healthy");

    let mut standby = start();
    standby.says("Standing by");
    lab.run("lab stop").exits(0);
    receiver.gets("api", "down");
    assert!(!stop(standby).stderr.contains("at=\"the webhook\""));
    stop(third).says("at=\"the webhook\"");
}
