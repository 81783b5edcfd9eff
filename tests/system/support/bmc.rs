//! BMCs on loopback: other people's emulators, sushy-tools and OpenIPMI's ipmi_sim, and a mock for vendors' quirks.

use std::fs;
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard};

use aws_lc_rs::digest::{SHA256, digest};
use serde_json::{Value, json};

use super::fetched::emulator;
use super::{Background, eventually, wire};

pub const PASSWORD: &str = "hunter2-secret";
pub const SYSTEM: &str = "27946b59-9e44-4fa7-8e91-f3527a1ef094";

pub fn script(path: &Path, text: &str) {
    fs::write(path, format!("#!/bin/sh\n{text}\n")).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

/// One system that is on, behind a password and a certificate that nobody has signed.
pub struct Redfish {
    pub port: u16,
    pub server: Background,
    _folder: tempfile::TempDir,
}

impl Redfish {
    pub fn start() -> Self {
        let (programs, folder) = (emulator("redfish"), tempfile::tempdir().unwrap());
        let (certificate, key) = wire::self_signed();
        let config = format!(
            "import bcrypt\n\
             open('users', 'w').write('admin:' + bcrypt.hashpw(b'{PASSWORD}', bcrypt.gensalt(4)).decode())\n\
             SUSHY_EMULATOR_AUTH_FILE = 'users'\n\
             SUSHY_EMULATOR_STATE_DIR = 'state'\n\
             SUSHY_EMULATOR_SSL_CERT, SUSHY_EMULATOR_SSL_KEY = 'tls.crt', 'tls.key'\n\
             SUSHY_EMULATOR_FAKE_SYSTEMS = [dict(uuid='{SYSTEM}', name='fake', power_state='On', nics=[])]\n\
             # It takes up to 11 seconds to switch, at random. Two are enough to be waited for.\n\
             import random\n\
             random.randint = lambda low, high: 2\n"
        );
        for (name, text) in
            [("config.py", config), ("tls.crt", certificate.pem()), ("tls.key", key.serialize_pem())]
        {
            fs::write(folder.path().join(name), text).unwrap();
        }
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let mut command = Command::new(programs.join("sushy-emulator"));
        command
            .args(["--fake", "-i", "127.0.0.1", "-p", &port.to_string(), "--config"])
            .arg(folder.path().join("config.py"));
        command.current_dir(folder.path());
        let mut server = Background::start(command, "");
        server.says("Running on");
        eventually("sushy to listen", || {
            TcpStream::connect(("127.0.0.1", port)).map_err(|error| error.to_string())
        });
        Self { port, server, _folder: folder }
    }
}

/// A Redfish BMC with a self-signed certificate and one system, which is on. Like an iLO 4, it serves each path only
/// with a trailing slash.
pub struct Quirky {
    pub port: u16,
    state: Arc<Mutex<Quirks>>,
}

pub struct Quirks {
    pub tls: Arc<rustls::ServerConfig>,
    /// The status with which it redirects, and the origin that it names.
    pub redirect: (u16, String),
    /// The reset types that it takes, and whether it lists them.
    pub resets: (&'static [&'static str], bool),
    pub is_on: bool,
    /// Whether it declines a graceful shutdown, as one is under way.
    pub is_stopping: bool,
    /// The resets that it carried out.
    pub done: Vec<String>,
    /// How many requests came with a login.
    pub logins: usize,
}

impl Quirky {
    /// Also gives the fingerprint of its certificate.
    pub fn start() -> (Self, String) {
        let (certificate, key) = wire::self_signed();
        let state = Arc::new(Mutex::new(Quirks {
            tls: wire::tls(&certificate, &key, &rustls::version::TLS12),
            redirect: (308, String::new()),
            resets: (&["On", "ForceOff", "GracefulShutdown"], true),
            is_on: true,
            is_stopping: false,
            done: Vec::new(),
            logins: 0,
        }));
        let shared = state.clone();
        let address = wire::listen(move |stream| {
            let tls = shared.lock().unwrap().tls.clone();
            wire::serve_https(stream, tls, |head, body| shared.lock().unwrap().answer(head, &body));
        });
        (Self { port: address.port(), state }, fingerprint(&certificate))
    }

    pub fn state(&self) -> MutexGuard<'_, Quirks> {
        self.state.lock().unwrap()
    }

    pub fn take_resets(&self) -> String {
        std::mem::take(&mut self.state().done).join(", ")
    }
}

pub fn fingerprint(certificate: &rcgen::Certificate) -> String {
    hex::encode(digest(&SHA256, certificate.der()))
}

impl Quirks {
    fn answer(&mut self, head: &str, body: &Value) -> (String, Value) {
        let [method, path] = [0, 1].map(|word| head.split(' ').nth(word).unwrap());
        let has_login = head.to_lowercase().contains("authorization: basic");
        self.logins += usize::from(has_login);
        let ((code, origin), (resets, lists_them)) = (&self.redirect, self.resets);
        let kind = body["ResetType"].as_str().unwrap_or_default();
        let (status, reply) = match (method, path) {
            _ if !path.ends_with('/') => {
                return (format!("{code} Moved\r\nlocation: {origin}{path}/"), Value::Null);
            }
            _ if !has_login => ("401 Unauthorized", Value::Null),
            ("GET", "/redfish/v1/Systems/") => {
                ("200 OK", json!({"Members": [{"@odata.id": "/redfish/v1/Systems/1"}]}))
            }
            ("GET", "/redfish/v1/Systems/1/") => {
                let reset = json!({"target": "/reset", "ResetType@Redfish.AllowableValues": lists_them.then_some(resets)});
                let power = if self.is_on { "On" } else { "Off" };
                ("200 OK", json!({"PowerState": power, "Actions": {"#ComputerSystem.Reset": reset}}))
            }
            ("GET", "/loop/") => ("308 Moved\r\nlocation: /loop", Value::Null),
            ("POST", "/reset/")
                if resets.contains(&kind) && !(self.is_stopping && kind == "GracefulShutdown") =>
            {
                self.is_on = kind == "On" || (kind == "PushPowerButton" && !self.is_on);
                self.done.push(kind.to_owned());
                ("200 OK", Value::Null)
            }
            ("POST", "/reset/") => {
                ("400 Bad Request", json!({"error": {"message": "ActionParameterNotSupported"}}))
            }
            _ => ("404 Not Found", Value::Null),
        };
        (status.to_owned(), reply)
    }
}

/// A chassis that is on. Its state is in files, which a script keeps for the emulator.
pub struct Ipmi {
    pub port: u16,
    folder: tempfile::TempDir,
    _server: Background,
}

impl Ipmi {
    pub fn start() -> Self {
        let (programs, folder) = (emulator("ipmi"), tempfile::tempdir().unwrap());
        let path = |name: &str| folder.path().join(name);
        let port = UdpSocket::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let lan = format!(
            "name \"bmc\"\nset_working_mc 0x20\nstartlan 1\naddr 127.0.0.1 {port}\npriv_limit admin\nallowed_auths_admin md5\n\
             guid 0123456789abcdef0123456789abcdef\nendlan\nchassis_control \"./chassis\"\n\
             user 2 true \"admin\" \"{PASSWORD}\" admin 10 md5\n"
        );
        let emu = "mc_setbmc 0x20\nmc_add 0x20 0 no-device-sdrs 0x23 9 8 0x9f 0x1291 0xf02\nmc_enable 0x20\n";
        for (name, text) in [("lan.conf", lan.as_str()), ("emu", emu), ("power", "1"), ("switched", "")] {
            fs::write(path(name), text).unwrap();
        }
        script(
            &path("chassis"),
            r#"[ "$1" = get ] && echo "power:$(cat power)" && exit
               echo "$2 $3" >> switched
               if [ -e stuck ]; then :; elif [ "$2" = power ]; then echo "$3" > power; else echo 0 > power; fi"#,
        );
        // The real one, behind a script that notes each command line.
        let real = programs.join("ipmitool");
        script(
            &path("ipmitool"),
            &format!("echo \"$@\" >> '{}'\nexec '{}' \"$@\"", path("calls").display(), real.display()),
        );
        let mut command = Command::new(programs.join("ipmi_sim"));
        command.args(["-n", "-c", "lan.conf", "-f", "emu", "-s", "."]).current_dir(folder.path());
        Self { port, _server: Background::start(command, ""), folder }
    }

    /// Also the folder that has `ipmitool`.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// What the chassis was told since this was last asked.
    pub fn take_switches(&self) -> String {
        let told = fs::read_to_string(self.path("switched")).unwrap();
        fs::write(self.path("switched"), "").unwrap();
        told.lines().collect::<Vec<_>>().join(", ")
    }
}
