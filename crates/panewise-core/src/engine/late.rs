//! Late rows: what is known of each, and handing them back.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::compute::take_arrays;
use arrow_array::{RecordBatch, UInt64Array};

use super::prepare::own_input;
use crate::batcher::batch_of;
use crate::plan::{Plan, Windows};
use crate::sides::Side;
use crate::watermark::NEVER;
use crate::{Error, Message, Result, format_duration, message};

#[derive(Clone, Copy)]
pub(super) struct Late {
    /// Its number in the whole input.
    pub row: u64,
    /// `None` for a null time.
    pub behind: Option<Behind>,
}

/// A late row's instant, and the clocks that it was judged by.
#[derive(Clone, Copy, Debug)]
pub(super) struct Behind {
    pub instant: i64,
    pub key_clock: i64,
    /// The stream's watermark.
    pub mark: i64,
    /// The end of its first window.
    pub first_end: i64,
}

/// The late rows of one batch, in input order.
pub struct LateRows {
    batch: RecordBatch,
    side: Side,
    batch_index: usize,
    positions: Vec<usize>,
    verdicts: Vec<Verdict>,
}

/// Why a row is late, and in which stage.
#[derive(Clone)]
pub(super) struct Verdict {
    pub plan: Arc<Plan>,
    pub late: Late,
}

impl Verdict {
    /// Whether the job has not agreed to drop the row.
    pub fn is_refusal(&self) -> bool {
        let clocks = &self.plan.job.clocks;
        !clocks.is_lateness_stated || (self.late.behind.is_none() && clocks.lateness.is_none())
    }
}

/// Among some late rows, the one that is furthest behind its clock.
#[derive(Clone, Copy)]
pub struct Furthest {
    /// Its place among them.
    pub index: usize,
    /// Its time, in ticks.
    pub time: i64,
    /// The clock that it was judged by, in ticks.
    pub clock: i64,
    /// Whether that is its key's own, and not the stream's.
    pub is_own_clock: bool,
}

/// Whose clock made a row late.
#[derive(Clone, Copy, PartialEq)]
enum Judge {
    Key,
    Stream,
    /// A watermark that the host set.
    Host,
}

impl LateRows {
    /// Divides `verdicts`, which are in order, among `batches`. Their rows are numbered from the first of those.
    pub(super) fn of(batches: &[(RecordBatch, Side)], mut verdicts: &[Verdict]) -> Result<VecDeque<Self>> {
        let mut found = VecDeque::new();
        let mut first_row = 0;
        for (batch_index, (batch, side)) in batches.iter().enumerate() {
            let next_row = first_row + batch.num_rows() as u64;
            let own;
            (own, verdicts) = verdicts.split_at(verdicts.partition_point(|verdict| verdict.late.row < next_row));
            if !own.is_empty() {
                let rows = UInt64Array::from_iter_values(own.iter().map(|verdict| verdict.late.row - first_row));
                found.push_back(Self {
                    batch: batch_of(batch.schema(), take_arrays(batch.columns(), &rows, None)?, own.len())?,
                    side: *side,
                    batch_index,
                    positions: rows.values().iter().map(|&row| row as usize).collect(),
                    verdicts: own.to_vec(),
                });
            }
            first_row = next_row;
        }
        Ok(found)
    }

    /// The rows, with all the columns that they came with.
    pub fn batch(&self) -> &RecordBatch {
        &self.batch
    }

    /// Which of the batches given to [`Engine::push_all`](crate::Engine::push_all) they are of; otherwise 0.
    pub fn batch_index(&self) -> usize {
        self.batch_index
    }

    /// Where each was in the pushed batch.
    pub fn positions(&self) -> &[usize] {
        &self.positions
    }

    /// The first of them that the job has not agreed to drop: where it was in the pushed batch, and why it is late.
    /// Without a stated lateness that is any, and under an unbounded one a row that has no time.
    pub fn refusal(&self) -> Option<(usize, Error)> {
        let index = self.verdicts.iter().position(Verdict::is_refusal)?;
        Some((self.positions[index], self.verdicts[index].plan.spelled(Error::Data(self.explain(index)))))
    }

    /// Why the first of them is late, with its key, both times and the ways out.
    pub fn explain_first(&self) -> String {
        self.explain(0).spelled(self.verdicts[0].plan.job.spelling()).into()
    }

    fn explain(&self, index: usize) -> Message {
        let Verdict { plan, late } = &self.verdicts[index];
        let (input, own) = own_input(plan, self.side, &self.batch.slice(index, 1));
        let keys = input.show_keys(&own);
        let row = if keys.is_empty() { "the row".into() } else { format!("the row with {keys}") };
        let Some(behind) = late.behind else {
            let known: Vec<_> = input.time_texts.iter().map(|part| format!("{} is not null", part.trim())).collect();
            return message!(
                "{row} has a null time. Skip such rows with `--where {:?}`, or give --lateness a duration to drop and count them",
                known.join(" and ")
            );
        };
        let (clock, judge) = behind.judged_by(plan);
        let whose = match judge {
            Judge::Key if keys.is_empty() => "the input",
            Judge::Key => "its key",
            Judge::Stream => "the stream",
            Judge::Host => "the watermark",
        };
        let [time, clock] = [behind.instant, clock].map(|instant| plan.axis.show(instant.saturating_add(plan.shift())));
        if matches!(plan.windows, Windows::Bars { .. }) {
            return message!(
                "{row} is out of order: its time is {time}, and {whose} had already reached {clock}. Use `--lateness unbounded` \
                 for bars by event time, or `--lateness 0` for bars in order of arrival"
            );
        }
        let wait = behind
            .lateness_needed(plan)
            .map_or("D".into(), |ticks| format_duration(i128::from(ticks) * i128::from(plan.axis.tick)));
        message!(
            "{row} is late: its time is {time}, and {whose} had already reached {clock}. Use `--lateness unbounded` for input in any \
             order, or `--lateness {wait}` to wait that long; with any lateness stated, later rows are dropped and counted"
        )
    }
}

impl Behind {
    fn judged_by(self, plan: &Plan) -> (i64, Judge) {
        match plan.rule.stream_lag.filter(|_| self.mark > plan.rule.key_mark(self.key_clock)) {
            Some(lag) => (self.mark.saturating_add(lag - plan.rule.early), Judge::Stream),
            None if self.key_clock == NEVER || self.mark > plan.rule.key_mark(self.key_clock) => {
                (self.mark, Judge::Host)
            }
            None => (self.key_clock, Judge::Key),
        }
    }

    /// A lateness in ticks that would have kept the row. There is none if it was forced out.
    pub(super) fn lateness_needed(self, plan: &Plan) -> Option<i64> {
        let rule = plan.rule;
        let stream_clock = plan.job.clocks.stream_clock;
        let stream = rule.stream_lag.map(|lag| self.mark.saturating_add(lag - rule.early));
        let forced =
            plan.force_trigger.zip(stream).map_or(NEVER, |(lag, clock)| clock.saturating_add(rule.early - lag));
        let clock = if stream_clock { stream? } else { self.key_clock };
        (!rule.is_late(self.instant, self.first_end, forced) && clock >= self.instant)
            .then(|| clock.saturating_sub(self.instant).saturating_add(rule.early))
    }
}

/// The row that is furthest behind. `None` if none of them has a time.
pub fn furthest_late_row(rows: &LateRows) -> Option<Furthest> {
    let judged = |(index, Verdict { plan, late }): (usize, &Verdict)| {
        let behind = late.behind?;
        let (clock, judge) = behind.judged_by(plan);
        let [time, clock] = [behind.instant, clock].map(|instant| instant.saturating_add(plan.shift()));
        Some(Furthest { index, time, clock, is_own_clock: judge == Judge::Key })
    };
    rows.verdicts.iter().enumerate().filter_map(judged).max_by_key(|late| late.clock.saturating_sub(late.time))
}
