//! Decoding ahead on several threads, and handing the batches over in order.
//!
//! The threads started here only wait and hand over. All decoding runs on the rayon pool.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use arrow::array::{RecordBatch, RecordBatchReader};
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use panewise::Job;
use rayon::{ThreadPool, ThreadPoolBuilder};

use super::dataset::{Stretch, Stretches};
use super::{Dataset, Origin, Selection, Source};
use crate::error::refuse;
use crate::{Error, Result};

/// Large enough to make handing over cheap, small enough to stay in the cache.
pub(crate) const BATCH_SIZE: usize = 1 << 15;

pub(crate) fn thread_pool(threads: Option<usize>) -> Result<Arc<ThreadPool>> {
    let threads = threads.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, Into::into));
    if !(1..=1024).contains(&threads) {
        refuse!("--threads must be from 1 to 1024");
    }
    let pool = ThreadPoolBuilder::new().num_threads(threads).stack_size(8 << 20).build();
    pool.map(Arc::new)
        .map_err(|error| Error::Options(format!("cannot start {threads} threads: {error}; lower --threads")))
}

pub(crate) enum Scanned<T> {
    Rows(T, Origin),
    Pruned(usize, u64),
}

pub(crate) enum Polled<T> {
    Ready(Scanned<T>),
    Waiting,
    Done,
}

/// `None` marks the end of a stretch, which tells it from a thread that died.
type Message<T> = Option<Result<Scanned<T>>>;

/// Where the next stretch's batches will come; `None` after the last.
type Upcoming<T> = Option<Receiver<Message<T>>>;

pub(crate) struct Scan<T> {
    stretches: Receiver<Upcoming<T>>,
    current: Option<Receiver<Message<T>>>,
    /// Nanoseconds spent decoding, and spent on the step after it.
    pub busy: Arc<[AtomicU64; 2]>,
}

struct Lane<T, F> {
    shared: Arc<Mutex<(Stretches, SyncSender<Upcoming<T>>)>>,
    pool: Arc<ThreadPool>,
    then: Arc<F>,
    busy: Arc<[AtomicU64; 2]>,
    /// How many batches it may be ahead, and how many it decodes in one go.
    ahead: usize,
    burst: usize,
}

impl<T: Send, F: Fn(RecordBatch) -> T + Send + Sync> Lane<T, F> {
    /// Decodes one stretch. `None` when there are no more, or nobody wants them.
    fn step(&self) -> Option<()> {
        let (sender, receiver) = sync_channel(self.ahead);
        let stretch = {
            let (stretches, order) = &mut *self.shared.lock().ok()?;
            let stretch = stretches.next();
            order.send(stretch.as_ref().map(|_| receiver)).ok()?;
            if !matches!(stretch, Some(Ok(_))) {
                *stretches = Box::new(std::iter::empty());
            }
            stretch?
        };
        match stretch {
            Err(error) => sender.send(Some(Err(error))).ok()?,
            Ok(Stretch::Pruned(input, rows)) => sender.send(Some(Ok(Scanned::Pruned(input, rows)))).ok()?,
            Ok(Stretch::Rows(mut batches)) => loop {
                let mut decode = || {
                    let started = Instant::now();
                    let (batch, decoded) = (batches.next()?, Instant::now());
                    let scanned = batch.map(|(batch, origin)| Scanned::Rows((self.then)(batch), origin));
                    self.busy[0].fetch_add((decoded - started).as_nanos() as u64, Ordering::Relaxed);
                    self.busy[1].fetch_add(decoded.elapsed().as_nanos() as u64, Ordering::Relaxed);
                    Some(scanned)
                };
                let (decoded, ended) = self.pool.install(|| {
                    let mut decoded: Vec<Result<_>> = vec![];
                    while decoded.len() < self.burst {
                        match decode() {
                            Some(Ok(scanned)) => decoded.push(Ok(scanned)),
                            end => return (decoded.into_iter().chain(end).collect(), true),
                        }
                    }
                    (decoded, false)
                });
                decoded.into_iter().try_for_each(|scanned| sender.send(Some(scanned)).ok())?;
                if ended {
                    break;
                }
            },
        }
        sender.send(None).ok()
    }
}

impl<T: Send + 'static> Scan<T> {
    /// Reads `selection`, passing each batch through `then` on the thread that decoded it.
    pub fn start(
        dataset: &Arc<Dataset>,
        selection: &Selection,
        pool: &Arc<ThreadPool>,
        then: impl Fn(RecordBatch) -> T + Send + Sync + 'static,
    ) -> Result<Self> {
        let lanes = pool.current_num_threads().min(32);
        let (order, stretches) = sync_channel(lanes);
        let (shared, then) = (Arc::new(Mutex::new((dataset.stretches(selection)?, order))), Arc::new(then));
        let busy = Arc::new([AtomicU64::new(0), AtomicU64::new(0)]);
        // A few threads are kept busy by one row group's columns; many need whole groups decoded ahead.
        let rows_ahead = if lanes <= 4 { 1 << 16 } else { 1 << 20 };
        let (ahead, burst) =
            ((rows_ahead / selection.batch_size).clamp(2, 256), (4096 / selection.batch_size).clamp(1, 256));
        for _ in 0..lanes {
            let lane = Lane {
                shared: shared.clone(),
                pool: pool.clone(),
                then: then.clone(),
                busy: busy.clone(),
                ahead,
                burst,
            };
            // Not joined: one may be blocked on a pipe for ever. Each ends when the scan is dropped.
            let thread =
                std::thread::Builder::new().name("panewise-scan".into()).spawn(move || while lane.step().is_some() {});
            thread.map_err(panewise::Error::from)?;
        }
        Ok(Self { stretches, current: None, busy })
    }

    /// The next batch, if it comes within `wait`.
    pub fn poll(&mut self, wait: Duration) -> Result<Polled<T>> {
        let failure = loop {
            let Some(current) = &self.current else {
                match self.stretches.recv_timeout(wait) {
                    Ok(None) => return Ok(Polled::Done),
                    Ok(next) => self.current = next,
                    Err(failure) => break failure,
                }
                continue;
            };
            match current.recv_timeout(wait) {
                Ok(Some(scanned)) => return scanned.map(Polled::Ready),
                Ok(None) => self.current = None,
                Err(failure) => break failure,
            }
        };
        match failure {
            RecvTimeoutError::Timeout => Ok(Polled::Waiting),
            RecvTimeoutError::Disconnected => {
                Err(Error::input("the input", "a reader stopped unexpectedly; the file may be damaged"))
            }
        }
    }

    /// The next batch, however long it takes.
    pub fn next_rows(&mut self) -> Result<Option<T>> {
        loop {
            match self.poll(Duration::from_secs(3600))? {
                Polled::Ready(Scanned::Rows(rows, _)) => return Ok(Some(rows)),
                Polled::Done => return Ok(None),
                _ => {}
            }
        }
    }
}

impl Dataset {
    /// Everything of the columns in `schema`.
    pub(crate) fn select(&self, schema: SchemaRef, batch_size: usize) -> Selection {
        Selection { schema, keys: vec![], batch_size, skip: vec![Some(0); self.inputs.len()], pruning: None }
    }

    /// Reads the text files through, so that no column's type can change later.
    pub(crate) fn settle_types(self: &Arc<Self>, pool: &Arc<ThreadPool>, needed: impl Fn(&str) -> bool) -> Result<()> {
        while self.may_retype() {
            let schema = self.schema(&[])?;
            let is_needed = |index: &usize| {
                needed(schema.field(*index).name())
                    || self.merge_by.as_ref().is_some_and(|name| name.eq_ignore_ascii_case(schema.field(*index).name()))
            };
            let mut selection = self.select(
                Arc::new(schema.project(&(0..schema.fields().len()).filter(is_needed).collect::<Vec<_>>())?),
                1 << 16,
            );
            selection.skip = self
                .inputs
                .iter()
                .map(|input| input.table.as_text().filter(|text| text.may_retype()).map(|_| 0))
                .collect();
            let mut scan = Scan::start(self, &selection, pool, drop)?;
            match std::iter::from_fn(|| scan.next_rows().transpose()).collect::<Result<()>>() {
                Err(Error::Retyped(_)) => {}
                outcome => {
                    return outcome.map(|()| {
                        self.inputs.iter().filter_map(|input| input.table.as_text()).for_each(|text| text.settle())
                    });
                }
            }
        }
        Ok(())
    }
}

/// The rows of a [`Source`]. See [`Source::read`].
pub struct Batches {
    schema: SchemaRef,
    scan: Option<Scan<Result<RecordBatch, ArrowError>>>,
}

impl Source {
    /// Reads the columns that `job` needs, or all, on `threads` threads or one for each core.
    pub fn read(&self, job: Option<&Job>, threads: Option<usize>) -> Result<Batches> {
        let pool = thread_pool(threads)?;
        Batches::new(&Arc::new(Dataset::open(self, job, &pool)?), job, &pool)
    }

    /// Decodes what a run of `job` would, exactly as it would, and gives the schema. Unlike with
    /// [`read`](Self::read), a key column may come as a dictionary in some batches.
    pub fn scan(&self, job: &Job, threads: Option<usize>, mut each: impl FnMut(RecordBatch)) -> Result<SchemaRef> {
        let pool = thread_pool(threads)?;
        let dataset = Arc::new(Dataset::open(self, Some(job), &pool)?);
        dataset.settle_types(&pool, |name| job.mentions(name))?;
        let schema = dataset.needed(job, &dataset.schema(&[])?)?;
        let mut scan =
            Scan::start(&dataset, &dataset.select(schema.clone(), BATCH_SIZE).with_keys_of(job), &pool, |batch| batch)?;
        while let Some(batch) = scan.next_rows()? {
            each(batch);
        }
        Ok(schema)
    }
}

impl Batches {
    pub(crate) fn new(dataset: &Arc<Dataset>, job: Option<&Job>, pool: &Arc<ThreadPool>) -> Result<Self> {
        dataset.settle_types(pool, |name| job.is_none_or(|job| job.mentions(name)))?;
        let mut schema = dataset.schema(&[])?;
        if let Some(job) = job {
            schema = dataset.needed(job, &schema)?;
        }
        let plain = schema.clone();
        let unpack = move |batch| super::unpacked(&batch, &plain);
        Ok(Self {
            scan: Some(Scan::start(dataset, &dataset.select(schema.clone(), BATCH_SIZE), pool, unpack)?),
            schema,
        })
    }

    pub(crate) fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let Some(mut scan) = self.scan.take() else { return Ok(None) };
        let batch = scan.next_rows()?.transpose()?;
        self.scan = batch.as_ref().map(|_| scan);
        Ok(batch)
    }
}

impl Dataset {
    /// The columns of `schema` that `job` and the merge read.
    pub(crate) fn needed(&self, job: &Job, schema: &SchemaRef) -> Result<SchemaRef> {
        let mut columns = job.columns(schema)?;
        if let Some(name) = &self.merge_by {
            columns.push(
                panewise::find_column(schema, name).map_err(|error| Error::Options(format!("--merge-by: {error}")))?,
            );
        }
        columns.sort_unstable();
        columns.dedup();
        Ok(Arc::new(schema.project(&columns)?))
    }
}

impl Iterator for Batches {
    type Item = Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_batch().map_err(|error| ArrowError::ExternalError(error.into())).transpose()
    }
}

impl RecordBatchReader for Batches {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }
}
