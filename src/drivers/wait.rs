//! Waiting for a condition, with a timeout that says what was awaited and what was last seen.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};

const POLL: Duration = Duration::from_millis(150);
const SLOW_POLL: Duration = Duration::from_secs(2);

/// Why a condition does not hold.
pub enum NotYet {
    Because(String),
    /// Waiting longer cannot help.
    Never(String),
}

#[derive(Debug, thiserror::Error)]
pub enum WaitError {
    #[error("timed out after {}s waiting for {what}; last error: {last}", .limit.as_secs())]
    TimedOut { what: String, limit: Duration, last: String },
    #[error("gave up waiting for {what}: {why}")]
    Hopeless { what: String, why: String },
}

/// Polls `check` until it succeeds. `on_change` is called with each new reason why it has not.
pub async fn until<T, F: Future<Output = Result<T, NotYet>>>(
    what: &str,
    limit: Duration,
    on_change: impl Fn(&str),
    check: impl FnMut() -> F,
) -> Result<T, WaitError> {
    polling(POLL, what, limit, on_change, check).await
}

/// Like [`until`], but polls less often, for checks that take minutes or are expensive.
pub async fn slowly<T, F: Future<Output = Result<T, NotYet>>>(
    what: &str,
    limit: Duration,
    on_change: impl Fn(&str),
    check: impl FnMut() -> F,
) -> Result<T, WaitError> {
    polling(SLOW_POLL, what, limit, on_change, check).await
}

async fn polling<T, F: Future<Output = Result<T, NotYet>>>(
    every: Duration,
    what: &str,
    limit: Duration,
    on_change: impl Fn(&str),
    mut check: impl FnMut() -> F,
) -> Result<T, WaitError> {
    let deadline = Instant::now() + limit;
    let mut last = "no answer".to_owned();
    while Instant::now() < deadline {
        match timeout_at(deadline, check()).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(NotYet::Never(why))) => return Err(WaitError::Hopeless { what: what.to_owned(), why }),
            Ok(Err(NotYet::Because(why))) if why != last => {
                on_change(&why);
                last = why;
            }
            Ok(Err(NotYet::Because(_))) | Err(_) => {}
        }
        sleep(every).await;
    }
    Err(WaitError::TimedOut { what: what.to_owned(), limit, last })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_timeout_keeps_the_last_error_even_when_the_final_try_hangs() {
        let mut tries = 0;
        let check = || {
            tries += 1;
            let hangs = tries > 1;
            async move {
                if hangs {
                    std::future::pending::<()>().await;
                }
                Err::<(), _>(NotYet::Because("connection refused".into()))
            }
        };
        let error = until("/readyz", Duration::from_secs(1), |_| {}, check).await.unwrap_err();
        let expected = "timed out after 1s waiting for /readyz; last error: connection refused";
        assert_eq!(error.to_string(), expected);
    }
}
