//! Other programs' files and objects, read and written.

pub mod deprecated_apis;
pub mod inventory;
pub mod karmada;
pub mod kops;
pub mod log_set;
pub mod metal3;
pub mod signing_request;
pub mod sip;
pub mod ssh_config;
pub mod volumes;

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::path::{Path, PathBuf};

    /// A path among other programs' own files. If it does not exist, this says what goes `untested`.
    pub fn sample(name: &str, untested: &str) -> Option<PathBuf> {
        let beside = || Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/samples");
        let path = std::env::var_os("QUORATE_SAMPLES").map_or_else(beside, PathBuf::from).join(name);
        if !path.exists() {
            writeln!(std::io::stderr(), "\nNOT TESTED: {untested}, because {path:?} does not exist").unwrap();
        }
        path.exists().then_some(path)
    }
}
