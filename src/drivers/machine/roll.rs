//! What `installed.sh` and `roll.sh` do on a real host, for a host of the lab.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::Swap;
use super::supervisor::Unit;
use crate::drivers::files;
use crate::hostconf::desired::text_paths;
use crate::hostconf::unit;
use crate::model::host::installed::{Installed, PREVIOUS_DIR, ROLLING_DIR, credential_paths};
use crate::model::ids::Digest;
use crate::model::program::Program;
use crate::parse::certificate;

pub fn installed(root: &Path, units: &[Unit]) -> io::Result<Installed> {
    let mut installed = Installed { root: root.to_owned(), ..Installed::default() };
    let read = |path: &str| files::if_present(fs::read(root.join(path)));
    for path in text_paths() {
        let text = read(&path)?.map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        installed.texts.extend(text.map(|text| (path, text)));
    }
    for path in credential_paths() {
        let Some(bytes) = read(&path)? else { continue };
        let found = certificate::in_file(&String::from_utf8_lossy(&bytes));
        installed.certificates.extend(found.map(|found| (path.clone(), found)));
        installed.sums.insert(path, Digest::of(&bytes));
    }
    for own in units {
        let text = own.state()?.map(|state| unit::render(&state.definition));
        installed.texts.extend(text.map(|text| (unit::lab_path(own.program), text)));
    }
    Ok(installed)
}

fn kept(unit: &Unit) -> PathBuf {
    unit.root.join(ROLLING_DIR).join(unit.program.name())
}

pub fn swap(root: &Path, Swap { program, service, files, .. }: Swap) -> io::Result<()> {
    let unit = Unit { root, program };
    for path in files.iter().map(|file| &file.path).chain([&unit::lab_path(program)]) {
        let copy = kept(&unit).join(format!("/{path}").replace('/', "%"));
        if let Some(bytes) = files::if_present(fs::read(root.join(path)))?.filter(|_| !copy.exists()) {
            files::write(&copy, &bytes)?;
        }
    }
    files.iter().try_for_each(|file| files::write(&root.join(&file.path), file.contents.as_bytes()))?;
    service.iter().try_for_each(|service| unit.define(service))?;
    unit.wind_down()?;
    unit.start_if_defined()
}

pub fn put_back(unit: &Unit) -> io::Result<()> {
    let copies = files::entries(&kept(unit))?;
    if copies.is_empty() {
        return Ok(());
    }
    unit.wind_down()?;
    for copy in copies {
        let name = copy.file_name().unwrap_or_default().to_string_lossy().replace('%', "/");
        if let Some(path) = name.strip_prefix('/') {
            files::write(&unit.root.join(path), &fs::read(&copy)?)?;
        }
    }
    unit.start_if_defined()?;
    forget(unit)
}

pub fn forget(unit: &Unit) -> io::Result<()> {
    files::if_present(fs::remove_dir_all(kept(unit))).map(drop)
}

pub fn settle(root: &Path, program: Program) -> io::Result<()> {
    let (kept, previous) = (kept(&Unit { root, program }), root.join(PREVIOUS_DIR));
    if !kept.try_exists()? {
        return Ok(());
    }
    files::make_dir(&previous)?;
    files::if_present(fs::remove_dir_all(previous.join(program.name())))?;
    fs::rename(kept, previous.join(program.name()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::drivers::pki::{Holder, Keys, LEAF_LIFE};
    use crate::hostconf::host_report::Report;

    #[test]
    fn the_script_reads_what_the_lab_does_and_prints_no_key() {
        let (root, keys) = (tempfile::tempdir().unwrap(), Keys::generate().unwrap());
        let holder = Holder { name: "a", address: [192, 0, 2, 1].into(), api_names: &[], life: LEAF_LIFE };
        for file in keys.host_files(&holder).unwrap() {
            files::write(&root.path().join(file.path), file.contents.as_bytes()).unwrap();
        }
        let edited = "etc/kubernetes/pki/etcd/peer.crt";
        let key_first =
            ["key", "crt"].map(|kind| fs::read(root.path().join(edited).with_extension(kind)).unwrap());
        fs::write(root.path().join(edited), key_first.concat()).unwrap();

        let (texts, credentials) = (text_paths().join(" "), Vec::from_iter(credential_paths()).join(" "));
        let script = format!(
            "set -eu\n{}\ntexts {texts}\ncredentials {credentials}",
            include_str!("../../../assets/host/installed.sh")
        );
        let said =
            std::process::Command::new("sh").args(["-c", &script]).current_dir(root.path()).output().unwrap();
        let said = String::from_utf8(said.stdout).unwrap();
        let read = Installed { root: root.path().into(), ..Report(&said).installed() };
        assert_eq!(read, installed(root.path(), &[]).unwrap());
        assert_eq!((read.certificates.len(), read.edited(Some(Program::Etcd))), (15, vec![edited]));
        let own_key = String::from_utf8_lossy(&key_first[0]).lines().nth(1).unwrap().to_owned();
        // The short last line of a key is its public half.
        let lines = keys.secret_lines().into_iter().chain([own_key]);
        assert!(lines.filter(|line| line.len() == 64).all(|line| !said.contains(&line)));
    }
}
