//! What stands for topics in a build without the feature `kafka`.

use std::sync::Arc;

use rayon::ThreadPool;

use super::find::{Entry, Search};
use super::opened::Input;
use super::stretch::{Selection, Stretches};
use super::{Dataset, ReadOptions, Source};
use crate::{Error, Result};

pub(crate) enum TopicTable {}

impl TopicTable {
    pub fn key(&self) -> &str {
        match *self {}
    }

    pub fn cluster(&self) -> Option<&str> {
        match *self {}
    }

    pub fn starts(&self) -> &[i64] {
        match *self {}
    }

    pub fn ends(&self) -> Vec<i64> {
        match *self {}
    }

    pub fn resumption(&self, _partition: usize, _next: i64) -> i64 {
        match *self {}
    }

    pub fn is_out_of_reach(&self) -> bool {
        match *self {}
    }
}

pub(super) fn open(_: &Entry, _: &Source, _: &Arc<ReadOptions>, _: &Search<'_>) -> Result<Input> {
    Err(Error::without_kafka())
}

pub(super) fn merged(_: &Arc<Dataset>, _: &Selection, _: &Arc<ThreadPool>) -> Result<Stretches> {
    Err(Error::without_kafka())
}
