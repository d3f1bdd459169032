//! Reading a frame on the caller's thread for a run that is on another.
//!
//! A generator may use an object that belongs to its thread, and must not be in the middle of a step when the
//! interpreter exits. So the run gets a reader that only asks for batches, and the caller answers while it waits.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use arrow::array::{RecordBatch, RecordBatchReader};
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use pyo3::PyResult;

use crate::frame::{Frame, interruption};

/// Empty at the end.
type Answer = Vec<Result<RecordBatch, ArrowError>>;

/// Reading ahead stops at this many rows, or after this long.
const MOST_ROWS: u64 = 1 << 19;
const LONGEST: Duration = Duration::from_millis(20);

/// The caller's end.
pub struct Feed {
    /// `None` once it has ended or failed.
    frame: Option<Frame>,
    answers: Sender<Answer>,
    rows: u64,
}

impl Feed {
    /// `ask` tells the caller that an answer is wanted, and fails if the caller has gone.
    pub fn new(frame: Frame, ask: impl FnMut() -> bool + Send + 'static) -> (Self, impl RecordBatchReader + Send) {
        let (answers, receiver) = channel();
        let reader = Asking { schema: frame.schema(), ask, answers: receiver, at_hand: vec![].into_iter() };
        (Self { frame: Some(frame), answers, rows: 0 }, reader)
    }

    /// The rows that it has handed over.
    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// Hands over one batch, or under `reads_ahead` several. It fails only on Ctrl-C.
    pub fn answer(&mut self, reads_ahead: bool) -> PyResult<()> {
        let started = Instant::now();
        let first_row = self.rows;
        let mut answer = vec![];
        while let Some(frame) = &mut self.frame {
            match frame.next() {
                None => self.frame = None,
                Some(Ok(batch)) => {
                    self.rows += batch.num_rows() as u64;
                    answer.push(Ok(batch));
                }
                Some(Err(error)) => {
                    self.frame = None;
                    interruption(&error).map_or(Ok(()), Err)?;
                    answer.push(Err(error));
                }
            }
            if !reads_ahead || self.rows - first_row >= MOST_ROWS || started.elapsed() >= LONGEST {
                break;
            }
        }
        // If the run has failed meanwhile, it says so itself.
        drop(self.answers.send(answer));
        Ok(())
    }
}

struct Asking<F> {
    schema: SchemaRef,
    ask: F,
    answers: Receiver<Answer>,
    at_hand: std::vec::IntoIter<Result<RecordBatch, ArrowError>>,
}

impl<F: FnMut() -> bool> Iterator for Asking<F> {
    type Item = Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.at_hand.len() == 0 {
            let closed = || vec![Err(std::io::Error::other("the run was closed").into())];
            let answer = (self.ask)().then(|| self.answers.recv().ok()).flatten();
            self.at_hand = answer.unwrap_or_else(closed).into_iter();
        }
        self.at_hand.next()
    }
}

impl<F: FnMut() -> bool> RecordBatchReader for Asking<F> {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }
}
