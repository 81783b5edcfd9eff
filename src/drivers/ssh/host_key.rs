//! Makes a host key for a machine that is about to be installed.

use std::io;
use std::process::Stdio;
use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine as _;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD};
use secrecy::SecretString;

use crate::drivers::scratch::Scratch;
use crate::model::host::ssh::HostKey;

/// The private key, and the line of its `.pub` file.
pub async fn generate() -> io::Result<(SecretString, String)> {
    let dir = Scratch::folder()?;
    let path = dir.path().join("key");
    let mut command = tokio::process::Command::new("ssh-keygen");
    command.args(["-q", "-t", "ed25519", "-N", "", "-C", "", "-f"]).arg(&path);
    command.stdin(Stdio::null()).kill_on_drop(true);
    let output = tokio::time::timeout(Duration::from_secs(20), command.output()).await??;
    if !output.status.success() {
        let stderr = String::from_utf8_lossy(&output.stderr);
        return Err(io::Error::other(format!("ssh-keygen failed: {stderr}")));
    }
    let public = std::fs::read_to_string(path.with_extension("pub"))?;
    Ok((std::fs::read_to_string(path)?.into(), public.trim().to_owned()))
}

pub fn fingerprint(public: &str) -> Option<HostKey> {
    let mut words = public.split(' ');
    let (kind, key) = (words.next()?, BASE64_STANDARD.decode(words.next()?).ok()?);
    format!("{kind} SHA256:{}", BASE64_STANDARD_NO_PAD.encode(digest(&SHA256, &key))).parse().ok()
}
