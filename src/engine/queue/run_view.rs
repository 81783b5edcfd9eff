//! A started plan as any reader sees it, from its stored journal.

use std::collections::{BTreeMap, btree_map};
use std::sync::Arc;

use crate::drivers::kube::Api;
use crate::engine::Result;
use crate::model::ids::Digest;
use crate::model::plan::journal::{Entry, JournalChunk, Progress};
use crate::model::plan::record::PlanRecord;
use crate::model::plan::step::Step;

/// A plan that has started, with its journal folded.
#[derive(Clone, Debug, PartialEq)]
pub struct RunView {
    pub record: PlanRecord,
    pub steps: Arc<Vec<Step>>,
    pub progress: Progress,
}

/// Remembers what never changes about the plan being followed, so that an update costs no request.
#[derive(Default)]
pub struct RunReader {
    steps: Option<(Digest, Arc<Vec<Step>>)>,
    chunks: BTreeMap<Digest, JournalChunk>,
}

impl RunReader {
    pub async fn read(&mut self, api: &Api, record: PlanRecord) -> Result<RunView> {
        let steps = match self.steps.clone().filter(|(digest, _)| *digest == record.spec.digest) {
            Some((_, steps)) => steps,
            None => Arc::new(api.plan_content(&record).await?.steps),
        };
        self.steps = Some((record.spec.digest, steps.clone()));
        let progress = Progress::of(&self.journal(api, &record).await?);
        Ok(RunView { record, steps, progress })
    }

    pub async fn journal(&mut self, api: &Api, record: &PlanRecord) -> Result<Vec<Entry>> {
        // A chunk is named by its checksum, so the chain cannot loop.
        let (mut names, mut next) = (Vec::new(), record.status.journal_chunk);
        while let Some(digest) = next {
            if let btree_map::Entry::Vacant(unread) = self.chunks.entry(digest) {
                unread.insert(api.journal_chunk(record, digest).await?);
            }
            names.push(digest);
            next = self.chunks.get(&digest).and_then(|chunk| chunk.earlier);
        }
        if self.chunks.len() > names.len() {
            self.chunks.retain(|digest, _| names.contains(digest));
        }
        let older = names.iter().rev().filter_map(|digest| self.chunks.get(digest));
        Ok(older.flat_map(|chunk| &chunk.entries).chain(&record.status.journal).cloned().collect())
    }
}
