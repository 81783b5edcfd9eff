//! `quorate bundle`.

use anyhow::Result;
use serde_json::json;

use super::exit::Exit;
use super::output::{self, note, progress};
use super::session::Session;
use crate::engine::bundle::Bundle;
pub use crate::engine::bundle::BundleRequest as BundleArgs;

pub async fn run(session: &Session, args: BundleArgs) -> Result<Exit> {
    let bundle = args.write(&session.sources(), &progress()).await?;
    let Bundle { versions, sums, images, warnings } = &bundle;
    if session.json() {
        let files: Vec<_> = sums
            .lines()
            .filter_map(|line| line.split_once("  "))
            .map(|(sum, name)| json!({"name": name, "sha256": sum}))
            .collect();
        output::json(
            &json!({"bundle": args.file, "versions": versions, "files": files, "images": images, "warnings": warnings}),
        );
    }
    session.tell(sums.trim_end());
    warnings.iter().for_each(|warning| note(format!("warning: {warning}")));
    args.advice(&bundle).into_iter().for_each(note);
    Ok(Exit::Done)
}
