//! A stable sort, which goes through temporary files once it holds too much.

use std::sync::Arc;

use arrow_array::RecordBatch;
use rayon::ThreadPool;

use super::chunk::{Chunk, Key};
use super::merge::{FAN_IN, Merge};
use crate::Result;
use crate::batcher::{Batcher, Room};
use crate::scratch::Saved;
use crate::size::batch_bytes;
use crate::threads::on_pool;

/// Rows are sorted in batches that stay in the cache, and are given in such batches.
const BATCH: Room = Room { rows: 1 << 15, bytes: 2 << 20 };

type KeysOf<K> = Arc<dyn Fn(&RecordBatch) -> Result<Vec<K>> + Send + Sync>;
type Chunks<K> = Box<dyn Iterator<Item = Result<Chunk<K>>> + Send + Sync>;

/// Sorted rows in a temporary file.
struct SortedRun {
    file: Saved,
    /// How many merges it has been through.
    level: usize,
}

/// Takes rows in any order, and gives them in the order of their keys. All must have one schema.
pub struct Sorter<K> {
    keys_of: KeysOf<K>,
    most_bytes: usize,
    pool: Option<Arc<ThreadPool>>,
    /// The earliest rows are in `runs`, the next in `held`, and the latest in `newest`.
    runs: Vec<SortedRun>,
    held: Vec<RecordBatch>,
    held_bytes: usize,
    newest: Option<Batcher>,
}

impl<K: Key> Sorter<K> {
    /// `keys_of` gives the key of each row of a batch. It holds about `most_bytes`, and works on `pool` if there is
    /// one.
    pub fn new(
        keys_of: impl Fn(&RecordBatch) -> Result<Vec<K>> + Send + Sync + 'static,
        most_bytes: usize,
        pool: Option<Arc<ThreadPool>>,
    ) -> Self {
        Self { keys_of: Arc::new(keys_of), most_bytes, pool, runs: vec![], held: vec![], held_bytes: 0, newest: None }
    }

    /// Adds rows.
    pub fn push(&mut self, batch: &RecordBatch) -> Result<()> {
        let newest = self.newest.get_or_insert_with(|| Batcher::new(batch.schema(), BATCH));
        newest.push(batch)?;
        self.held.extend(newest.take());
        self.held_bytes += batch_bytes(batch) + batch.num_rows() * size_of::<K>();
        if self.held_bytes > self.most_bytes { self.save_held() } else { Ok(()) }
    }

    /// What it holds in memory.
    pub(crate) fn bytes(&self) -> usize {
        self.held_bytes
    }

    /// Adds a file whose rows are in order already. It must hold no rows in memory.
    pub(crate) fn push_run(&mut self, file: Saved) -> Result<()> {
        self.add_run(SortedRun { file, level: 0 })
    }

    /// Takes all rows so far, in order.
    pub fn take(&mut self) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send + Sync + use<K>> {
        if self.runs.is_empty() {
            return self.sort_held();
        }
        if self.held_bytes > 0 {
            self.save_held()?;
        }
        let runs = std::mem::take(&mut self.runs);
        Ok(self.merge(runs))
    }

    fn save_held(&mut self) -> Result<()> {
        let file = Saved::of(self.sort_held()?)?;
        self.push_run(file)
    }

    /// Merging runs of one size keeps few files open, and copies each row only a few times.
    fn add_run(&mut self, run: SortedRun) -> Result<()> {
        let peers = self.runs.iter().rev().take_while(|other| other.level == run.level).count();
        if peers == FAN_IN {
            let peers = self.runs.split_off(self.runs.len() - FAN_IN);
            let file = Saved::of(self.merge(peers))?;
            self.add_run(SortedRun { file, level: run.level + 1 })?;
        }
        self.runs.push(run);
        Ok(())
    }

    fn merge(&self, runs: Vec<SortedRun>) -> Merge<K, Chunks<K>> {
        let chunks = |run: SortedRun| -> Chunks<K> {
            let keys_of = self.keys_of.clone();
            Box::new(run.file.read().map(move |batch| {
                let batch = batch?;
                let keys = keys_of(&batch)?;
                Ok(Chunk::new(batch, keys))
            }))
        };
        Merge::new(runs.into_iter().map(chunks).collect(), BATCH, self.pool.clone())
    }

    fn sort_held(&mut self) -> Result<Merge<K, Chunks<K>>> {
        if let Some(mut newest) = self.newest.take() {
            newest.end_batch()?;
            self.held.extend(newest.take());
        }
        self.held_bytes = 0;
        let held = std::mem::take(&mut self.held);
        let sort = |batch: RecordBatch| {
            let keys = (self.keys_of)(&batch)?;
            Chunk::sorted(batch, keys)
        };
        let mut merge = self.merge(vec![]);
        merge.begin_with(on_pool(self.pool.as_deref(), |threads| threads.try_map(held, sort))?);
        Ok(merge)
    }
}
