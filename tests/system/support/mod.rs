pub mod bmc;
pub mod built;
mod command;
pub mod fetched;
pub mod keys;
mod lab;
pub mod metal3;
pub mod runbook;
mod samples;
mod terminal;
mod turn;
pub mod wire;
pub mod writer;

use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread::sleep;
use std::time::{Duration, Instant};

pub use built::{Built, Etcd};
pub use command::{Background, Output, quorate};
pub use lab::Lab;
pub use samples::samples;
use serde_json::{Value, json};
pub use terminal::{ESC, Terminal};
pub use turn::{Load, Turn};
pub use writer::Writer;

/// Generous, because it is only ever reached by a test that is failing.
pub const PATIENCE: Duration = Duration::from_secs(240);

/// Polls until `check` succeeds, and fails the test with its last complaint if it never does.
#[track_caller]
pub fn eventually<T>(what: &str, mut check: impl FnMut() -> Result<T, String>) -> T {
    let start = Instant::now();
    loop {
        let asked = Instant::now();
        match check() {
            Ok(value) => return value,
            Err(last) => assert!(start.elapsed() < PATIENCE, "never saw {what}; last:\n{last}"),
        }
        // A check that starts a program must not take the processor from what it is waiting for.
        let rest = (asked.elapsed() * 2).min(Duration::from_secs(1));
        sleep((start.elapsed() / 4).clamp(Duration::from_millis(3), Duration::from_millis(50)).max(rest));
    }
}

/// The whole reply to a plain HTTP request.
pub fn get(address: &str, path: &str) -> String {
    let (mut stream, mut reply) = (TcpStream::connect(address).unwrap(), String::new());
    write!(stream, "GET {path} HTTP/1.1\r\nhost: engine\r\n\r\n").unwrap();
    stream.read_to_string(&mut reply).unwrap();
    reply
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap_or_else(|| panic!("not a list: {list}"))
}

/// One text field of each item of a list.
pub fn column(list: &Value, field: &str) -> Vec<String> {
    items(list).iter().map(|item| item[field].as_str().unwrap_or_default().to_owned()).collect()
}

/// A cluster that takes its control planes from the lab's `control` hosts, one to a rack.
pub fn spec(name: &str, control_planes: usize) -> Value {
    json!({
        "apiVersion": "quorate.dev/v1alpha1",
        "kind": "QuorateCluster",
        "metadata": {"name": name},
        "spec": {"roles": {"controlPlane": {
            "active": control_planes, "selector": {"matchLabels": {"class": "control"}}, "spreadBy": "rack",
        }}},
    })
}
