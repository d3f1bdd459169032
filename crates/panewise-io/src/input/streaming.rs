//! What the user says of an input that goes on, checked, and what a checkpoint remembers of one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use panewise::host::Message;
use panewise_core::internal::{DateOrder, message, parse_duration, parse_time};
use serde::{Deserialize, Serialize};

use super::options::switch;
use crate::error::refuse;
use crate::{Result, Source};

/// A run says that it waits for an input once it has done so for this long.
const LONG_WAIT: Duration = Duration::from_secs(60);

/// A wait for an input that holds back the rows of others.
#[derive(Default)]
pub(super) struct Wait {
    since: Option<Instant>,
    has_been_told: bool,
}

impl Wait {
    /// Notes that it goes on. It is true once, when the user should be told.
    pub fn has_become_long(&mut self) -> bool {
        let waited = self.since.get_or_insert_with(Instant::now).elapsed();
        waited >= LONG_WAIT && !std::mem::replace(&mut self.has_been_told, true)
    }

    /// Notes that it holds nothing back for now.
    #[cfg(feature = "kafka")]
    pub fn pause(&mut self) {
        self.since = None;
    }
}

/// Is told what the user should know at once, on any thread.
pub(crate) type Warn = Arc<dyn Fn(Message) + Send + Sync>;

/// The run that reads or writes a topic.
#[derive(Clone)]
#[cfg_attr(not(feature = "kafka"), expect(dead_code))]
pub(crate) struct Host {
    pub stop: Arc<AtomicBool>,
    pub warn: Warn,
}

/// How far one topic or pipe has been read.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Offsets {
    /// The id of a topic's cluster.
    pub cluster: Option<String>,
    /// For each partition, the least offset that has not been read.
    pub next: BTreeMap<String, i64>,
}

/// By a name that stays the same when brokers move.
pub(crate) type SavedOffsets = BTreeMap<String, Offsets>;

/// Where a topic is first read.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "kafka"), expect(dead_code))]
pub(crate) enum Start {
    Earliest,
    Latest,
    /// At the first message whose timestamp is at least so many milliseconds since 1970.
    Time(i64),
}

impl Start {
    fn parse(text: &str) -> Result<Self> {
        let moment = parse_time(text.trim().as_bytes(), DateOrder::Unknown).filter(|moment| moment.day.is_some());
        match (text.trim().to_lowercase().as_str(), moment.filter(|moment| moment.offset.is_some())) {
            ("earliest", _) => Ok(Self::Earliest),
            ("latest", _) => Ok(Self::Latest),
            (_, Some(moment)) if let Some(nanos) = moment.count(1) => Ok(Self::Time(nanos.div_euclid(1_000_000))),
            _ => refuse!(
                "`--start {text:?}` is not earliest, latest or an instant; write one with its offset, like \
                 2024-03-04T09:30:00Z"
            ),
        }
    }
}

/// The columns of `--position`.
#[derive(Clone)]
pub(crate) struct PositionColumns {
    pub partition: Option<String>,
    pub offset: String,
}

impl PositionColumns {
    fn parse(text: &str) -> Result<Self> {
        match text.split(',').map(str::trim).collect::<Vec<_>>()[..] {
            [offset] => Ok(Self { partition: None, offset: offset.into() }),
            [partition, offset] => Ok(Self { partition: Some(partition.into()), offset: offset.into() }),
            _ => refuse!(
                "`--position {text:?}` has too many columns; give that of the offset, after that of a partition"
            ),
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.partition.iter().chain([&self.offset])
    }
}

#[derive(Clone)]
#[cfg_attr(not(feature = "kafka"), expect(dead_code))]
pub(crate) struct Streaming {
    pub start: Start,
    pub stops_at_end: bool,
    pub idle: Option<Duration>,
    pub position: Option<PositionColumns>,
}

impl Streaming {
    pub fn of(source: &Source) -> Result<Self> {
        let idle = source.idle.as_deref().map(|text| parse_duration(&message!("--idle"), text)).transpose()?;
        if idle == Some(Duration::ZERO) {
            refuse!("--idle must be more than 0");
        }
        Ok(Self {
            start: source.start.as_deref().map_or(Ok(Start::Earliest), Start::parse)?,
            stops_at_end: switch(message!("--stop-at-end"), &source.stop_at_end)?,
            idle,
            position: source.position.as_deref().map(PositionColumns::parse).transpose()?,
        })
    }
}
