//! Real HAProxy with the configs as they are rendered, on loopback addresses of this process's own.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use rustls::pki_types::{PrivateKeyDer, ServerName};
use rustls::{ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection, StreamOwned};

use super::*;

const TIMEOUT: Duration = Duration::from_secs(60);

/// The ports are fixed, so the addresses must differ from those of any test that runs beside this one.
fn loopback(last: u8) -> String {
    let [.., high, low] = std::process::id().to_be_bytes();
    format!("127.{}.{low}.{last}", high | 0x80)
}

#[track_caller]
fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < TIMEOUT, "never saw {what}");
        thread::sleep(Duration::from_millis(20));
    }
}

struct Haproxy(Child, tempfile::TempDir);

impl Haproxy {
    fn start(config: &str, address: &str, port: u16) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("cfg"), config).unwrap();
        let log = File::create(folder.path().join("log")).unwrap();
        let child = Command::new("haproxy")
            .env("PATH", format!("{}:/usr/sbin", std::env::var("PATH").unwrap()))
            .env("POD_IP", address)
            .args(["-db", "-dW", "-f", "cfg"])
            .current_dir(&folder)
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            .spawn()
            .expect("this test needs HAProxy: apt-get install haproxy");
        let mut started = Self(child, folder);
        until("HAProxy listening", || {
            assert!(started.0.try_wait().unwrap().is_none(), "{}", started.log());
            TcpStream::connect((address, port)).is_ok()
        });
        started
    }

    fn log(&self) -> String {
        fs::read_to_string(self.1.path().join("log")).unwrap()
    }
}

impl Drop for Haproxy {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn tls() -> (Arc<ServerConfig>, Arc<ClientConfig>) {
    let made = rcgen::generate_simple_self_signed(["api".to_owned()]).unwrap();
    let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
    let mut roots = RootCertStore::empty();
    roots.add(made.cert.der().clone()).unwrap();
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let server = ServerConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions();
    let server = server.unwrap().with_no_client_auth().with_single_cert(vec![made.cert.der().clone()], key);
    let client = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    (server.unwrap().into(), client.unwrap().with_root_certificates(roots).with_no_client_auth().into())
}

/// Answers with its name, also while `/readyz` fails, so that only the check can take it out.
fn api_server(name: &'static str, address: &str, tls: Arc<ServerConfig>) -> Arc<AtomicBool> {
    let (listener, ready) = (TcpListener::bind((address, 6443)).unwrap(), Arc::new(AtomicBool::new(true)));
    let switch = ready.clone();
    thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let mut stream = StreamOwned::new(ServerConnection::new(tls.clone()).unwrap(), socket);
            let lines = BufReader::new(&mut stream).lines().map_while(Result::ok);
            let request: String = lines.take_while(|line| !line.is_empty()).collect();
            let fails = request.starts_with("GET /readyz ") && !ready.load(Ordering::SeqCst);
            let status = if fails { "500 No" } else { "200 OK" };
            let _ = write!(stream, "HTTP/1.0 {status}\r\n\r\n{name}");
            stream.conn.send_close_notify();
            let _ = stream.flush();
        }
    });
    switch
}

fn connect(address: &str, port: u16) -> TcpStream {
    let socket = TcpStream::connect((address, port)).unwrap();
    socket.set_read_timeout(Some(TIMEOUT)).unwrap();
    socket
}

/// The last lines of six answers, each once.
fn answers<S: Read>(ask: impl Fn() -> S) -> Vec<String> {
    let one = |_| std::io::read_to_string(ask()).unwrap().lines().last().unwrap_or_default().to_owned();
    (0..6).map(one).collect::<BTreeSet<_>>().into_iter().collect()
}

#[test]
#[ignore = "it needs haproxy"]
fn using_haproxy_traffic_is_carried_and_dead_backends_are_dropped() {
    let [front, c1, c2, w1, w2] = [241, 242, 243, 244, 245].map(loopback);
    let control = [("c1", &c1), ("c2", &c2)].map(|(name, ip)| host(name, Role::ControlPlane, ip));
    let workers = [("w1", &w1), ("w2", &w2)].map(|(name, ip)| host(name, Role::Worker, ip));
    let bundle = render(&services(), &facts(control.into_iter().chain(workers).collect()));

    let (server, client) = tls();
    api_server("c1", &c1, server.clone());
    let c2_is_ready = api_server("c2", &c2, server);
    let w2_lives = Arc::new(AtomicBool::new(true));
    for (name, address, port) in [("w1", &w1, 30002), ("w2", &w2, 30002), ("w2", &w2, 30003)] {
        let (listener, lives) = (TcpListener::bind((address.as_str(), port)).unwrap(), w2_lives.clone());
        thread::spawn(move || {
            let lives = |_: &_| (name, port) != ("w2", 30002) || lives.load(Ordering::SeqCst);
            for mut socket in listener.incoming().flatten().take_while(lives) {
                let _ = write!(socket, "{name}:{port}");
            }
        });
    }
    let control = Haproxy::start(&file(&bundle, "loadbalancer-controlplane", "haproxy.cfg"), &front, 6443);
    let workers = Haproxy::start(&file(&bundle, "loadbalancer-worker", "haproxy.cfg"), &front, 30003);
    let api = || {
        let connection = ClientConnection::new(client.clone(), ServerName::try_from("api").unwrap()).unwrap();
        let mut stream = StreamOwned::new(connection, connect(&front, 6443));
        stream.write_all(b"GET /version HTTP/1.0\r\n\r\n").unwrap();
        stream
    };
    assert_eq!(answers(api), ["c1", "c2"]);
    assert_eq!(answers(|| connect(&front, 30002)), ["w1:30002", "w2:30002"]);

    c2_is_ready.store(false, Ordering::SeqCst);
    w2_lives.store(false, Ordering::SeqCst);
    until("w2's port closed", || TcpStream::connect((w2.as_str(), 30002)).is_err());
    until("c2 dropped", || control.log().contains("http-backend/c2 is DOWN, reason: Layer7 wrong status"));
    assert_eq!(answers(api), ["c1"]);
    for server in ["port-30002-backend/w2", "port-30003-backend/w1"] {
        until(server, || workers.log().contains(&format!("{server} is DOWN")));
    }
    assert_eq!(answers(|| connect(&front, 30002)), ["w1:30002"]);
    assert_eq!(answers(|| connect(&front, 30003)), ["w2:30003"]);
}

#[test]
#[ignore = "it needs haproxy"]
fn using_haproxy_a_config_may_have_no_hosts() {
    let bundle = render(&services(), &facts(Vec::new()));
    for (part, port) in [("loadbalancer-controlplane", 6443), ("loadbalancer-worker", 30002)] {
        Haproxy::start(&file(&bundle, part, "haproxy.cfg"), &loopback(246), port);
    }
}
