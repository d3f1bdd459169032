//! Asking the brokers, again and again, which partitions a topic has and where they end.
//!
//! Only an answer tells a partition that is silent from one that is out of reach.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};

use panewise_core::internal::Task;
use rdkafka::Offset;
use rdkafka::error::KafkaResult;

use crate::client::Connection;
use crate::topic::{bounds_at, count_partitions};

/// How long one question may take.
const WAIT: Duration = Duration::from_secs(5);
/// Partitions are seldom added, so they are not counted more often than this.
const COUNT_EVERY: Duration = Duration::from_secs(1);

pub(crate) struct Survey {
    /// No partition had more than its `ends` at this time.
    pub asked: Instant,
    pub ends: Vec<i64>,
}

/// A thread that ends soon after this is dropped.
pub(crate) struct Surveyor {
    surveys: Receiver<Survey>,
    _alive: Sender<()>,
}

struct Asker {
    connection: Arc<Connection>,
    topic: String,
    /// The partitions, and when they were counted.
    counted: Option<(usize, Instant)>,
}

impl Asker {
    fn ask(&mut self) -> KafkaResult<Survey> {
        let asked = Instant::now();
        let (partitions, _) = match self.counted.filter(|(_, when)| when.elapsed() < COUNT_EVERY) {
            Some(counted) => counted,
            None => *self.counted.insert((count_partitions(&self.connection, &self.topic, WAIT)?, asked)),
        };
        Ok(Survey { asked, ends: bounds_at(&self.connection, &self.topic, partitions, Offset::End, WAIT)? })
    }
}

impl Surveyor {
    /// It calls `ring` after each survey.
    pub fn start(
        connection: Arc<Connection>,
        topic: &str,
        period: Duration,
        ring: Arc<dyn Fn() + Send + Sync>,
    ) -> std::io::Result<Self> {
        let (sender, surveys) = channel();
        let (_alive, is_alive) = channel();
        let mut asker = Asker { connection, topic: topic.into(), counted: None };
        Task::spawn("panewise-survey", move || {
            loop {
                if let Ok(survey) = asker.ask() {
                    // The reader may have gone, which the wait below finds.
                    drop(sender.send(survey));
                    ring();
                }
                if is_alive.recv_timeout(period) != Err(RecvTimeoutError::Timeout) {
                    return;
                }
            }
        })?;
        Ok(Self { surveys, _alive })
    }

    /// The latest that has come since the last call.
    pub fn take(&self) -> Option<Survey> {
        self.surveys.try_iter().last()
    }
}
