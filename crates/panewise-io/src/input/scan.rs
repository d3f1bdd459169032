//! Decoding ahead on the pool, and handing the batches over in order.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use panewise_core::internal::{Task, helping};
use rayon::ThreadPool;

use super::ahead::Ahead;
use super::dataset::Dataset;
use super::merge::in_order;
use super::origin::Origin;
use super::stretch::{Selection, Stretch, Stretches};
use crate::priority::Priority;
use crate::{Error, Result};

/// So many bytes are decoded ahead for each thread. A few threads are kept busy by one row group's columns. Many need
/// whole groups decoded ahead, and share `MOST_AHEAD`.
const FEW_AHEAD: usize = 8 << 20;
const MOST_AHEAD: usize = 384 << 20;
/// Every batch counts as at least this much, so that tiny ones cannot pile up.
const LEAST_BYTES: usize = 32 << 10;

/// What a scan makes of a batch, and the bytes that it holds besides the batch's own.
pub(crate) struct Weighed<T> {
    pub value: T,
    pub bytes: usize,
}

fn bytes_of(batch: &RecordBatch) -> usize {
    // The batches of a row group share their dictionary.
    let own = |column: &ArrayRef| column.as_any_dictionary_opt().map_or(&**column, |each| each.keys()).to_data();
    batch.columns().iter().map(|column| own(column).get_slice_memory_size().unwrap_or_default()).sum()
}

pub(crate) enum Scanned<T> {
    /// Its bytes include the batch's.
    Rows(Weighed<T>, Origin),
    Pruned(usize, u64),
    /// See [`Stretch::Lull`].
    Lull(Option<Duration>),
}

pub(crate) enum Polled<T> {
    Ready(Scanned<T>),
    /// All that has been found so far has been taken. It comes once, before any wait for more.
    Drained,
    Waiting,
    Done,
}

/// What the decoders of one scan have in common.
struct Shared<T> {
    then: Box<dyn Fn(RecordBatch) -> Weighed<T> + Send + Sync>,
    /// How many bytes are decoded ahead for each thread.
    ahead: usize,
    priority: Priority,
    /// The bytes of the last stretch that ended; 0 until one has.
    stretch_bytes: AtomicUsize,
    /// Nanoseconds spent decoding, and spent on `then`.
    busy: [AtomicU64; 2],
    /// Takes the decoders that have room for another batch; see [`start_dispatcher`].
    ready: Sender<Decoder<T>>,
}

/// Decodes one stretch, a batch to a task, so that it never blocks a thread of the pool.
struct Decoder<T> {
    batches: Box<dyn Iterator<Item = Result<(RecordBatch, Origin)>> + Send>,
    /// `None` marks the end, which tells it from a task that died.
    sender: Sender<Option<Result<Scanned<T>>>>,
    /// The number of its stretch in `queues`.
    stretch: usize,
    queues: Weak<Queues<T>>,
    shared: Arc<Shared<T>>,
    /// The bytes of its batches so far.
    bytes: usize,
}

/// What waits to be taken. The decoders that it holds go when the scan does.
type Queues<T> = Mutex<Ahead<Decoder<T>>>;

fn lock<T>(queues: &Queues<T>) -> MutexGuard<'_, Ahead<Decoder<T>>> {
    queues.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<T> Shared<T> {
    /// How many stretches may be open at once.
    fn most_open(&self, threads: usize) -> usize {
        let stretches_in = |bytes: usize| bytes.checked_div(self.stretch_bytes.load(Ordering::Relaxed)).unwrap_or(0);
        let decoding = stretches_in(threads * self.ahead / 2).clamp(threads, 4 * threads);
        match self.priority.open_bytes(threads) {
            Some(bytes) => stretches_in(bytes).clamp(1, decoding),
            // Besides, one is being taken and the next is ready.
            None => decoding + 2,
        }
    }

    fn finish(&self, batch: RecordBatch) -> Weighed<T> {
        let own = bytes_of(&batch);
        let Weighed { value, bytes } = (self.then)(batch);
        Weighed { value, bytes: (own + bytes).max(LEAST_BYTES) }
    }
}

fn weight<T>(scanned: &Result<Scanned<T>>) -> usize {
    if let Ok(Scanned::Rows(rows, _)) = scanned { rows.bytes } else { 0 }
}

/// Starts the thread that hands decoders to `pool`. It ends with the last of them.
///
/// A task that one of the pool's own threads spawns comes before the engine's, whose other half then waits. One from
/// outside is taken last, so decoding fills the time that the engine leaves. That takes a tenth off jobs with much
/// state.
fn start_dispatcher<T: Send + 'static>(pool: Arc<ThreadPool>) -> Result<Sender<Decoder<T>>> {
    let (ready, decoders) = channel::<Decoder<T>>();
    let dispatch = move || {
        for decoder in decoders {
            pool.spawn(|| decoder.step());
        }
    };
    Task::spawn("panewise-decode", dispatch).map_err(panewise::Error::from)?;
    Ok(ready)
}

impl<T: Send + 'static> Decoder<T> {
    fn go_on(self) {
        // The dispatcher lives for as long as any decoder does.
        drop(self.shared.ready.clone().send(self));
    }

    fn step(mut self) {
        let started = Instant::now();
        let batch = self.batches.next();
        let decoded = Instant::now();
        let scanned = batch.map(|batch| batch.map(|(batch, origin)| Scanned::Rows(self.shared.finish(batch), origin)));
        for (busy, time) in self.shared.busy.iter().zip([decoded - started, decoded.elapsed()]) {
            busy.fetch_add(time.as_nanos() as u64, Ordering::Relaxed);
        }
        let bytes = scanned.as_ref().map_or(0, weight);
        self.bytes += bytes;
        if scanned.is_none() && self.bytes > 0 {
            self.shared.stretch_bytes.store(self.bytes, Ordering::Relaxed);
        }
        let Some(queues) = self.queues.upgrade() else { return };
        // The batch must be counted before it can be taken.
        let mut ahead = lock(&queues);
        let has_more = matches!(scanned, Some(Ok(_)));
        if self.sender.send(scanned).is_err() {
            return;
        }
        ahead.add(self.stretch, bytes);
        if has_more {
            ahead.park(self.stretch, self);
        }
        resume(&mut ahead);
    }
}

fn resume<T: Send + 'static>(ahead: &mut Ahead<Decoder<T>>) {
    for decoder in ahead.release() {
        decoder.go_on();
    }
}

/// The batches of one stretch. `None` marks their end.
type Receiving<T> = Receiver<Option<Result<Scanned<T>>>>;

/// Begins to decode `stretch`, as soon as there is room.
fn open<T: Send + 'static>(
    stretch: Result<Stretch>,
    queues: &Arc<Queues<T>>,
    shared: &Arc<Shared<T>>,
    pool: &ThreadPool,
) -> Receiving<T> {
    let (sender, receiving) = channel();
    let mut ahead = lock(queues);
    let number = ahead.open();
    let only = |message| [Some(message), None].into_iter().for_each(|message| drop(sender.send(message)));
    match stretch {
        Err(error) => only(Err(error)),
        Ok(Stretch::Pruned(input, rows)) => only(Ok(Scanned::Pruned(input, rows))),
        Ok(Stretch::Lull(silence)) => only(Ok(Scanned::Lull(silence))),
        Ok(Stretch::Rows(batches)) => {
            let queues = Arc::downgrade(queues);
            let decoder = Decoder { batches, sender, stretch: number, queues, shared: shared.clone(), bytes: 0 };
            ahead.park(number, decoder);
        }
    }
    for decoder in ahead.release() {
        pool.spawn(|| decoder.step());
    }
    receiving
}

pub(crate) struct Scan<T> {
    /// `None` comes after the last.
    lanes: Receiver<Option<Receiving<T>>>,
    /// Tells the thread that finds stretches that one has ended.
    ended: Sender<()>,
    current: Option<Receiving<T>>,
    queues: Arc<Queues<T>>,
    /// Whether the last stretch has ended since it last said [`Polled::Drained`].
    was_busy: bool,
    shared: Arc<Shared<T>>,
}

/// `None` if nothing came in time.
fn receive<T>(receiver: &Receiver<T>, wait: Duration) -> Result<Option<T>> {
    let attempt = |nap| Some(receiver.recv_timeout(nap)).filter(|got| !matches!(got, Err(RecvTimeoutError::Timeout)));
    let died = |_| Error::input("the input", "a reader stopped unexpectedly; the file may be damaged");
    helping(wait, attempt).transpose().map_err(died)
}

impl<T: Send + 'static> Scan<T> {
    /// Reads `selection`, passing each batch through `then` on the thread that decoded it.
    pub fn start(
        dataset: &Arc<Dataset>,
        selection: &Selection,
        pool: &Arc<ThreadPool>,
        then: impl Fn(RecordBatch) -> T + Send + Sync + 'static,
    ) -> Result<Self> {
        Self::start_weighed(in_order(dataset, selection, pool)?, selection.batch_size.priority, pool, move |batch| {
            Weighed { value: then(batch), bytes: 0 }
        })
    }

    /// [`start`](Self::start), for any rows, and a step that takes memory of its own.
    pub fn start_weighed(
        stretches: Stretches,
        priority: Priority,
        pool: &Arc<ThreadPool>,
        then: impl Fn(RecordBatch) -> Weighed<T> + Send + Sync + 'static,
    ) -> Result<Self> {
        let threads = priority.fed_threads(pool.current_num_threads()).min(32);
        let ahead = if threads <= 4 { FEW_AHEAD } else { (MOST_AHEAD / threads).min(4 * FEW_AHEAD) };
        let shared = Arc::new(Shared {
            then: Box::new(then),
            ahead,
            priority,
            stretch_bytes: AtomicUsize::new(0),
            busy: Default::default(),
            ready: start_dispatcher(pool.clone())?,
        });
        let (order, lanes) = channel();
        let (ended, ends) = channel();
        let queues = Arc::new(Mutex::new(Ahead::new(ahead, threads)));
        let found_queues = Arc::downgrade(&queues);
        let scan = Self { lanes, ended, current: None, queues, was_busy: false, shared: shared.clone() };
        let pool = pool.clone();
        let find = move || {
            let mut open_count = 0;
            for stretch in stretches {
                let has_failed = stretch.is_err();
                let Some(receiving) = found_queues.upgrade().map(|queues| open(stretch, &queues, &shared, &pool))
                else {
                    return;
                };
                if order.send(Some(receiving)).is_err() || has_failed {
                    return;
                }
                open_count += 1;
                while open_count >= shared.most_open(threads) {
                    let Ok(()) = ends.recv() else { return };
                    open_count -= 1;
                }
            }
            drop(order.send(None));
        };
        // Finding a stretch may block on a pipe for ever, so this has its own thread, which is not joined.
        Task::spawn("panewise-scan", find).map_err(panewise::Error::from)?;
        Ok(scan)
    }

    /// Is told that its batches will be taken one at a time, so that fewer need be ready.
    pub fn expect_small_steps(&mut self) {
        lock(&self.queues).set_thread_bytes(self.shared.ahead / 2);
    }

    /// The next batch, if it comes within `wait`.
    pub fn poll(&mut self, wait: Duration) -> Result<Polled<T>> {
        loop {
            let Some(lane) = &self.current else {
                let was_busy = std::mem::take(&mut self.was_busy);
                match receive(&self.lanes, if was_busy { Duration::ZERO } else { wait })? {
                    None if was_busy => return Ok(Polled::Drained),
                    None => return Ok(Polled::Waiting),
                    Some(None) => return Ok(Polled::Done),
                    Some(next) => self.current = next,
                }
                continue;
            };
            match receive(lane, wait)? {
                None => return Ok(Polled::Waiting),
                Some(None) => {
                    self.current = None;
                    self.was_busy = true;
                    let mut ahead = lock(&self.queues);
                    ahead.close();
                    resume(&mut ahead);
                    // That thread is gone if it has found all stretches.
                    let _ = self.ended.send(());
                }
                Some(Some(scanned)) => {
                    let mut ahead = lock(&self.queues);
                    ahead.take(weight(&scanned));
                    resume(&mut ahead);
                    return scanned.map(Polled::Ready);
                }
            }
        }
    }

    /// The next batch, however long it takes.
    pub fn next_rows(&mut self) -> Result<Option<T>> {
        loop {
            match self.poll(Duration::MAX)? {
                Polled::Ready(Scanned::Rows(rows, _)) => return Ok(Some(rows.value)),
                Polled::Done => return Ok(None),
                _ => {}
            }
        }
    }

    /// The time spent decoding, and spent on the step after it.
    pub fn busy(&self) -> [Duration; 2] {
        self.shared.busy.each_ref().map(|busy| Duration::from_nanos(busy.load(Ordering::Relaxed)))
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::NullArray;

    use super::*;
    use crate::threads::thread_pool;

    #[test]
    fn under_a_memory_limit_a_large_stretch_is_opened_only_after_the_last() -> Result<()> {
        let batch = RecordBatch::try_from_iter([("nothing", Arc::new(NullArray::new(1)) as ArrayRef)])?;
        let taken = Arc::new(AtomicUsize::new(0));
        let seen = taken.clone();
        // Each says how many batches had been taken when it was opened.
        let stretch = move |_| {
            let rows = (batch.clone(), Origin::Input(seen.load(Ordering::SeqCst)));
            Ok(Stretch::Rows(Box::new([Ok(rows.clone()), Ok(rows)].into_iter())))
        };
        let weighed = |_| Weighed { value: (), bytes: 50 << 20 };
        let pool = thread_pool(Some(8))?;
        let mut scan =
            Scan::start_weighed(Box::new((0..4).map(stretch)), Priority::Memory { limit: 0 }, &pool, weighed)?;
        let mut opened_at = vec![];
        loop {
            match scan.poll(Duration::MAX)? {
                Polled::Ready(Scanned::Rows(_, origin)) => {
                    opened_at.push(origin.of_row(0).0);
                    taken.fetch_add(1, Ordering::SeqCst);
                }
                Polled::Done => break,
                _ => {}
            }
        }
        assert_eq!(opened_at, [0, 0, 2, 2, 4, 4, 6, 6]);
        Ok(())
    }
}
