//! The three stages of a run, overlapped on one rayon pool: decoding and preparing, the engine,
//! and encoding.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::DataType;
use panewise::host::Timer;
use panewise::{Engine, EngineBuilder, Job, LateRows, Prepared};
use rayon::ThreadPool;

use super::checkpoint::Checkpoints;
use super::manifest::Ending;
use super::writer::{Message, Report, Writer};
use super::{Progress, Run, StageTimes, Summary};
use crate::input::{BadLines, Dataset, Origin, Polled, Pruning, Scan, Scanned, Selection, Weighed, merged_with_probes};
use crate::{Error, Result};

/// After this long without a batch, the engine takes the step that has gathered.
const SILENCE: Duration = Duration::from_millis(20);

/// The engine takes this many bytes of batches at once for each thread, so that its threads seldom
/// wait for one another, up to `LARGEST_STEP`.
const STEP_BYTES: usize = 4 << 20;
const LARGEST_STEP: usize = 128 << 20;
/// Batches are made shorter if their computed arguments would take more than this.
const ARGUMENT_BYTES: usize = 8 << 20;

/// The lines of the input that one batch was made from.
struct Lines {
    origin: Origin,
    count: u64,
    /// Those that are not in the batch.
    bad: Option<BadLines>,
}

/// Prepared batches that the engine will take together.
#[derive(Default)]
struct Step {
    batches: Vec<Prepared>,
    lines: Vec<Lines>,
    rows: u64,
    bytes: usize,
}

impl Step {
    fn add(&mut self, prepared: Prepared, origin: Origin, bad: Option<BadLines>, bytes: usize) {
        let count = bad.as_ref().map_or(prepared.batch().num_rows(), |bad| bad.is_good.len()) as u64;
        self.rows += count;
        self.bytes += bytes;
        self.batches.push(prepared);
        self.lines.push(Lines { origin, count, bad });
    }
}

enum Rows {
    Prepared(panewise::Result<Prepared>),
    /// Under system time a row is stamped when it is pushed, so it cannot be prepared ahead.
    Raw(RecordBatch),
}

type Batch = Result<(Rows, Option<BadLines>)>;

struct Pipeline<'a> {
    run: &'a mut Run,
    dataset: &'a Dataset,
    pool: &'a ThreadPool,
    engine: Engine,
    writer: Writer,
    step: Step,
    /// The rows that the engine has had, of all inputs.
    rows: u64,
    /// For each input, the rows that the engine has had; `None` once it has had all.
    read: Vec<Option<u64>>,
    /// Inputs before this one are finished, unless they are merged.
    current: usize,
    /// Whether the host wants to know when the input has no more at hand.
    tells_idle: bool,
    busy: Duration,
}

fn builder(run: &Run, job: &Job, schema: arrow::datatypes::SchemaRef, pool: &Arc<ThreadPool>) -> EngineBuilder {
    let builder = Engine::builder(job, schema).thread_pool(pool.clone()).clock(run.clock.clone());
    run.memory_limit.into_iter().fold(builder, EngineBuilder::memory_limit)
}

pub(super) fn attempt(
    run: &mut Run,
    dataset: &Arc<Dataset>,
    mut checkpoints: Option<Checkpoints>,
    pool: &Arc<ThreadPool>,
) -> Result<Summary> {
    let read = checkpoints.as_mut().map(|checkpoints| checkpoints.find_places(dataset)).transpose()?;
    let read = read.unwrap_or_else(|| vec![Some(0); dataset.inputs.len()]);
    let schema = run.input_schema(dataset, pool)?;
    dataset.check_times(&schema);
    let job = run.bound_job()?;
    // Sorting needs the end, whichever bounds are shown.
    let job = if run.sorts(dataset.is_live) { job.to_builder().label("both").build()? } else { job };
    let builder = builder(run, &job, schema.clone(), pool);
    let engine = match &checkpoints.as_mut().and_then(Checkpoints::take_snapshot) {
        None => builder.clone().build()?,
        Some(snapshot) => {
            builder.clone().restore(snapshot).map_err(|error| Error::Options(format!("--checkpoint: {error}")))?
        }
    };
    if let Some(checkpoints) = &mut checkpoints
        && !checkpoints.begin(run, &engine)?
    {
        let warnings = vec!["the checkpoint has read all of these inputs already, so nothing was changed".into()];
        return Ok(Summary { warnings, ..Summary::default() });
    }

    let (preparer, is_stamped) = (engine.preparer(), job.get("time").is_empty());
    let most_rows = preparer.rows_within(ARGUMENT_BYTES).min(run.checkpoint_rows.try_into().unwrap_or(usize::MAX));
    let batch_size = run.batch_size.min(most_rows);
    let selection = Selection {
        skip: read.clone(),
        pruning: Pruning::new(&job, &engine).map(Arc::new),
        ..dataset.select(schema, batch_size).with_keys_of(&job)
    };
    let baseline = checkpoints.as_ref().map(Checkpoints::baseline).unwrap_or_default();
    let prepare = move |batch| {
        let prepare = |rows| if is_stamped { Rows::Raw(rows) } else { Rows::Prepared(preparer.prepare(&rows)) };
        let value: Batch = BadLines::take_out(batch).map(|(rows, bad)| (prepare(rows), bad));
        let bytes = if let Ok((Rows::Prepared(Ok(prepared)), _)) = &value { prepared.bytes() } else { 0 };
        Weighed { value, bytes }
    };
    let drive = || {
        let stretches = match dataset.has_probes() {
            true => merged_with_probes(dataset, &selection, &engine.preparer(), pool)?,
            false => dataset.stretches(&selection)?,
        };
        let tells_idle = run.on_idle.is_some();
        let writer = Writer::start(run, &engine, checkpoints, dataset.is_live, pool)?;
        let rows = read.iter().zip(&dataset.inputs).map(|(read, input)| read.or(input.table.rows()).unwrap_or(0)).sum();
        let (step, busy) = (Step::default(), Duration::ZERO);
        let mut pipeline =
            Pipeline { run, dataset, pool, engine, writer, step, rows, read, current: 0, tells_idle, busy };
        let scan = Scan::start_weighed(stretches, pool, prepare);
        let outcome = scan.and_then(|mut scan| pipeline.drive(&mut scan, builder).map(|()| scan.busy()));
        Ok::<_, Error>((pipeline.engine, pipeline.writer, pipeline.busy, outcome))
    };
    // On the pool, the driver decodes and encodes while it waits; a live one must stay free for its
    // timers. It enters the pool before those tasks exist, or it could land on top of one that it needs.
    let (engine, writer, busy, outcome) = if dataset.is_live { drive() } else { pool.install(drive) }?;
    // If the writer failed, that is the cause, and the engine's trouble in reaching it only follows.
    let Report { busy: encode, bad } = writer.join()?;
    let [decode, prepare] = outcome?;
    let mut stats = engine.stats();
    stats.rows -= baseline.rows;
    stats.late_rows -= baseline.late_rows;
    stats.skipped_rows -= baseline.skipped_rows;
    stats.hopeless_rows -= baseline.hopeless_rows;
    stats.windows -= baseline.windows;
    stats.rows += bad.lines();
    let mut warnings = dataset.warnings();
    warnings.extend(dataset.options.format_warning().filter(|_| stats.rows > 0));
    warnings.extend(engine.warnings().into_iter().chain(bad.warning()));
    Ok(Summary {
        stats,
        bad_rows: bad.lines(),
        warnings,
        stages: StageTimes { decode, prepare, engine: busy, encode },
        elapsed: Duration::ZERO,
    })
}

impl Pipeline<'_> {
    fn drive(&mut self, scan: &mut Scan<Batch>, builder: EngineBuilder) -> Result<()> {
        let (is_live, total_rows) = (self.dataset.is_live, self.dataset.rows());
        let has_timer = is_live || self.run.job.get("time").is_empty();
        // Under a memory limit, the state is looked at after every batch.
        let threads = self.pool.current_num_threads();
        let is_stepped = threads > 1 && !has_timer && self.run.memory_limit.is_none();
        let step_bytes = if is_stepped { LARGEST_STEP.min(threads * STEP_BYTES) } else { 0 };
        let mut saved_at = None;
        let mut timer = has_timer.then(Timer::default);
        loop {
            if self.run.checkpoint.is_some()
                && saved_at.is_none_or(|saved_at| self.rows + self.step.rows - saved_at >= self.run.checkpoint_rows)
            {
                self.push()?;
                let state = self.state()?;
                self.writer.send(Message::Checkpoint(state))?;
                saved_at = Some(self.rows);
            }
            match scan.poll(timer.as_ref().map_or(SILENCE, Timer::patience)) {
                Ok(Polled::Done) => break,
                Ok(Polled::Drained) if self.tells_idle => {
                    self.push()?;
                    self.writer.send(Message::Idle(self.rows))?;
                }
                Ok(Polled::Drained) => {}
                Ok(Polled::Waiting) => self.push().and_then(|()| self.writer.catch_up())?,
                Ok(Polled::Ready(Scanned::Rows(batch, origin))) => self.add(batch, origin)?,
                Ok(Polled::Ready(Scanned::Pruned(input, pruned))) => {
                    self.push()?;
                    self.engine.count_skipped(pruned);
                    self.advance(&Origin::Input(input), pruned);
                }
                // A fault in the rows before it comes first.
                Err(error) => return self.push().and(Err(error)),
            }
            if self.step.bytes >= step_bytes {
                self.push()?;
            }
            if timer.as_mut().is_some_and(Timer::take_due) {
                self.on_engine(|engine| engine.tick().map(drop))?;
                self.drain()?;
            }
            (self.run.on_progress)(Progress { rows: self.rows + self.step.rows, total_rows, is_live, is_read: false });
            if is_live && self.run.stop.load(Ordering::Relaxed) {
                break;
            }
            self.check_stop()?;
        }
        self.push()?;
        self.read.fill(None);
        (self.run.on_progress)(Progress { rows: self.rows, total_rows, is_live, is_read: true });
        let ending = if self.run.flush {
            let sorted = self.run.sorts(is_live) && flush_sorts(&self.engine);
            self.on_engine(|engine| if sorted { engine.flush_sorted() } else { engine.flush() }.map(drop))?;
            self.drain()?;
            // A flushed engine has no state; an empty one still records the job.
            self.run
                .checkpoint
                .is_some()
                .then(|| snapshot(&mut builder.build()?))
                .transpose()?
                .map(|snapshot| (Ending::Flushed, snapshot))
        } else {
            self.run
                .checkpoint
                .is_some()
                .then(|| snapshot(&mut self.engine))
                .transpose()?
                .map(|snapshot| (Ending::LeftOpen, snapshot))
        };
        self.writer.send(Message::Finish(ending))
    }

    fn check_stop(&self) -> Result<()> {
        if !self.dataset.is_live && self.run.stop.load(Ordering::Relaxed) { Err(Error::Interrupted) } else { Ok(()) }
    }

    fn state(&mut self) -> Result<(Vec<Option<u64>>, Vec<u8>)> {
        let engine = &mut self.engine;
        Ok((self.read.clone(), self.pool.install(|| snapshot(engine))?))
    }

    fn on_engine<T: Send>(
        &mut self,
        work: impl FnOnce(&mut Engine) -> panewise::Result<T> + Send,
    ) -> panewise::Result<T> {
        let Self { engine, busy, pool, .. } = self;
        pool.install(|| {
            let (started, outcome) = (Instant::now(), work(engine));
            *busy += started.elapsed();
            outcome
        })
    }

    /// Adds a batch to the step.
    fn add(&mut self, Weighed { value, bytes }: Weighed<Batch>, origin: Origin) -> Result<()> {
        let (rows, bad) = value?;
        let prepared = match rows {
            Rows::Raw(batch) => self.engine.preparer().prepare(&batch),
            Rows::Prepared(prepared) => prepared,
        };
        match prepared {
            Ok(prepared) => self.step.add(prepared, origin, bad, bytes),
            Err(error) => return self.push().and_then(|()| Err(self.located(error, &origin))),
        }
        Ok(())
    }

    /// Gives the step to the engine, and its output to the writer.
    fn push(&mut self) -> Result<()> {
        let Step { batches, lines, .. } = std::mem::take(&mut self.step);
        let Some(first) = lines.first().map(|first| &first.origin) else { return Ok(()) };
        let pushed = self.on_engine(|engine| {
            let mut output = engine.push_all(batches)?;
            Ok((std::iter::from_fn(|| output.take_late()).collect::<Vec<_>>(), some_windows(output)?))
        });
        let (late, (windows, more)) = pushed.map_err(|error| self.located(error, first))?;
        let mut late = late.into_iter().peekable();
        for (index, Lines { origin, count, bad }) in lines.into_iter().enumerate() {
            if let Some(late) = late.next_if(|late| late.batch_index() == index) {
                self.drop_late(&late, &origin, bad.as_ref().map(|bad| &bad.is_good))?;
            }
            bad.map_or(Ok(()), |bad| self.writer.send(Message::Bad(bad.lines)))?;
            self.advance(&origin, count);
        }
        self.writer.send_windows(windows)?;
        if more { self.drain() } else { Ok(()) }
    }

    /// Says where a failure was, if the rows caused it. `origin` is that of the engine's next rows.
    fn located(&self, error: panewise::Error, origin: &Origin) -> Error {
        match error {
            panewise::Error::Evaluation { .. } | panewise::Error::Overflow { .. } => {
                let (name, row) = self.place(origin, 0);
                Error::input(format_args!("{name}, at or after row {row}"), error)
            }
            other => other.into(),
        }
    }

    fn drain(&mut self) -> Result<()> {
        loop {
            let (windows, more) = self.on_engine(|engine| some_windows(engine.output()))?;
            self.writer.send_windows(windows)?;
            self.check_stop()?;
            if !more {
                return Ok(());
            }
        }
    }

    /// The input of a row of the current batch, and its number there, from 1.
    fn place(&self, origin: &Origin, position: usize) -> (&str, u64) {
        let (input, before) = origin.of_row(position);
        (&self.dataset.inputs[input].name, self.read[input].unwrap_or(0) + before as u64 + 1)
    }

    /// `is_good` tells which lines became rows, where not all did.
    fn drop_late(&mut self, late: &LateRows, origin: &Origin, is_good: Option<&BooleanBuffer>) -> Result<()> {
        if self.run.job.get("lateness").is_empty() {
            let position = late.positions()[0];
            let (name, row) =
                self.place(origin, is_good.and_then(|is_good| is_good.set_indices().nth(position)).unwrap_or(position));
            let may_overlap = matches!(origin, Origin::Input(1..)) && !self.dataset.has_probes();
            let merge =
                if may_overlap { ". If the files cover the same times, --merge-by interleaves them" } else { "" };
            return Err(Error::input(format_args!("{name}, row {row}"), late.explain_first() + merge));
        }
        if self.run.keeps_late_rows() { self.writer.send(Message::Late(late.batch().clone())) } else { Ok(()) }
    }

    fn advance(&mut self, origin: &Origin, rows: u64) {
        self.rows += rows;
        if let (Origin::Input(input), false) = (origin, self.dataset.has_probes()) {
            self.read[std::mem::replace(&mut self.current, *input)..*input].fill(None);
        }
        origin.count(rows, &mut |input, rows| self.read[input].iter_mut().for_each(|read| *read += rows));
    }
}

/// Whether a sorted flush is all the sorting that the output needs. A time of day wraps, so its order differs.
pub(super) fn flush_sorts(engine: &Engine) -> bool {
    engine.waits_for_flush()
        && !matches!(engine.output_schema().field(0).data_type(), DataType::Time32(_) | DataType::Time64(_))
}

/// A bounded part of the output, and whether there may be more.
fn some_windows(output: panewise::Output<'_>) -> panewise::Result<(Vec<RecordBatch>, bool)> {
    let (mut batches, mut rows) = (vec![], 0);
    for batch in output {
        let batch = batch?;
        rows += batch.num_rows();
        batches.push(batch);
        if rows >= 1 << 15 {
            return Ok((batches, true));
        }
    }
    Ok((batches, false))
}

fn snapshot(engine: &mut Engine) -> Result<Vec<u8>> {
    let mut bytes = vec![];
    engine.snapshot(&mut bytes)?;
    Ok(bytes)
}
