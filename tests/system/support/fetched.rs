//! Other people's programs, which are fetched into `target/tmp` on first use.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use super::Output;

/// The folder that `fetch` fills, once. If it cannot, the test fails.
fn once(name: &str, fetch: impl FnOnce(&Path) -> Result<(), String>) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    let lock = File::create(folder.with_file_name(format!("{name}.lock"))).unwrap();
    lock.lock().unwrap();
    if !folder.join("complete").exists() {
        let _ = fs::remove_dir_all(&folder);
        fetch(&folder).unwrap_or_else(|why| panic!("{name} could not be fetched: {why}"));
        fs::write(folder.join("complete"), "").unwrap();
    }
    folder
}

fn run(program: &str, arguments: &[&str], folder: &Path) -> Result<(), String> {
    let mut command = Command::new("timeout");
    command.args(["600", program]).args(arguments).arg(folder);
    Output::of(command, "").succeeded().map(drop)
}

fn on_path(program: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?).find(|folder| folder.join(program).exists())
}

/// etcd 3.5 and its tools, by apt.
pub fn newer_etcd() -> PathBuf {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/system/support/fetch-etcd");
    once("etcd-3.5", |folder| run(script, &[], folder))
}

/// `redfish` by pip, or `ipmi` by apt.
pub fn emulator(name: &str) -> PathBuf {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/system/support/fetch-emulator");
    once(name, |folder| run(script, &[name], folder)).join("bin")
}

/// From PATH, or by apt.
fn from_debian(program: &str) -> PathBuf {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/system/support/fetch-debian");
    on_path(program).unwrap_or_else(|| once(program, |folder| run(script, &[program], folder))).join(program)
}

pub fn promtool() -> PathBuf {
    from_debian("promtool")
}

/// The CNCF's Distribution, an OCI registry.
pub fn registry() -> PathBuf {
    from_debian("docker-registry")
}

/// SeaweedFS, by micromamba.
pub fn s3_server() -> PathBuf {
    let create =
        ["create", "-qy", "--no-deps", "--override-channels", "-c", "conda-forge", "seaweedfs", "-p"];
    once("seaweedfs", |folder| run("micromamba", &create, folder)).join("bin")
}
