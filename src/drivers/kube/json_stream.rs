//! Reads JSON a value at a time as it arrives, so that a long list is never held whole.

use std::pin::Pin;
use std::time::Duration;

use futures::{AsyncBufRead, AsyncBufReadExt};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::pruned::Pruned;
use crate::model::text::root_cause;

/// Far more than an API server stores in one object.
const LARGEST_VALUE: usize = 32 << 20;

pub struct JsonStream {
    body: Pin<Box<dyn AsyncBufRead + Send>>,
    buffer: Vec<u8>,
    /// Where the unread part of the buffer starts.
    start: usize,
    /// How long the answer may stall.
    timeout: Duration,
}

impl JsonStream {
    pub fn new(body: impl AsyncBufRead + Send + 'static, timeout: Duration) -> Self {
        Self { body: Box::pin(body), buffer: Vec::new(), start: 0, timeout }
    }

    /// Says whether there was more.
    async fn fill(&mut self) -> Result<bool, String> {
        self.buffer.drain(..std::mem::take(&mut self.start));
        if self.buffer.len() > LARGEST_VALUE {
            return Err("an object in its answer is larger than 32 MiB".into());
        }
        let silent = |_| format!("its answer stalled for {}s", self.timeout.as_secs());
        let more = tokio::time::timeout(self.timeout, self.body.fill_buf()).await.map_err(silent)?;
        let more = more.map_err(|error| root_cause(&error))?;
        let length = more.len();
        self.buffer.extend_from_slice(more);
        self.body.consume_unpin(length);
        Ok(length > 0)
    }

    /// Skips white space and separators, and returns the next byte without consuming it.
    pub async fn peek(&mut self) -> Result<Option<u8>, String> {
        loop {
            let next = self.buffer.get(self.start).copied();
            match next {
                Some(byte) if byte.is_ascii_whitespace() || b",:".contains(&byte) => self.start += 1,
                Some(byte) => return Ok(Some(byte)),
                None if self.fill().await? => {}
                None => return Ok(None),
            }
        }
    }

    async fn take(&mut self, bracket: u8) -> Result<bool, String> {
        let found = self.peek().await?.ok_or("its answer was cut short")? == bracket;
        self.start += usize::from(found);
        Ok(found)
    }

    pub async fn value<T: DeserializeOwned>(&mut self) -> Result<T, String> {
        self.peek().await?;
        loop {
            let mut values = serde_json::Deserializer::from_slice(&self.buffer[self.start..]).into_iter();
            match values.next() {
                Some(Ok(value)) => {
                    self.start += values.byte_offset();
                    return Ok(value);
                }
                Some(Err(error)) if !error.is_eof() => {
                    return Err("its answer is not a Kubernetes object".into());
                }
                _ => {}
            }
            if !self.fill().await? {
                return Err("its answer was cut short".into());
            }
        }
    }

    /// Calls `each` with every item of a Kubernetes list, and returns the list's own metadata.
    pub async fn list<F: Future>(&mut self, mut each: impl FnMut(Value) -> F) -> Result<Value, String> {
        let (mut metadata, mut has_items) = (Value::Null, false);
        let is_object = self.take(b'{').await?;
        while is_object && !self.take(b'}').await? {
            let key: String = self.value().await?;
            if key == "items" && self.take(b'[').await? {
                has_items = true;
                while !self.take(b']').await? {
                    each(self.value::<Pruned>().await?.0).await;
                }
            } else if let (value, "metadata") = (self.value().await?, key.as_str()) {
                metadata = value;
            }
        }
        if has_items { Ok(metadata) } else { Err("its answer is not a list".into()) }
    }
}

#[cfg(test)]
mod tests {
    use futures::TryStreamExt;
    use serde_json::json;

    use super::*;

    async fn read(pieces: [&[u8]; 2]) -> Result<(Vec<Value>, Value), String> {
        let body = futures::stream::iter(pieces.map(|piece| Ok(piece.to_vec()))).into_async_read();
        let mut items = Vec::new();
        let each = |item| {
            items.push(item);
            std::future::ready(())
        };
        let metadata = JsonStream::new(body, Duration::from_secs(9)).list(each).await?;
        Ok((items, metadata))
    }

    #[tokio::test]
    async fn a_list_split_anywhere_is_whole_and_one_cut_anywhere_is_an_error() {
        let items = vec![json!({"a": "é\"]}", "items": [-1.5e3, true, null]}), json!({})];
        let metadata = json!({"resourceVersion": "7"});
        let text = format!("{:#}", json!({"apiVersion": "v1", "items": items, "metadata": metadata}));
        for at in 0..text.len() {
            let (head, tail) = text.as_bytes().split_at(at);
            assert_eq!(read([head, tail]).await, Ok((items.clone(), metadata.clone())), "{at}");
            assert!(read([head, &[]]).await.is_err(), "{at}");
        }
        assert!(read([b"{}", b""]).await.is_err() && read([b"<html>", b""]).await.is_err());
    }
}
