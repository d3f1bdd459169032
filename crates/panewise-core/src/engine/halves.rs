//! The two halves of a shard. One decides, and needs no answer from the other, which computes. So the two
//! can run on different threads.

use std::time::Instant;

use arrow::buffer::BooleanBuffer;
use arrow_array::ArrayRef;

use super::chunk::Chunk;
use super::late::Late;
use super::round::{Round, Stamped};
use super::sieve::Sieve;
use super::slice::Part;
use super::stats::LeftOut;
use crate::Result;
use crate::key::{KeyId, KeyTable, Keys};
use crate::threads::Threads;
use crate::window::Window;

/// From this many rows or windows, a calculator's states are worth handing to other threads.
pub(super) const PARALLEL_ROWS: usize = 8192;
pub(super) const PARALLEL_WINDOWS: usize = 2048;

/// What a round does, besides taking in its rows and following the stream's watermark.
pub(super) enum Command<'a> {
    None,
    Flush,
    /// Close and free the keys that this picks from their encoded values.
    Purge(&'a (dyn Fn(&ArrayRef) -> Result<BooleanBuffer> + Sync)),
    /// Free the keys that have nothing open.
    PurgeIdle,
    /// Report the keys that changed at or before this wall time.
    Report(i64),
}

/// What any router knows of its keys.
pub(super) trait Ledger {
    fn table(&self) -> &dyn KeyTable;

    /// Is given the first time to move a clock.
    fn place_grid(&mut self, _first_time: i64) {}

    /// The late rows, and the counts of the others that are in no window, since the last call.
    fn take_discarded(&mut self) -> (Vec<Late>, LeftOut);

    /// Those since the last call, in order.
    fn take_heartbeats(&mut self) -> Vec<Chunk>;

    /// The least start of an open session, in a stage that tells its frontier.
    fn first_session_start(&mut self) -> Option<i64> {
        None
    }

    fn sieve_mut(&mut self) -> Option<&mut dyn Sieve>;

    /// The first instant that a row of `key` can have without being late.
    fn earliest_row(&mut self, key: KeyId) -> i64;

    /// Has the sieve forget what it can, and all that it knows of the keys `purged`.
    fn sweep(&mut self, purged: &[KeyId]) {
        if self.sieve_mut().is_none() {
            return;
        }
        let mut earliest = vec![None; self.table().id_limit()];
        for key in self.table().used() {
            earliest[key as usize] = Some(self.earliest_row(key));
        }
        for &key in purged {
            earliest[key as usize] = None;
        }
        if let Some(sieve) = self.sieve_mut() {
            sieve.sweep(&earliest);
        }
    }

    fn sweep_if_due(&mut self) {
        let keys = self.table().id_limit();
        if self.sieve_mut().is_some_and(|sieve| sieve.is_due(keys)) {
            self.sweep(&[]);
        }
    }

    /// The ids of the first `count` of `keys`, which are about to be loaded.
    fn add_keys(&mut self, keys: &Keys, count: usize) -> Vec<KeyId>;

    /// Orders the keys of windows that close together by `ranks`, which is by id.
    fn rank(&mut self, ranks: Vec<u64>, threads: Threads) -> Result<()>;

    /// Visits each key's open windows. One that several keys have is visited for each.
    fn for_each_open_window(&mut self, visit: &mut dyn FnMut(Window));

    fn bytes(&self) -> usize;

    /// Those are not among its own.
    fn sieve_bytes(&self) -> usize;
}

/// The half that decides. It never sees a value.
pub(super) trait Route: Ledger {
    /// A decision. Each must be carried out in its turn.
    type Work;

    /// Takes in `part`, the shard's rows of `stamped`.
    fn take_in(
        &mut self,
        round: &Round,
        stamped: &Stamped,
        part: &Part,
        send: &mut dyn FnMut(Self::Work),
    ) -> Result<()>;

    /// Begins a round that has no rows.
    fn obey(&mut self, round: &Round, command: &Command<'_>, send: &mut dyn FnMut(Self::Work)) -> Result<()>;

    /// Sends the next chunk of the round's output, and gives its rows and whether there may be more.
    fn close(&mut self, round: &Round, send: &mut dyn FnMut(Self::Work)) -> Result<(usize, bool)>;
}

/// What a calculator is told with each piece of work.
#[derive(Clone, Copy)]
pub(super) struct Conditions {
    /// When the work's round began, if the job outputs how long it took.
    pub started: Option<Instant>,
    pub threads: Threads,
}

/// The half that keeps the aggregates' states, and does as its router says.
pub(super) trait Calculate: Send + 'static {
    type Work: Send;

    fn run(&mut self, work: Self::Work, conditions: Conditions) -> Result<Option<Chunk>>;
}
