//! The jump host's `host` script, run on its rendered files against a stand-in for a BMC.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::process::Command;
use std::sync::mpsc;

use super::*;

/// Its port, and the requests that would have changed something.
fn bmc() -> (u16, mpsc::Receiver<String>) {
    let (listener, (sender, posts)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            let mut reader = BufReader::new(&socket);
            let head: Vec<String> =
                (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            let length = head.iter().find_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok());
            let body = std::io::read_to_string(reader.take(length.unwrap_or(0))).unwrap();
            let login = format!("Authorization: Basic {}", encoded(&format!("root:{PASSWORD}")));
            // Nothing listens there, so the test passes only if the link's host is ignored.
            let reset = json!({"target": "http://127.0.0.1:9/reset"});
            let (status, reply) = match head[0].trim_end_matches(" HTTP/1.1") {
                _ if !head.contains(&login) => ("401 No", Value::Null),
                "GET /redfish/v1/Systems" => ("200 OK", json!({"Members": [{"@odata.id": "/one"}]})),
                "GET /one" => ("200 OK", json!({"Actions": {"#ComputerSystem.Reset": reset}})),
                "GET /odd" => ("200 OK", json!([1])),
                "GET /moved" => ("308 Moved\r\nLocation: /one", Value::Null),
                "GET /away" => ("302 Found\r\nLocation: http://127.0.0.1:9/one", Value::Null),
                "POST /reset" => ("301 Moved\r\nLocation: /reset/", Value::Null),
                other => {
                    sender.send(format!("{other} {body}")).unwrap();
                    ("200 OK", Value::Null)
                }
            };
            socket.write_all(format!("HTTP/1.0 {status}\r\n\r\n{reply}").as_bytes()).unwrap();
        }
    });
    (port, posts)
}

#[test]
#[ignore = "it needs python3"]
fn using_python_s23_the_host_script_lists_and_reboots() {
    let (port, posts) = bmc();
    let at = |name, path| {
        host(name, Role::Worker, "127.0.0.1").with_bmc(&format!("redfish+http://127.0.0.1:{port}{path}"))
    };
    let mut refused = at("refused", "");
    refused.bmc.as_mut().unwrap().as_mut().unwrap().user = "nobody".into();
    let hosts = vec![
        at("good", ""),
        at("odd", "/odd"),
        at("moved", "/moved"),
        at("away", "/away"),
        refused,
        at("ipmi", "").with_bmc("127.0.0.1"),
        at("dead", "").with_bmc("redfish://127.0.0.1:9"),
        HostFacts { bmc: None, ..at("bare", "") },
    ];
    let (bundle, folder) = (render(&services(), &facts(hosts)), tempfile::tempdir().unwrap());
    fs::write(folder.path().join("hosts"), file(&bundle, "jumphost", "hosts")).unwrap();
    let script = find(&bundle, "jumphost", "ConfigMap")["data"]["host"].as_str().unwrap();
    fs::write(folder.path().join("host"), script).unwrap();

    for (arguments, code, expected) in [
        ("list", 0, "bare     -\ndead     127.0.0.1:9\n"),
        ("reboot good", 0, "good is restarting"),
        ("reboot odd", 1, "did not answer as a Redfish system"),
        ("reboot moved", 0, "moved is restarting"),
        ("reboot away", 1, "redirects to another address"),
        ("reboot refused", 1, "refused the login"),
        ("reboot ipmi", 1, "not a Redfish one"),
        ("reboot dead", 1, "cannot be reached"),
        ("reboot bare", 1, "has no BMC"),
        ("reboot \x1b[2J", 1, "there is no host ?[2J"),
        ("reboot", 2, "usage"),
    ] {
        let mut command = Command::new("python3");
        command.arg("host").args(arguments.split(' ')).current_dir(&folder).env("SIP_HOSTS", "hosts");
        // A login over SSH does not get the pod's NO_PROXY.
        command.env("http_proxy", "http://127.0.0.1:9").env("no_proxy", "").env("NO_PROXY", "");
        let output = command.output().expect("this test needs python3");
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(output.status.code() == Some(code) && said.contains(expected), "{arguments}: {said}");
        assert!(!said.contains("hunter2") && !said.contains("Traceback"), "{said}");
    }
    assert_eq!(posts.try_iter().collect::<Vec<_>>(), [r#"POST /reset/ {"ResetType": "GracefulRestart"}"#; 2]);
}
