//! The thread that owns a run's outputs and its checkpoints.

use std::io::{self, BufWriter, IsTerminal};
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, TryRecvError, TrySendError, sync_channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use panewise::Engine;
use rayon::ThreadPool;

use super::checkpoint::Checkpoints;
use super::manifest::Ending;
use super::pipeline::flush_sorts;
use super::spool::Stream;
use super::{Handler, Run};
use crate::error::refuse;
use crate::input::{BadCount, BadLines, unpacked};
use crate::output::{self, Callback, Format, Sink, Sorted, Style, Target};
use crate::threads::helping;
use crate::{Error, Result};

pub(super) enum Message {
    Windows(Vec<RecordBatch>),
    Late(RecordBatch),
    Bad(RecordBatch),
    /// The input has no more at hand than this many rows.
    Idle(u64),
    /// The rows read of each input, and the engine's snapshot.
    Checkpoint((Vec<Option<u64>>, Vec<u8>)),
    /// Publishes the outputs. Without it, they are discarded.
    Finish(Option<(Ending, Vec<u8>)>),
}

/// What the writer did.
#[derive(Default)]
pub(super) struct Report {
    pub busy: Duration,
    pub bad: BadCount,
}

struct Output {
    name: String,
    schema: SchemaRef,
    sink: Box<dyn Sink>,
    target: Option<Target>,
}

impl Run {
    /// The formats of the output and of the late rows.
    pub(super) fn formats(&self) -> Result<(Format, Option<Format>)> {
        output::compression(&self.compression)?;
        let to_terminal = self.output.is_none() && self.on_windows.is_none() && io::stdout().is_terminal();
        let format = match (&self.format, &self.output) {
            (Some(name), _) => Format::named(name)?,
            (None, Some(path)) => Format::of(path)?,
            (None, None) if to_terminal => Format::Table,
            (None, None) => Format::Delimited(b','),
        };
        if to_terminal && format.is_binary() {
            refuse!("this format is binary, and the output is a terminal; give --output, or a pipe");
        }
        let late = self
            .late_output
            .as_ref()
            .map(|path| Format::of(path).or_else(|error| self.format.as_ref().map(|_| format).ok_or(error)));
        Ok((format, late.transpose()?))
    }

    pub(super) fn sorts(&self, is_live: bool) -> bool {
        self.sort || (!is_live && matches!(self.formats(), Ok((Format::Table, _))))
    }

    fn open(
        &self,
        path: Option<&Path>,
        handler: Option<Handler>,
        format: Format,
        schema: SchemaRef,
        is_live: bool,
    ) -> Result<Output> {
        let name = path.map_or("the output".into(), |path| path.display().to_string());
        let failed = |error| Error::output(&name, error);
        let (compression, is_terminal) =
            (output::compression(&self.compression)?, path.is_none() && io::stdout().is_terminal());
        let style = Style { compression, guards_formulas: !self.raw_text, is_terminal, is_live };
        let (target, sink): (_, Box<dyn Sink>) = match (handler, path) {
            (Some(call), _) => (None, Box::new(Callback { call, empty: Some(RecordBatch::new_empty(schema.clone())) })),
            (None, None) => {
                (None, output::sink(format, Box::new(BufWriter::new(io::stdout())), &schema, style).map_err(failed)?)
            }
            (None, Some(path)) => {
                let (target, bytes) = Target::create(path, self.checkpoint.is_some()).map_err(failed)?;
                (Some(target), output::sink(format, bytes, &schema, style).map_err(failed)?)
            }
        };
        Ok(Output { name, schema, sink, target })
    }
}

pub(super) struct Writer {
    messages: SyncSender<Message>,
    thread: JoinHandle<Result<Report>>,
    /// Windows that wait for more, their rows, and how many rows are worth waking the thread for.
    held: Vec<RecordBatch>,
    held_rows: usize,
    enough_rows: usize,
}

impl Writer {
    pub fn start(
        run: &mut Run,
        engine: &Engine,
        checkpoints: Option<Checkpoints>,
        is_live: bool,
        pool: &Arc<ThreadPool>,
    ) -> Result<Self> {
        let ((format, late_format), schema) = (run.formats()?, engine.output_schema());
        let hidden = run
            .job
            .get("label")
            .last()
            .filter(|_| run.sorts(is_live))
            .and_then(|label| ["end", "start"].iter().position(|only| label.trim().eq_ignore_ascii_case(only)));
        let shown: Vec<_> = (0..schema.fields().len()).filter(|column| Some(*column) != hidden).collect();
        let keeps_late = run.keeps_late_rows();
        let (on_windows, on_late) = (run.on_windows.take(), run.on_late.take());
        let mut windows =
            run.open(run.output.as_deref(), on_windows, format, Arc::new(schema.project(&shown)?), is_live)?;
        if run.sorts(is_live) {
            let end = usize::from(run.job.get("rolling").is_empty());
            windows.sink = Box::new(Sorted {
                sink: windows.sink,
                by: end..end + 1 + run.job.get("key").len(),
                shown,
                batches: (!flush_sorts(engine)).then(Vec::new),
            });
        }
        let open_late = || {
            run.open(run.late_output.as_deref(), on_late, late_format.unwrap_or(format), engine.input_schema(), is_live)
        };
        let late = keeps_late.then(open_late).transpose()?;
        let open_bad = |path| {
            run.open(Some(path), None, Format::of(path).unwrap_or(Format::Delimited(b',')), BadLines::schema(), is_live)
        };
        let bad = run.bad_output.as_deref().map(open_bad).transpose()?;
        let (messages, queue) = sync_channel(8);
        let enough_rows = if windows.target.is_some() && !is_live { 1 << 15 } else { 0 };
        let task = Task {
            outputs: [Some(windows), late, bad],
            on_idle: run.on_idle.take(),
            checkpoints,
            pool: pool.clone(),
            report: Report::default(),
        };
        let thread =
            std::thread::Builder::new().name("panewise-writer".into()).spawn(move || task.run(&queue, is_live));
        let thread = thread.map_err(panewise::Error::from)?;
        Ok(Self { messages, thread, held: vec![], held_rows: 0, enough_rows })
    }

    /// Fails only if the writer has; `join` then gives the reason.
    pub fn send(&mut self, message: Message) -> Result<()> {
        self.catch_up()?;
        self.enqueue(message)
    }

    pub fn send_windows(&mut self, batches: Vec<RecordBatch>) -> Result<()> {
        self.held_rows += batches.iter().map(RecordBatch::num_rows).sum::<usize>();
        self.held.extend(batches);
        if self.held_rows >= self.enough_rows || self.held.len() >= 256 { self.catch_up() } else { Ok(()) }
    }

    /// Sends the windows that are held back.
    pub fn catch_up(&mut self) -> Result<()> {
        let (held, _) = (std::mem::take(&mut self.held), std::mem::take(&mut self.held_rows));
        match held.is_empty() {
            true if self.thread.is_finished() => Err(Error::Interrupted),
            true => Ok(()),
            false => self.enqueue(Message::Windows(held)),
        }
    }

    fn enqueue(&self, message: Message) -> Result<()> {
        if rayon::current_thread_index().is_none() {
            return self.messages.send(message).map_err(|_| Error::Interrupted);
        }
        // The writer may need this very thread to make room.
        let mut unsent = Some(message);
        let attempt = |nap| {
            std::thread::sleep(nap);
            match self.messages.try_send(unsent.take()?) {
                Err(TrySendError::Full(message)) => unsent = Some(message),
                sent => return Some(sent.is_ok()),
            }
            None
        };
        if helping(Duration::MAX, attempt) == Some(true) { Ok(()) } else { Err(Error::Interrupted) }
    }

    pub fn join(self) -> Result<Report> {
        drop(self.messages);
        self.thread.join().unwrap_or_else(|_| {
            Err(Error::output("the output", io::Error::other("the encoder failed on these values")))
        })
    }
}

struct Task {
    /// For each [`Stream`] that is kept.
    outputs: [Option<Output>; 3],
    on_idle: Option<Box<dyn FnMut(u64) + Send>>,
    checkpoints: Option<Checkpoints>,
    pool: Arc<ThreadPool>,
    report: Report,
}

impl Task {
    fn run(mut self, queue: &Receiver<Message>, is_live: bool) -> Result<Report> {
        if let Some(mut checkpoints) = self.checkpoints.take() {
            checkpoints.replay(|stream, batch| self.write(stream, &[batch]))?;
            self.checkpoints = Some(checkpoints);
        }
        loop {
            let message = match queue.try_recv() {
                Err(TryRecvError::Empty) if is_live => {
                    Stream::ALL.into_iter().try_for_each(|stream| self.on(stream, |sink| sink.flush()))?;
                    queue.recv().ok()
                }
                first => first.ok().or_else(|| queue.recv().ok()),
            };
            let (stream, batches) = match message {
                None => return Ok(self.report),
                Some(Message::Finish(ending)) => return self.finish(ending),
                Some(Message::Checkpoint((read, snapshot))) => {
                    self.checkpoints.iter_mut().try_for_each(|checkpoints| checkpoints.save(&read, &snapshot))?;
                    // Synced now, while the engine works, there is less of them to wait for at the end.
                    for Output { name, target, .. } in self.outputs.iter().flatten() {
                        target.iter().try_for_each(Target::sync).map_err(|error| Error::output(name, error))?;
                    }
                    continue;
                }
                Some(Message::Idle(rows)) => {
                    self.on_idle.iter_mut().for_each(|handler| handler(rows));
                    continue;
                }
                Some(Message::Windows(batches)) => (Stream::Windows, batches),
                Some(Message::Late(batch)) => {
                    let schema = self.outputs[Stream::Late as usize].as_ref().map(|late| &late.schema);
                    (Stream::Late, vec![unpacked(&batch, schema.unwrap_or(batch.schema_ref()))?])
                }
                Some(Message::Bad(lines)) => (Stream::Bad, vec![lines]),
            };
            if let Some(checkpoints) = &mut self.checkpoints {
                batches.iter().try_for_each(|batch| checkpoints.append(stream, batch))?;
            }
            self.write(stream, &batches)?;
        }
    }

    fn write(&mut self, stream: Stream, batches: &[RecordBatch]) -> Result<()> {
        batches.iter().filter(|_| stream == Stream::Bad).for_each(|lines| self.report.bad.add(lines));
        self.on(stream, |sink| batches.iter().try_for_each(|batch| sink.write(batch)))
    }

    fn on(&mut self, stream: Stream, work: impl FnOnce(&mut dyn Sink) -> io::Result<()> + Send) -> Result<()> {
        let Some(Output { name, sink, target, .. }) = &mut self.outputs[stream as usize] else { return Ok(()) };
        let timed = || {
            let (started, outcome) = (Instant::now(), work(&mut **sink));
            self.report.busy += started.elapsed();
            outcome
        };
        // A pipe or a callback may block for long, and must not hold one of the pool's threads meanwhile.
        let outcome = if target.is_some() { self.pool.install(timed) } else { timed() };
        outcome.map_err(|error| match error.kind() {
            // Only the reader of the windows may end a run quietly by leaving.
            io::ErrorKind::BrokenPipe if stream != Stream::Windows => {
                Error::output(name, io::Error::other("its reader has closed it"))
            }
            _ => Error::output(name, error),
        })
    }

    fn finish(mut self, ending: Option<(Ending, Vec<u8>)>) -> Result<Report> {
        Stream::ALL.into_iter().try_for_each(|stream| self.on(stream, |sink| sink.finish()))?;
        // The windows go last, so that their file being there means that everything is.
        for Output { name, target, .. } in self.outputs.into_iter().flatten().rev() {
            self.checkpoints.iter().try_for_each(Checkpoints::before_publishing)?;
            target
                .map_or(Ok(()), |target| target.publish(self.checkpoints.is_some()))
                .map_err(|error| Error::output(name, error))?;
        }
        self.checkpoints
            .zip(ending)
            .map_or(Ok(()), |(checkpoints, (ending, snapshot))| checkpoints.finish(ending, &snapshot))?;
        Ok(self.report)
    }
}
