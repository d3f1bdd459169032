//! The source's side of a run: batches gather into a *step*, which the engine takes at once.

use std::collections::VecDeque;

use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use panewise::{Prepared, Preparer};
use panewise_core::internal::message;

use super::checkpoint::{Ending, Save, Times};
use super::intake::{Batch, Fault, Taken};
use super::late::Pushed;
use super::position::{Lines, Position, RowPlace};
use super::repeats::Repeats;
use super::rewritten::Rewritten;
use super::summary::PartitionPosition;
use crate::input::{BadLines, Origin};
use crate::{Error, Result};

/// What is still needed of a batch once the engine has taken it.
pub(super) struct Arrival {
    pub lines: Lines,
    pub bad: Option<BadLines>,
    pub pushed: Pushed,
}

#[derive(Default)]
pub(super) struct Step {
    pub batches: Vec<Prepared>,
    /// One for each batch.
    pub arrivals: Vec<Arrival>,
    /// The rows that were taken out of them as rewritten.
    pub skipped: u64,
    /// The same for those that had been sent before.
    pub repeated: u64,
    lines: u64,
    bytes: usize,
}

pub(super) struct Feed<'a> {
    preparer: Preparer,
    /// Before the step.
    position: Position<'a>,
    rewritten: Rewritten<'a>,
    repeats: Option<Repeats>,
    step: Step,
    /// Where the steps begin that the engine may still be working on, oldest first.
    unfinished: VecDeque<RowPlace<'a>>,
}

impl<'a> Feed<'a> {
    pub fn new(preparer: Preparer, position: Position<'a>, rewritten: Rewritten<'a>, repeats: Option<Repeats>) -> Self {
        Self { preparer, position, rewritten, repeats, step: Step::default(), unfinished: VecDeque::new() }
    }

    pub fn position(&mut self) -> &mut Position<'a> {
        &mut self.position
    }

    /// The lines read so far, with those of the step.
    pub fn lines(&self) -> u64 {
        self.position.rows() + self.step.lines
    }

    pub fn step_bytes(&self) -> usize {
        self.step.bytes
    }

    pub fn take_step(&mut self) -> Step {
        let first = self.step.arrivals.iter().find(|arrival| arrival.lines.count > 0);
        self.unfinished.extend(first.map(|first| self.position.place(&first.lines.origin, 0)));
        std::mem::take(&mut self.step)
    }

    /// Notes that the engine has finished all steps but the last `lag`.
    pub fn note_finished(&mut self, lag: usize) {
        self.unfinished.drain(..self.unfinished.len().saturating_sub(lag));
    }

    /// Says where a failure of the engine was, if the rows of a step that it had not finished caused it.
    pub fn located_in_steps(&self, error: panewise::Error) -> Error {
        match self.unfinished.front() {
            Some(&place) => at_or_after(|| place, error),
            None => error.into(),
        }
    }

    /// Adds a batch to the step. If a fault ended it early, it gives that, with the origin of the rows that are left.
    ///
    /// `latest_in` is asked for the `latest` of [`Pushed`].
    pub fn add(
        &mut self,
        Taken { rows, bad, fault }: Taken,
        bytes: usize,
        origin: &Origin,
        latest_in: impl Fn(&Prepared) -> Option<(i64, usize)>,
    ) -> Result<Option<(Fault, Origin)>> {
        let takes_none = |fault: Option<Fault>| Ok(fault.map(|fault| (fault, origin.clone())));
        let mut rows = match rows {
            None => return takes_none(fault),
            Some(Batch::Prepared(rows)) => rows,
            Some(Batch::Raw(batch)) => match self.preparer.prepare(&batch) {
                Ok(rows) => rows,
                Err(error) => return takes_none(Some(Fault::Engine(error))),
            },
        };
        let are_rows = bad.as_ref().map(|bad| bad.is_good.clone());
        let count = are_rows.as_ref().map_or(rows.batch().num_rows(), BooleanBuffer::len);
        let times = rows.times().map(|(least, greatest)| Times { least, greatest });
        let mut lines = Lines { origin: origin.slice(0, count), count: count as u64, are_rows, times };
        if let Some(repeats) = &mut self.repeats {
            if let Some(fault) = repeats.check(rows.batch(), |row| lines.of_row(row))? {
                return takes_none(Some(fault));
            }
            if let Some(are_new) = repeats.sift(rows.batch())? {
                self.step.repeated += self.keep(&are_new, &mut rows, &mut lines)?;
            }
        }
        if let Some(are_kept) = self.rewritten.sift(&rows, &lines, &self.preparer)? {
            self.step.skipped += self.keep(&are_kept, &mut rows, &mut lines)?;
        }
        let pushed = Pushed { batch: rows.batch().clone(), latest: latest_in(&rows) };
        self.step.lines += lines.count;
        self.step.bytes += bytes;
        self.step.arrivals.push(Arrival { lines, bad, pushed });
        self.step.batches.push(rows);
        Ok(fault.map(|fault| (fault, origin.slice(count, usize::MAX))))
    }

    /// Takes out the rows that are not kept, and gives how many those are.
    fn keep(&self, are_kept: &BooleanBuffer, rows: &mut Prepared, lines: &mut Lines) -> Result<u64> {
        *rows = self.preparer.prepare(&filter_record_batch(rows.batch(), &are_kept.clone().into())?)?;
        lines.keep(are_kept);
        Ok((are_kept.len() - are_kept.count_set_bits()) as u64)
    }

    /// How far each partition of a topic, or of `--position`, has been read. `pipe` is the name of the latter's input.
    pub fn positions(&self, pipe: &str) -> Vec<PartitionPosition> {
        let mut positions = self.position.of_partitions();
        for (partition, &next_offset) in self.repeats.iter().flat_map(Repeats::next) {
            positions.push(PartitionPosition {
                input: pipe.into(),
                partition: partition.clone(),
                next_offset,
                lag: None,
            });
        }
        positions
    }

    /// Says where a fault was, if the rows caused it. `origin` is that of the engine's next rows.
    pub fn located(&self, fault: Fault, origin: &Origin) -> Error {
        match fault {
            Fault::Engine(error) => at_or_after(|| self.position.place(origin, 0), error),
            Fault::Unplaced { position } => Error::advising(
                self.position.place(origin, position),
                message!("it has no whole number for the offset of --position; have the producer give each row one"),
            ),
            Fault::Bad { position, reason } => {
                let detail = message!("{reason}. To pass over such rows, give `--on-error skip`");
                Error::advising(self.position.place(origin, position), detail)
            }
        }
    }

    /// What a checkpoint holds: how far the source has been read, and the engine's `snapshot` at that point.
    pub fn save(&self, snapshot: Vec<u8>, ending: Option<Ending>) -> Save {
        let read = self.position.read().to_vec();
        let times = self.position.times().to_vec();
        let mut offsets = self.position.saved_offsets();
        if let Some(repeats) = &self.repeats {
            repeats.save(&mut offsets);
        }
        Save { read, times, offsets, accepted: self.rewritten.accepted(), snapshot, ending }
    }
}

/// `error` with the `place` of the first row that can have caused it, if rows cause such errors.
fn at_or_after<'a>(place: impl FnOnce() -> RowPlace<'a>, error: panewise::Error) -> Error {
    match error {
        panewise::Error::Evaluation { .. } | panewise::Error::Overflow { .. } => {
            let RowPlace { name, within } = place();
            Error::advising(format_args!("{name}, at or after {within}"), message!("{error}"))
        }
        _ => error.into(),
    }
}
