//! Asks a binary whether it has flags of these names. Those that it has are remembered by its checksum.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::{Sources, output_of, verify};
use crate::drivers::files;
use crate::hostconf::flag_check::{self, Answer, UnknownFlag};
use crate::model::program::{Architecture, Pin, Program};

/// All the output of a binary on this machine, which is empty if it cannot be run.
pub async fn said_by(path: &Path, arguments: &[String]) -> String {
    let arguments = Vec::from_iter(arguments.iter().map(String::as_str));
    let printed = output_of(path, &arguments).await.map(|output| [output.stderr, output.stdout].concat());
    String::from_utf8_lossy(&printed.unwrap_or_default()).into_owned()
}

impl Sources {
    /// The pinned binary, if it is here and this machine can run it. Nothing is fetched.
    pub async fn runnable(&self, architecture: Architecture, program: Program, pin: Pin) -> Option<PathBuf> {
        if architecture != Architecture::NATIVE {
            return None;
        }
        let cached = self.cache_for(architecture).path(program.name(), pin);
        let in_folders = self.folders(architecture).into_iter().map(|folder| folder.join(program.name()));
        let paths =
            Vec::from_iter(in_folders.chain([cached]).chain(self.on_path(program.name(), architecture)));
        for path in paths {
            let may_run = path.metadata().is_ok_and(|about| about.permissions().mode() & 0o111 != 0);
            if may_run && verify(&path, Some(pin.sha256)).await.is_ok() {
                return path.canonicalize().ok();
            }
        }
        None
    }

    fn flag_record(&self, pin: Pin) -> PathBuf {
        self.cache.join("flags").join(pin.sha256.to_string())
    }

    fn known_flags(&self, pin: Pin) -> BTreeSet<String> {
        fs::read_to_string(self.flag_record(pin)).unwrap_or_default().lines().map(str::to_owned).collect()
    }

    /// Whether this binary has been seen to have all of these.
    pub fn has_flags(&self, pin: Pin, names: &BTreeSet<String>) -> bool {
        self.known_flags(pin).is_superset(names)
    }

    /// `run` gives what the binary prints for these arguments. `None` if that is not a flag parser's error.
    pub async fn unknown_flags<E, F: Future<Output = Result<String, E>>>(
        &self,
        pin: Pin,
        names: &BTreeSet<String>,
        run: impl Fn(Vec<String>) -> F,
    ) -> Result<Option<Vec<UnknownFlag>>, E> {
        let mut known = self.known_flags(pin);
        let new = names.iter().filter(|name| !known.contains(*name)).map(String::as_str);
        let (open, mut lacking): (Vec<&str>, Vec<&str>) = new.partition(|name| flag_check::is_askable(name));
        let mut rest = &open[..];
        while !rest.is_empty() {
            let last = match flag_check::answer(rest, &run(flag_check::question(rest)).await?) {
                None => return Ok(None),
                Some(Answer::KnowsAll) => break,
                Some(Answer::KnowsUpTo(index)) => index,
                Some(Answer::Lacks(index)) => {
                    lacking.push(rest[index]);
                    index
                }
            };
            rest = &rest[last + 1..];
        }
        known.extend(open.iter().filter(|name| !lacking.contains(name)).map(|name| (*name).to_owned()));
        // If the record cannot be written, the binary is asked again next time.
        let _ = files::write(&self.flag_record(pin), Vec::from_iter(known).join("\n").as_bytes());
        let help = if lacking.is_empty() { String::new() } else { run(vec!["--help".to_owned()]).await? };
        let flag = |name: &str| UnknownFlag { name: name.into(), nearest: flag_check::nearest(name, &help) };
        Ok(Some(lacking.into_iter().map(flag).collect()))
    }
}
