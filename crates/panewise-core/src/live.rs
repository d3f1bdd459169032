//! Running live: a wall clock, and a thread whose timer goes on while the input is silent.

use std::sync::mpsc::{RecvTimeoutError, SyncSender, sync_channel};
use std::time::Duration;

use arrow_array::RecordBatch;

pub use crate::clock::{Clock, ManualClock, SystemClock};
use crate::task::Task;
use crate::timer::Timer;
use crate::{Engine, Error, LateRows, Output, Result};

/// What a [`Driver`] runs: something that takes batches, and has work that falls due with time.
pub trait Driven: Send + 'static {
    /// Takes in a batch and delivers what it closed.
    fn append(&mut self, batch: &RecordBatch) -> Result<()>;
    /// Delivers what is due by the wall clock.
    fn tick(&mut self) -> Result<()>;
}

/// What an engine hands to its callback.
#[non_exhaustive]
pub enum Emitted {
    /// Closed windows, or provisional reports.
    Windows(RecordBatch),
    /// Rows that were late.
    Late(LateRows),
}

/// An engine that hands its output to a callback. See [`Engine::with_callback`].
pub struct WithCallback<F> {
    engine: Engine,
    callback: F,
}

impl Engine {
    /// Pairs the engine with a callback for its output, to be run by a [`Driver`].
    pub fn with_callback<F: FnMut(Emitted) -> Result<()> + Send + 'static>(self, callback: F) -> WithCallback<F> {
        WithCallback { engine: self, callback }
    }
}

fn deliver(mut output: Output<'_>, callback: &mut impl FnMut(Emitted) -> Result<()>) -> Result<()> {
    output.take_late().map_or(Ok(()), |late| callback(Emitted::Late(late)))?;
    output.try_for_each(|windows| callback(Emitted::Windows(windows?)))
}

impl<F: FnMut(Emitted) -> Result<()>> WithCallback<F> {
    /// Closes all open windows into the callback.
    pub fn flush(&mut self) -> Result<()> {
        deliver(self.engine.flush()?, &mut self.callback)
    }

    /// The engine, for its stats or a snapshot.
    pub fn into_engine(self) -> Engine {
        self.engine
    }
}

impl<F: FnMut(Emitted) -> Result<()> + Send + 'static> Driven for WithCallback<F> {
    fn append(&mut self, batch: &RecordBatch) -> Result<()> {
        deliver(self.engine.push(batch)?, &mut self.callback)
    }

    fn tick(&mut self) -> Result<()> {
        deliver(self.engine.tick()?, &mut self.callback)
    }
}

/// Runs an engine on a thread of its own, and ticks it whether or not input arrives.
///
/// ```
/// # use std::sync::{Arc, mpsc};
/// # use std::time::Duration;
/// # use panewise::arrow::array::*;
/// # use panewise::live::{Driver, Emitted, ManualClock};
/// # use panewise::{Engine, Job};
/// let clicks = RecordBatch::try_from_iter([("n", Arc::new(Int64Array::from(vec![1, 2])) as ArrayRef)])?;
/// let job = Job::builder().system_time(true).size("1s").metric("sum(n)").build()?;
/// let (clock, (sender, windows)) = (Arc::new(ManualClock::default()), mpsc::channel());
/// let mut engine = Engine::builder(&job, clicks.schema()).clock(clock.clone()).build()?;
/// assert_eq!(engine.push(&clicks)?.count(), 0);
///
/// let engine = engine.with_callback(move |emitted| Ok(sender.send(emitted).unwrap()));
/// let driver = Driver::spawn(engine, Duration::from_millis(5))?;
/// clock.set(1000);
/// assert!(matches!(windows.recv(), Ok(Emitted::Windows(closed)) if closed.num_rows() == 1));
/// driver.finish()?;
/// # Ok::<(), panewise::Error>(())
/// ```
pub struct Driver<D> {
    batches: SyncSender<RecordBatch>,
    thread: Task<Result<D>>,
}

impl<D: Driven> Driver<D> {
    /// How many batches may wait before [`push`](Self::push) blocks.
    const QUEUE: usize = 4;

    /// Starts the thread, which ticks once every `period`.
    pub fn spawn(mut driven: D, period: Duration) -> Result<Self> {
        let (batches, queue) = sync_channel(Self::QUEUE);
        let run = move || {
            let mut timer = Timer::new(period);
            loop {
                match queue.recv_timeout(timer.patience()) {
                    Ok(batch) => driven.append(&batch)?,
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => return Ok(driven),
                }
                if timer.take_due() {
                    driven.tick()?;
                }
            }
        };
        Ok(Self { batches, thread: Task::spawn("panewise-driver", run)? })
    }

    /// Queues a batch. It blocks while the queue is full, so a slow callback slows the producer.
    pub fn push(&self, batch: RecordBatch) -> Result<()> {
        self.batches
            .send(batch)
            .map_err(|_| Error::Unusable("the driver has stopped; finish() gives the reason".into()))
    }

    /// Waits for the queued batches, and gives back what was driven, or the error that stopped it.
    /// It does not flush.
    pub fn finish(self) -> Result<D> {
        drop(self.batches);
        self.thread.join().unwrap_or_else(|| Err(Error::Unusable("the driver's callback panicked".into())))
    }
}
