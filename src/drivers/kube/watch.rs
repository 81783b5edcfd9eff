//! One small page for the first screen, the whole list from the server's cache, and then a watch.

use std::convert::Infallible;
use std::time::Duration;

use kube::api::{ListParams, WatchParams};
use kube::core::Request;
use serde_json::Value;
use tokio::time::{Instant, sleep_until};

use super::api::bad_request;
use super::json_stream::JsonStream;
use super::{Api, Kind, Result, Scope};
use crate::parse::object::{resource_version, text};

const FIRST_PAGE: u32 = 60;
const LIST_TIMEOUT: Duration = Duration::from_secs(60);
/// The server is asked to end each watch this soon, so that a quiet one can be told from a stalled one.
const WATCH_SECONDS: u32 = 10;
const WATCH_TIMEOUT: Duration = Duration::from_secs(15);

pub enum Watched {
    /// One object of the list.
    Listed(Value),
    /// The list is complete: whatever was not in it is gone.
    Synced,
    Changed(Value),
    Deleted(Value),
}

impl Api {
    /// Runs until it may have missed a change. The caller then starts again with a new list.
    pub async fn watch<F: Future>(
        &self,
        kind: Kind,
        scope: &Scope,
        labels: &str,
        tell: impl Fn(Watched) -> F,
    ) -> Result<Infallible> {
        self.watch_path(Some(kind), &kind.path(scope.namespace()), labels, "", tell).await
    }

    pub(super) async fn watch_path<F: Future>(
        &self,
        kind: Option<Kind>,
        collection: &str,
        labels: &str,
        fields: &str,
        tell: impl Fn(Watched) -> F,
    ) -> Result<Infallible> {
        let (requests, broken) = (Request::new(collection), |why: String| self.unreachable(why));
        let params = ListParams::default().labels(labels).fields(fields);

        let mut first = Vec::new();
        let request = requests.list(&params.clone().limit(FIRST_PAGE));
        let mut page = self.open(kind, request, WATCH_TIMEOUT).await?;
        let mut metadata = page
            .list(|object| {
                first.push(object);
                std::future::ready(())
            })
            .await
            .map_err(broken)?;
        let is_whole = text(&metadata["continue"]).is_empty();
        for object in first {
            tell(if is_whole { Watched::Listed(object) } else { Watched::Changed(object) }).await;
        }
        if !is_whole {
            let mut all = self.open(kind, requests.list(&params.match_any()), LIST_TIMEOUT).await?;
            metadata = all.list(|object| tell(Watched::Listed(object))).await.map_err(broken)?;
        }
        tell(Watched::Synced).await;

        let params = WatchParams::default().labels(labels).fields(fields).timeout(WATCH_SECONDS);
        let mut version = text(&metadata["resourceVersion"]);
        loop {
            let not_before = Instant::now() + Duration::from_secs(1);
            let mut events = self.open(kind, requests.watch(&params, &version), WATCH_TIMEOUT).await?;
            while events.peek().await.map_err(broken)?.is_some() {
                let mut event: serde_json::Map<String, Value> = events.value().await.map_err(broken)?;
                let object = event.remove("object").unwrap_or_default();
                version = resource_version(&object);
                match event.get("type").and_then(Value::as_str) {
                    Some("ADDED" | "MODIFIED") => drop(tell(Watched::Changed(object)).await),
                    Some("DELETED") => drop(tell(Watched::Deleted(object)).await),
                    Some("BOOKMARK") => {}
                    _ => {
                        let status = serde_json::from_value(object).unwrap_or_default();
                        return Err(self.explain(kind, kube::Error::Api(status)));
                    }
                }
            }
            // A proxy that ends every watch at once must not make this spin.
            sleep_until(not_before).await;
        }
    }

    async fn open(
        &self,
        kind: Option<Kind>,
        request: Result<http::Request<Vec<u8>>, kube::core::request::Error>,
        timeout: Duration,
    ) -> Result<JsonStream> {
        let client = |request| self.client.request_stream(request);
        Ok(JsonStream::new(self.send(kind, request.map_err(bad_request)?, timeout, client).await?, timeout))
    }
}
