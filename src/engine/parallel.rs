//! Runs futures a few at a time, and returns their results in order.
//!
//! The futures are collected first. A closure that lived across the await would keep the caller's future from being `Send`.

use std::vec::IntoIter;

use futures::stream::{self, Buffered, Collect, Iter, TryCollect};
use futures::{StreamExt, TryStreamExt};

type Running<F> = Buffered<Iter<IntoIter<F>>>;

pub fn all<F: Future>(limit: usize, each: impl Iterator<Item = F>) -> Collect<Running<F>, Vec<F::Output>> {
    stream::iter(Vec::from_iter(each)).buffered(limit).collect()
}

/// Stops at the first error.
pub fn try_all<T, E, F>(limit: usize, each: impl Iterator<Item = F>) -> TryCollect<Running<F>, Vec<T>>
where
    F: Future<Output = Result<T, E>>,
{
    stream::iter(Vec::from_iter(each)).buffered(limit).try_collect()
}
