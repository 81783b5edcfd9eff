//! A store in an S3 bucket. It always has keys, so its client never looks for a cloud's metadata service.

use std::io::{self, Read, Write};
use std::time::Duration;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::path::Path;
use object_store::{
    ClientOptions, Error, GetResult, MultipartUpload, ObjectStore, ObjectStoreExt, PutMode, RetryConfig,
};
use prost::bytes::Bytes;
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::store::{Claim, Location, SMALL, Store, Upload};
use crate::drivers::files::if_present;
use crate::model::backup::{S3Spec, is_metadata_host};
use crate::model::text::root_cause;

/// For a small request. A repair may be waiting to fall back on the home folder.
const QUICK: Duration = Duration::from_secs(10);
const SLOW: Duration = Duration::from_secs(90);
/// With S3's 10,000 parts, this allows 78 GiB.
const PART: usize = 8 << 20;
const PARTS_IN_FLIGHT: usize = 3;

pub struct Bucket {
    client: AmazonS3,
    bucket: String,
    prefix: String,
    runtime: Handle,
}

impl Bucket {
    /// `login` looks up `AWS_ACCESS_KEY_ID` and its like, in what `source` names.
    pub fn new(spec: &S3Spec, source: &str, login: impl Fn(&str) -> Option<String>) -> Result<Self, String> {
        let entry = |name| login(name).map(|text| text.trim().to_owned()).filter(|text| !text.is_empty());
        let (Some(id), Some(secret)) = (entry("AWS_ACCESS_KEY_ID"), entry("AWS_SECRET_ACCESS_KEY")) else {
            return Err(format!(
                "it has no login. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY in {source}"
            ));
        };
        let token = entry("AWS_SESSION_TOKEN");
        // The client panics on what cannot stand in a header.
        let in_headers = [Some(&id), token.as_ref(), spec.region.as_ref()].into_iter().flatten();
        if !in_headers.flat_map(|text| text.chars()).all(|c| c.is_ascii_graphic()) {
            return Err(format!(
                "its credentials or region contain a space or an invalid character. Check {source}"
            ));
        }
        let options = ClientOptions::new()
            .with_allow_http(true)
            .with_timeout_disabled()
            .with_connect_timeout(Duration::from_secs(3))
            .with_read_timeout(Duration::from_secs(60));
        let region = spec.region.as_deref().unwrap_or("us-east-1");
        let endpoint = spec.endpoint.clone().unwrap_or_else(|| format!("https://s3.{region}.amazonaws.com"));
        let mut builder = AmazonS3Builder::new()
            .with_bucket_name(&spec.bucket)
            .with_region(region)
            .with_endpoint(checked(&endpoint)?)
            .with_access_key_id(id)
            .with_secret_access_key(secret)
            .with_disable_bulk_delete(true)
            .with_client_options(options)
            .with_retry(RetryConfig { max_retries: 3, retry_timeout: SLOW, ..RetryConfig::default() });
        if let Some(token) = token {
            builder = builder.with_token(token);
        }
        Ok(Self {
            client: builder.build().map_err(|error| explain(error).to_string())?,
            bucket: spec.bucket.clone(),
            prefix: spec.prefix.trim_matches('/').to_owned(),
            runtime: Handle::current(),
        })
    }

    fn path(&self, key: &str) -> Path {
        Path::from(format!("{}/{key}", self.prefix))
    }

    fn wait<T>(&self, limit: Duration, request: impl Future<Output = Result<T, Error>>) -> io::Result<T> {
        self.runtime.block_on(within(limit, request))
    }

    async fn small(&self, key: &str) -> Result<Vec<u8>, Error> {
        let (mut pieces, mut bytes) = (self.client.get(&self.path(key)).await?.into_stream(), Vec::new());
        while (bytes.len() as u64) < SMALL
            && let Some(piece) = pieces.try_next().await?
        {
            bytes.extend_from_slice(&piece);
        }
        Ok(bytes)
    }
}

/// The endpoint as the client will read it, so that no other spelling of an address gets past.
fn checked(endpoint: &str) -> Result<String, String> {
    let url = reqwest::Url::parse(endpoint).ok().filter(|url| {
        ["http", "https"].contains(&url.scheme())
            && (url.username(), url.password(), url.query(), url.fragment()) == ("", None, None, None)
            && url.as_str().parse::<http::Uri>().is_ok()
    });
    let url =
        url.ok_or("its endpoint is not a URL, or contains credentials. Use one such as https://s3.example")?;
    if url.host_str().is_none_or(is_metadata_host) {
        return Err("its endpoint is a cloud's metadata address. Use the address of the S3 service".into());
    }
    Ok(url.into())
}

async fn within<T>(limit: Duration, request: impl Future<Output = Result<T, Error>>) -> io::Result<T> {
    let silent =
        |_| io::Error::new(io::ErrorKind::TimedOut, format!("no answer within {}s", limit.as_secs()));
    timeout(limit, request).await.map_err(silent)?.map_err(explain)
}

/// Only the code of an error response is kept: its body may repeat the request, token and all.
fn explain(error: Error) -> io::Error {
    let cause = root_cause(&error);
    let code = cause.split_once("<Code>").and_then(|(_, rest)| Some(rest.split_once('<')?.0));
    let kind = match error {
        Error::NotFound { .. } if code != Some("NoSuchBucket") => io::ErrorKind::NotFound,
        Error::AlreadyExists { .. } => io::ErrorKind::AlreadyExists,
        _ if code == Some("NotImplemented") => io::ErrorKind::Unsupported,
        _ => io::ErrorKind::Other,
    };
    let text = match code {
        Some(code) => format!("the server answered {code}"),
        None => cause.split(['<', '\n']).next().unwrap_or_default().trim_end_matches([':', ' ']).to_owned(),
    };
    io::Error::new(kind, text.chars().take(200).collect::<String>())
}

impl Store for Bucket {
    fn location(&self) -> Location {
        Location::S3 { bucket: self.bucket.clone(), prefix: self.prefix.clone() }
    }

    fn folders(&self, under: &str) -> io::Result<Vec<String>> {
        let listed = self.wait(QUICK * 3, self.client.list_with_delimiter(Some(&self.path(under))))?;
        Ok(listed.common_prefixes.iter().filter_map(Path::filename).map(str::to_owned).collect())
    }

    fn read(&self, keys: &[String]) -> Vec<io::Result<Option<Vec<u8>>>> {
        let reads = stream::iter(keys).map(|key| within(QUICK, self.small(key)));
        self.runtime.block_on(reads.buffered(16).map(if_present).collect())
    }

    fn size(&self, key: &str) -> io::Result<Option<u64>> {
        Ok(if_present(self.wait(QUICK, self.client.head(&self.path(key))))?.map(|found| found.size))
    }

    fn reader(&self, key: &str) -> io::Result<Box<dyn Read + '_>> {
        let pieces = self.wait(QUICK, self.client.get(&self.path(key))).map(GetResult::into_stream)?;
        Ok(Box::new(Download { bucket: self, pieces, piece: Bytes::new() }))
    }

    fn claim(&self, folder: &str, file: &str) -> io::Result<Option<Claim>> {
        let listed = self.wait(QUICK, self.client.list_with_delimiter(Some(&self.path(folder))))?;
        if !listed.objects.is_empty() {
            return Ok(None);
        }
        let key = format!("{folder}/{file}");
        match self.wait(QUICK, self.client.put_opts(&self.path(&key), "\n".into(), PutMode::Create.into())) {
            Ok(_) => Ok(Some(Claim(None))),
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(None),
            // With a server that has no conditional writes, the listing is the only check.
            Err(error) if error.kind() == io::ErrorKind::Unsupported => {
                self.put(&key, b"\n").map(|()| Some(Claim(None)))
            }
            Err(error) => Err(error),
        }
    }

    fn put(&self, key: &str, bytes: &[u8]) -> io::Result<()> {
        self.wait(QUICK, self.client.put(&self.path(key), bytes.to_vec().into())).map(drop)
    }

    fn upload(&self, key: &str) -> io::Result<Box<dyn Upload + '_>> {
        let upload = self.wait(QUICK, self.client.put_multipart(&self.path(key)))?;
        let sending = JoinSet::new();
        Ok(Box::new(Parts { bucket: self, upload, part: Vec::new(), sending, is_done: false }))
    }

    fn remove(&self, folder: &str, files: &[&str]) -> io::Result<()> {
        for file in files {
            if_present(self.wait(QUICK, self.client.delete(&self.path(&format!("{folder}/{file}")))))?;
        }
        Ok(())
    }
}

struct Download<'a> {
    bucket: &'a Bucket,
    pieces: BoxStream<'static, Result<Bytes, Error>>,
    piece: Bytes,
}

impl Read for Download<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        while self.piece.is_empty() {
            let Some(piece) = self.bucket.wait(SLOW, self.pieces.try_next())? else { return Ok(0) };
            self.piece = piece;
        }
        let taken = self.piece.split_to(into.len().min(self.piece.len()));
        into[..taken.len()].copy_from_slice(&taken);
        Ok(taken.len())
    }
}

struct Parts<'a> {
    bucket: &'a Bucket,
    upload: Box<dyn MultipartUpload>,
    part: Vec<u8>,
    sending: JoinSet<io::Result<()>>,
    is_done: bool,
}

impl Parts<'_> {
    /// Sends the part, and waits until fewer than `most` are on their way.
    fn send(&mut self, most: usize) -> io::Result<()> {
        let runtime = &self.bucket.runtime;
        let request = self.upload.put_part(std::mem::take(&mut self.part).into());
        self.sending.spawn_on(within(SLOW, request), runtime);
        while self.sending.len() >= most {
            runtime.block_on(self.sending.join_next()).transpose()?.transpose()?;
        }
        Ok(())
    }
}

impl Write for Parts<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.part.len() == PART {
            self.send(PARTS_IN_FLIGHT)?;
        }
        let room = PART - self.part.len();
        self.part.reserve_exact(room);
        self.part.write(&bytes[..bytes.len().min(room)])
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Upload for Parts<'_> {
    fn finish(mut self: Box<Self>) -> io::Result<()> {
        self.send(1)?;
        self.bucket.wait(SLOW, self.upload.complete())?;
        self.is_done = true;
        Ok(())
    }
}

impl Drop for Parts<'_> {
    fn drop(&mut self) {
        if !self.is_done && !std::thread::panicking() {
            self.sending.abort_all();
            // What made the upload fail is the error to report.
            let _ = self.bucket.wait(QUICK, self.upload.abort());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endpoint_is_a_plain_url_and_never_a_metadata_address() {
        for host in ["169.254.169.254", "2852039166", "[::ffff:169.254.170.2]", "Metadata.Google.Internal"] {
            assert!(checked(&format!("http://{host}/")).unwrap_err().contains("metadata"), "{host}");
        }
        for bad in ["s3.example", "file:///etc", "https://me:key@s3.example"] {
            assert!(checked(bad).unwrap_err().contains("not a URL"), "{bad}");
        }
        assert_eq!(checked("http://127.0.0.1:8333").unwrap(), "http://127.0.0.1:8333/");
    }

    #[test]
    fn a_refusal_does_not_repeat_the_request() {
        let body = "403: <Error><Code>SignatureDoesNotMatch</Code><CanonicalRequest>token</CanonicalRequest>";
        let error = explain(Error::Generic { store: "S3", source: body.into() });
        assert_eq!(error.to_string(), "the server answered SignatureDoesNotMatch");
    }
}
