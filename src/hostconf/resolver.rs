//! Which name servers pods are given. One on loopback would be the pod itself, and CoreDNS would forward to itself.

use std::collections::BTreeMap;
use std::net::IpAddr;

const HOSTS_OWN: &str = "/etc/resolv.conf";
/// From the host's root.
pub const COPY: &str = "etc/quorate/resolv.conf";

#[derive(Debug, PartialEq, Eq)]
pub enum Resolver<'a> {
    /// A file that the host keeps up to date.
    File(&'a str),
    /// The text of the host's file, without the servers on loopback.
    Copy(String),
    OnlyLoopback,
}

fn is_local(line: &str) -> Option<bool> {
    let address: IpAddr = line.strip_prefix("nameserver")?.split_whitespace().next()?.parse().ok()?;
    Some(address.is_loopback() || address.is_unspecified())
}

pub fn for_pods(files: &BTreeMap<String, Vec<String>>) -> Resolver<'_> {
    let has = |lines: &[String], local| lines.iter().any(|line| is_local(line) == Some(local));
    let Some(own) = files.get(HOSTS_OWN).filter(|lines| has(lines, true)) else {
        return Resolver::File(HOSTS_OWN);
    };
    // systemd-resolved's sorts last, and is the one to prefer.
    match files.iter().rfind(|(_, lines)| has(lines, false) && !has(lines, true)) {
        Some((path, _)) => Resolver::File(path),
        None if has(own, false) => {
            let kept = own.iter().filter(|line| is_local(line) != Some(true));
            Resolver::Copy(kept.map(|line| format!("{line}\n")).collect())
        }
        None => Resolver::OnlyLoopback,
    }
}

impl Resolver<'_> {
    pub fn path(&self) -> String {
        match self {
            Self::File(path) => (*path).to_owned(),
            Self::Copy(_) => format!("/{COPY}"),
            Self::OnlyLoopback => HOSTS_OWN.to_owned(),
        }
    }

    /// The file to write, with its path.
    pub fn copy(self) -> Option<(&'static str, String)> {
        if let Self::Copy(text) = self { Some((COPY, text)) } else { None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pods_never_get_a_name_server_on_loopback() {
        const RESOLVED: &str = "/run/systemd/resolve/resolv.conf";
        let copy = Resolver::Copy("search a\nnameserver 192.0.2.1\n".into());
        for (own, resolved, expected) in [
            ("nameserver 192.0.2.1", "nameserver 192.0.2.2", Resolver::File(HOSTS_OWN)),
            ("nameserver\t127.0.0.53", "nameserver 192.0.2.2", Resolver::File(RESOLVED)),
            ("nameserver 127.0.0.1", "nameserver 127.0.0.1", Resolver::OnlyLoopback),
            ("nameserver ::1", "", Resolver::OnlyLoopback),
            ("search a\nnameserver 127.0.0.1\nnameserver 192.0.2.1", "", copy),
        ] {
            let files = [(HOSTS_OWN, own), (RESOLVED, resolved)]
                .map(|(path, text)| (path.to_owned(), text.lines().map(str::to_owned).collect()));
            assert_eq!(for_pods(&files.into()), expected, "{own}");
        }
    }
}
