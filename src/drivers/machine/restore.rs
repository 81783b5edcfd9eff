//! A lab host's half of a restore, as `assets/host/restore.sh` is a real host's.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::Staging;
use super::agent::set_aside;
use crate::drivers::files::{self, at};
use crate::model::host::machine::{ETCD_DATA_DIR, ETCD_MARKER};

pub fn staging(root: &Path) -> PathBuf {
    root.join(ETCD_DATA_DIR).join(format!("{}-restore", files::UNFINISHED))
}

pub fn stage(root: &Path, Staging { token, snapshot, tool, arguments }: Staging) -> io::Result<()> {
    let (folder, tool) = (staging(root), root.join(tool));
    files::if_present(fs::remove_dir_all(&folder))?;
    files::make_dir(&folder)?;
    let mut command = Command::new(&tool);
    command
        .args(["snapshot", "restore"])
        .arg(snapshot.unwrap_or_else(|| root.join(ETCD_DATA_DIR).join("member/snap/db")));
    // A member's own file has no checksum, and a backup's has just been checked.
    command.arg("--skip-hash-check").arg("--data-dir").arg(folder.join("data")).args(arguments);
    let output = command.stdin(Stdio::null()).output().map_err(at(&tool))?;
    if !output.status.success() {
        fs::remove_dir_all(&folder)?;
        let said = String::from_utf8_lossy(&output.stderr);
        return Err(io::Error::other(said.lines().next_back().unwrap_or("the restore failed").to_owned()));
    }
    File::open(folder.join("data/member/snap/db"))?.sync_all()?;
    files::write(&folder.join("token"), token.as_bytes())
}

pub fn swap(root: &Path, token: &str, marker: &str) -> io::Result<()> {
    let (folder, data) = (staging(root), root.join(ETCD_DATA_DIR).join("member"));
    let reads = |path: PathBuf, text: &str| fs::read_to_string(path).is_ok_and(|found| found == text);
    if folder.join("data/member").is_dir() && reads(folder.join("token"), token) {
        set_aside(root, &format!("{ETCD_DATA_DIR}/member"), "etcd/member")?;
        files::write(&root.join(ETCD_MARKER), marker.as_bytes())?;
        fs::rename(folder.join("data/member"), &data)?;
        fs::remove_dir_all(folder)?;
    }
    if data.is_dir() && reads(root.join(ETCD_MARKER), marker) {
        return Ok(());
    }
    Err(io::Error::other("the data that was made for this restore is gone"))
}
