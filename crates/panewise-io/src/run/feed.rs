//! The source's side of a run: batches gather into a *step*, which the engine takes at once.

use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use panewise::{Prepared, Preparer};
use panewise_core::internal::message;

use super::checkpoint::{Ending, Save, Times};
use super::intake::{Batch, Fault, Taken};
use super::late::Pushed;
use super::position::{Lines, Position};
use super::rewritten::Rewritten;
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
    lines: u64,
    bytes: usize,
}

pub(super) struct Feed<'a> {
    preparer: Preparer,
    /// Before the step.
    position: Position<'a>,
    rewritten: Rewritten<'a>,
    step: Step,
}

impl<'a> Feed<'a> {
    pub fn new(preparer: Preparer, position: Position<'a>, rewritten: Rewritten<'a>) -> Self {
        Self { preparer, position, rewritten, step: Step::default() }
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
        std::mem::take(&mut self.step)
    }

    /// Adds a batch to the step, and gives the fault that ended it early, if one did.
    ///
    /// `latest_in` is asked for the `latest` of [`Pushed`].
    pub fn add(
        &mut self,
        Taken { rows, bad, fault }: Taken,
        bytes: usize,
        origin: &Origin,
        latest_in: impl Fn(&Prepared) -> Option<(i64, usize)>,
    ) -> Result<Option<Fault>> {
        let mut rows = match rows {
            None => return Ok(fault),
            Some(Batch::Prepared(rows)) => rows,
            Some(Batch::Raw(batch)) => match self.preparer.prepare(&batch) {
                Ok(rows) => rows,
                Err(error) => return Ok(Some(Fault::Engine(error))),
            },
        };
        let are_rows = bad.as_ref().map(|bad| bad.is_good.clone());
        let count = are_rows.as_ref().map_or(rows.batch().num_rows(), BooleanBuffer::len) as u64;
        let times = rows.times().map(|(least, greatest)| Times { least, greatest });
        let mut lines = Lines { origin: origin.clone(), count, are_rows, times };
        if let Some(are_kept) = self.rewritten.sift(&rows, &lines, &self.preparer)? {
            rows = self.preparer.prepare(&filter_record_batch(rows.batch(), &are_kept.clone().into())?)?;
            lines.keep(&are_kept);
            self.step.skipped += (are_kept.len() - are_kept.count_set_bits()) as u64;
        }
        let pushed = Pushed { batch: rows.batch().clone(), latest: latest_in(&rows) };
        self.step.lines += count;
        self.step.bytes += bytes;
        self.step.arrivals.push(Arrival { lines, bad, pushed });
        self.step.batches.push(rows);
        Ok(fault)
    }

    /// Says where a fault was, if the rows caused it. `origin` is that of the engine's next rows.
    pub fn located(&self, fault: Fault, origin: &Origin) -> Error {
        match fault {
            Fault::Engine(error @ (panewise::Error::Evaluation { .. } | panewise::Error::Overflow { .. })) => {
                let place = self.position.place(origin, 0);
                Error::advising(format_args!("{}, at or after row {}", place.name, place.row), message!("{error}"))
            }
            Fault::Engine(error) => error.into(),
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
        Save { read, times, accepted: self.rewritten.accepted(), snapshot, ending }
    }
}
