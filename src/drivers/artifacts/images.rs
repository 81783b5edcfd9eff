//! Archives of container images, for hosts that cannot pull them.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use super::{Sources, checksum};
use crate::drivers::files;
use crate::model::ids::Digest;
use crate::model::program::Architecture;

impl Sources {
    /// The `.tar` files in the `images` folders beside this architecture's binaries, by checksum.
    pub async fn images(&self, architecture: Architecture) -> io::Result<BTreeMap<Digest, PathBuf>> {
        let folders = self.folders(architecture);
        files::blocking(move || {
            let mut found = BTreeMap::new();
            for folder in folders {
                for path in files::entries(&folder.join("images"))? {
                    if path.extension().is_some_and(|extension| extension == "tar") {
                        found.insert(checksum(&path)?, path);
                    }
                }
            }
            Ok(found)
        })
        .await
    }
}
