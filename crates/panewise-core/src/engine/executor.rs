//! The shards of an engine, working through one round after another.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use arrow_array::RecordBatch;
use arrow_schema::SortOptions;
use rayon::ThreadPool;

use super::backlog::Backlog;
use super::chunk::Chunk;
use super::closed::CHUNK;
use super::halves::Command;
use super::heartbeat::{has_windows, marked, marked_schema};
use super::late::Late;
use super::memory::{Memory, Watch};
use super::round::Round;
use super::shard::{Pace, Shard};
use super::slice::Slice;
use super::stats::{LeftOut, Stats};
use crate::message::{Message, NamesOptions};
use crate::order::{KeyRange, RowKey, RowKeys, sorted_by_number, take_ready};
use crate::plan::Plan;
use crate::threads::{Threads, on_pool};
use crate::{Error, Result, message};

/// Below this many rows or keys, waking other threads costs more than it saves.
const PARALLEL_SIZE: usize = 2048;
/// The shards together close about this many windows ahead of whoever takes them, or one for each
/// row of the round. Closing that falls behind the rows leaves more state to miss the cache.
const MOST_WAITING: usize = 1 << 16;

/// Freeing this many shards' parts of slices is worth handing to another thread.
const MANY_PARTS: usize = 64;

pub(super) type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send + Sync>;

enum Status {
    Running,
    Flushed,
    Failed(Message),
}

pub(super) struct Executor {
    plan: Arc<Plan>,
    shards: Vec<Shard>,
    /// If there is one, rows go there instead of to the shards.
    backlog: Option<Backlog>,
    pool: Option<Arc<ThreadPool>>,
    /// The round whose windows are being handed out.
    round: Option<Round>,
    /// Windows that are in order, and have not been taken.
    ready: VecDeque<RecordBatch>,
    /// Windows that were computed elsewhere.
    rest: Option<Batches>,
    status: Status,
    stats: Stats,
    watch: Option<Watch>,
    may_lag: bool,
}

impl Executor {
    pub fn new(
        plan: Arc<Plan>,
        shards: Vec<Shard>,
        pool: Option<Arc<ThreadPool>>,
        watch: Option<Watch>,
        backlog: Option<Backlog>,
    ) -> Self {
        Self {
            plan,
            shards,
            backlog,
            pool,
            round: None,
            ready: VecDeque::new(),
            rest: None,
            status: Status::Running,
            stats: Stats::default(),
            watch,
            may_lag: false,
        }
    }

    /// Lets a round with rows end before its windows are computed, and says whether it can. Several shards merge their
    /// windows round by round, and memory can be measured only between two.
    pub fn allow_lag(&mut self) -> bool {
        self.may_lag = self.shards.len() == 1 && self.watch.is_none();
        self.may_lag
    }

    /// Whether it has closed windows that only a later round will give.
    pub fn is_behind(&self) -> bool {
        self.shards.iter().any(Shard::is_behind)
    }

    /// How long it has worked, if its calls have taken `in_calls`. One that lags also works between them.
    pub fn busy_time(&self, in_calls: Duration) -> Duration {
        match &self.shards[..] {
            [only] if self.may_lag => only.busy_time(in_calls),
            _ => in_calls,
        }
    }

    pub fn backlog_mut(&mut self) -> Option<&mut Backlog> {
        self.backlog.as_mut()
    }

    /// Has rows go to the shards from now on. Those of the backlog are counted again as they do.
    pub fn take_backlog(&mut self) -> Option<Backlog> {
        let backlog = self.backlog.take()?;
        self.stats.uncount_rows(backlog.rows() as u64);
        Some(backlog)
    }

    pub fn plan(&self) -> &Arc<Plan> {
        &self.plan
    }

    pub fn pool(&self) -> Option<&Arc<ThreadPool>> {
        self.pool.as_ref()
    }

    pub fn shards_mut(&mut self) -> &mut [Shard] {
        &mut self.shards
    }

    /// Gives every shard the first time to move a clock. Later calls change nothing.
    pub fn place_grid(&mut self, first_time: i64) {
        for shard in &mut self.shards {
            shard.ledger_mut().place_grid(first_time);
        }
    }

    pub fn is_flushed(&self) -> bool {
        matches!(self.status, Status::Flushed)
    }

    pub fn check_running(&self) -> Result<()> {
        match &self.status {
            Status::Running => Ok(()),
            Status::Flushed => {
                Err(Error::Unusable("the engine was flushed, which ends its input; build a new one".into()))
            }
            Status::Failed(cause) => Err(Error::Unusable(message!(
                "the engine stopped after an earlier failure ({cause}); restore a snapshot or build a new one"
            ))),
        }
    }

    /// Changes the state, once the last round's windows are out of it. A failure is for good.
    pub fn step<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.check_running()?;
        self.failing(|executor| {
            while executor.round.is_some() {
                executor.advance_round()?;
            }
            work(executor)
        })
    }

    fn failing<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        work(self).map_err(|error| self.plan.spelled(error)).inspect_err(|error| self.fail(error))
    }

    /// Refuses all further work, because of `error`.
    pub fn fail(&mut self, error: &Error) {
        self.status = Status::Failed(error.message());
        self.round = None;
        self.rest = None;
    }

    /// Starts a round, within a [`step`](Self::step), and gives its late rows in order.
    pub fn start(&mut self, round: Round, command: &Command<'_>) -> Result<Vec<Late>> {
        if matches!(command, Command::Flush) {
            self.status = Status::Flushed;
        }
        let rows: usize = round.slices.iter().map(|stamped| stamped.slice.timeline.instants.len()).sum();
        let size = if round.slices.is_empty() { self.keys() } else { rows };
        let pool = self.pool.as_deref().filter(|_| size >= PARALLEL_SIZE);
        let pace = self.pace(pool, rows);
        on_shards(&mut self.shards, pool, |_, shard| shard.start(&round, command, pace))?;

        let mut late = vec![];
        for stamped in &round.slices {
            self.count(&stamped.slice, &mut late);
        }
        for shard in &mut self.shards {
            let (own, left_out) = shard.ledger_mut().take_discarded();
            late.extend(own);
            self.stats.count_left_out(left_out);
        }
        self.round = Some(round);
        self.settle(late)
    }

    /// Counts rows that wait elsewhere, within a [`step`](Self::step), and gives their late rows in order.
    pub fn set_aside<'a>(&mut self, slices: impl IntoIterator<Item = &'a Slice>) -> Result<Vec<Late>> {
        let mut late = vec![];
        for slice in slices {
            self.count(slice, &mut late);
        }
        self.settle(late)
    }

    /// Ends the input with the `windows` of the rows that were set aside, of which `left_out` are in none.
    pub fn end_with(&mut self, windows: Batches, left_out: LeftOut) {
        self.status = Status::Flushed;
        self.stats.count_left_out(left_out);
        self.rest = Some(windows);
    }

    /// Counts the next rows, and adds those that have no time to `late`.
    fn count(&mut self, slice: &Slice, late: &mut Vec<Late>) {
        let first_row = self.stats.rows;
        late.extend(slice.null_times.iter().map(|&row| Late { row: first_row + u64::from(row), behind: None }));
        self.stats.count_rows(slice.rows as u64);
        self.stats.unmatched_rows += slice.unmatched as u64;
        self.stats.count_skipped((slice.rows - slice.timeline.instants.len() - slice.null_times.len()) as u64);
        if let Some(watch) = &mut self.watch {
            watch.note_rows(slice.rows, slice.bytes());
        }
    }

    /// Counts the late rows and puts them in order, once their batches have been taken in.
    fn settle(&mut self, mut late: Vec<Late>) -> Result<Vec<Late>> {
        // A run over all times would drop these too, but this one was not asked for them.
        if let Some(from) = self.plan.range.0.filter(|_| self.plan.job.clocks.is_lateness_stated) {
            let is_history =
                |late: &mut Late| late.behind.is_some_and(|behind| behind.instant + self.plan.shift() < from);
            self.stats.count_skipped(late.extract_if(.., is_history).count() as u64);
        }
        late.sort_by_key(|late| late.row);
        for late in &late {
            self.stats.count_late(late, &self.plan);
        }
        self.watch_memory()?;
        Ok(late)
    }

    /// `rows` is how many the shards are about to take in.
    fn pace(&self, pool: Option<&ThreadPool>, rows: usize) -> Pace {
        // Closing can take memory too, so under a limit it is measured after each chunk.
        let is_limited = self.watch.as_ref().is_some_and(Watch::has_limit);
        let most_waiting =
            if is_limited { CHUNK } else { (MOST_WAITING.max(rows) / self.shards.len().max(1)).max(2 * CHUNK) };
        Pace {
            threads: if pool.is_some_and(|pool| pool.current_num_threads() > 1) { Threads::Pool } else { Threads::One },
            most_waiting,
            may_lag: self.may_lag,
        }
    }

    /// More of the round's windows, shard by shard. `None` once the round has ended.
    pub fn next_chunks(&mut self) -> Result<Option<Vec<Chunk>>> {
        let Some(round) = &self.round else { return Ok(None) };
        let pool = self.pool.as_deref();
        // All that a shard closes in one turn may fail `--having`.
        while self.shards.iter_mut().flat_map(Shard::lanes_mut).any(|lane| lane.is_starved()) {
            let pace = self.pace(pool, 0);
            on_shards(&mut self.shards, pool, |_, shard| shard.refill(round, pace))?;
        }
        let chunks = take_ready(self.shards.iter_mut().flat_map(Shard::lanes_mut).collect());
        let is_done = self.shards.iter_mut().flat_map(Shard::lanes_mut).all(|lane| lane.is_done());
        if let Some(done) = self.round.take_if(|_| is_done)
            && let Some(pool) = pool.filter(|_| done.slices.len() * self.shards.len() >= MANY_PARTS)
        {
            pool.spawn(|| drop(done));
        }
        let windows = chunks.iter().filter(|chunk| has_windows(chunk, &self.plan)).map(Chunk::len).sum();
        self.stats.count_windows(windows);
        if let Some(watch) = &mut self.watch {
            watch.note_windows(windows);
        }
        self.watch_memory()?;
        Ok(Some(chunks))
    }

    /// Makes more of the round's windows ready, or ends it.
    fn advance_round(&mut self) -> Result<()> {
        let Some(mut chunks) = self.next_chunks()? else { return Ok(()) };
        if self.plan.role.gives_heartbeats {
            let schema = marked_schema(&self.plan);
            for chunk in chunks.iter_mut().filter(|chunk| has_windows(chunk, &self.plan)) {
                *chunk = marked(chunk, &schema)?;
            }
        } else if self.shards.len() == 1 {
            self.ready.extend(chunks.iter().map(Chunk::batch));
            return Ok(());
        }
        let ranges = KeyRange::cut(chunks, CHUNK);
        let pool = self.pool.as_deref().filter(|_| ranges.len() > 1);
        let merged = on_pool(pool, |threads| threads.try_map(ranges, |range| range.batches(2 * CHUNK)))?;
        self.ready.extend(merged.into_iter().flatten());
        Ok(())
    }

    pub fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        self.failing(|executor| {
            if let Some(batch) = executor.rest.as_mut().and_then(Iterator::next).transpose()? {
                executor.stats.count_windows(batch.num_rows());
                return Ok(Some(batch));
            }
            if executor.ready.is_empty() {
                executor.advance_round()?;
            }
            Ok(executor.ready.pop_front())
        })
    }

    fn keys(&self) -> usize {
        self.shards.iter().map(|shard| shard.ledger().table().len()).sum()
    }

    pub fn rows(&self) -> u64 {
        self.stats.rows
    }

    pub fn stats(&self) -> Stats {
        Stats { keys_held: if self.is_flushed() { 0 } else { self.keys() as u64 }, ..self.stats.clone() }
    }

    pub fn resume_stats(&mut self, stats: Stats) {
        self.stats = stats;
    }

    /// Counts rows that never came to it.
    pub fn count_unseen(&mut self, rows: LeftOut) {
        self.stats.count_rows(rows.skipped + rows.duplicates);
        self.stats.count_left_out(rows);
    }

    pub fn memory(&self) -> Memory {
        let mut memory = Memory::of(&self.shards, &self.plan);
        memory
            .metrics
            .extend(self.backlog.iter().map(|backlog| ("the list of rows that wait".into(), backlog.bytes())));
        memory
    }

    pub fn tracked_memory(&self) -> usize {
        self.watch.as_ref().map_or(0, Watch::bytes)
    }

    /// Is told how much of the limit the other stages take.
    pub fn set_memory_elsewhere(&mut self, bytes: usize) {
        if let Some(watch) = &mut self.watch {
            watch.set_elsewhere(bytes);
        }
    }

    pub fn most_memory(&self) -> usize {
        self.watch.as_ref().map_or(0, Watch::most_bytes)
    }

    fn watch_memory(&mut self) -> Result<()> {
        if !self.watch.as_ref().is_some_and(Watch::is_due) {
            return Ok(());
        }
        let memory = self.memory();
        let keys = self.keys() as u64;
        self.watch.as_mut().map_or(Ok(()), |watch| watch.record(&memory, keys, &self.plan))
    }

    /// Has windows that close together come out in the order of these keys, each given by its index.
    pub fn rank_keys(&mut self, by: &[(usize, SortOptions)]) -> Result<()> {
        let codec = &self.plan.keys;
        if by.is_empty() {
            return Ok(());
        }
        let row_keys = RowKeys::new(by.iter().map(|&(key, options)| (codec.fields[key].data_type(), options)))?;
        let mut rows = vec![];
        let mut owners = vec![];
        let mut ranks = vec![];
        for (index, table) in self.shards.iter().map(|shard| shard.ledger().table()).enumerate() {
            let ids = table.used();
            for ids in ids.chunks(1 << 14) {
                let keys = codec.decode(&table.values(ids))?;
                rows.extend(row_keys.of(&by.iter().map(|(key, _)| keys[*key].clone()).collect::<Vec<_>>())?);
            }
            owners.extend(ids.into_iter().map(|id| (index, id as usize)));
            ranks.push(vec![0; table.id_limit()]);
        }
        let heads: Vec<_> = rows.iter().map(RowKey::head).zip(0_u32..).collect();
        let by_row = |&(_, a): &(u128, u32), &(_, b): &(u128, u32)| (&rows[a as usize], a).cmp(&(&rows[b as usize], b));
        let sorted = on_pool(self.pool.as_deref(), |threads| sorted_by_number(&heads, |head| head.0, by_row, threads));
        for (rank, (_, row)) in (0..).zip(sorted) {
            let (shard, id) = owners[row as usize];
            ranks[shard][id] = rank;
        }
        on_pool(self.pool.as_deref(), |threads| {
            threads.try_map(self.shards.iter_mut().zip(ranks), |(shard, ranks)| shard.ledger_mut().rank(ranks, threads))
        })?;
        Ok(())
    }

    /// Runs `work` on every shard and its index, on the pool if there is one.
    pub fn on_shards(&mut self, work: impl Fn(usize, &mut Shard) -> Result<()> + Sync) -> Result<()> {
        on_shards(&mut self.shards, self.pool.as_deref(), work)
    }
}

fn on_shards(
    shards: &mut [Shard],
    pool: Option<&ThreadPool>,
    work: impl Fn(usize, &mut Shard) -> Result<()> + Sync,
) -> Result<()> {
    on_pool(pool, |threads| threads.try_map(shards.iter_mut().enumerate(), |(index, shard)| work(index, shard)))
        .map(drop)
}
