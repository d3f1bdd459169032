//! DolphinDB's parameters, turned into a job.

use std::path::PathBuf;
use std::sync::Arc;

use arrow_schema::SchemaRef;

use super::sink::{Delivery, Handler, Message, Sink};
use super::{Purge, Stat, TimeSeriesEngine};
use crate::error::refuse;
use crate::live::{Clock, SystemClock};
use crate::{BoxedError, Engine, Job, JobBuilder, Metric, Result};

/// The parameters of a [`TimeSeriesEngine`]. Sizes and times are integers in the time column's unit.
#[must_use]
pub struct TimeSeriesEngineBuilder {
    name: String,
    table_schema: SchemaRef,
    window_size: Vec<u64>,
    step: u64,
    metrics: Vec<Vec<Metric>>,
    job: JobBuilder,
    clock: Arc<dyn Clock>,
    outputs: Vec<Sink>,
    output_handler: Option<Handler<Message>>,
    fill: Vec<String>,
    optional: Optional,
}

macro_rules! parameters {
    ($($(#[$doc:meta])* $name:ident: $kind:ty,)*) => {
        #[derive(Default)]
        struct Optional {
            $($name: Option<$kind>,)*
        }

        impl TimeSeriesEngineBuilder {$(
            $(#[$doc])*
            pub fn $name(mut self, value: $kind) -> Self {
                self.optional.$name = Some(value);
                self
            }
        )*}
    };
}

parameters! {
    /// Stamps rows on arrival, in milliseconds, instead of reading `time_col`.
    use_system_time: bool,
    /// Labels a window by its start instead of its end. A sub-window is always labelled by its end.
    use_window_start_time: bool,
    /// Gives the `output_handler` a batch instead of its columns.
    msg_as_table: bool,
    /// Adds a column with the microseconds from a window's closing to its output.
    output_elapsed_microseconds: bool,
    /// How long a window waits for rows that are out of order; 0 by default. Under system time,
    /// rows that arrive within it still count for the window just ended.
    accepted_delay: u64,
    /// Closes a quiet key's windows once the stream is this far past them.
    force_trigger_time: u64,
    /// Also reports open windows this often; 0 reports once a batch for each changed key.
    update_time: u64,
    /// Uses only this part of each window, as offsets from its start.
    sub_window: std::ops::Range<u64>,
    /// Purges keys this often.
    key_purge_freq_in_sec: u64,
    /// Which keys to purge, as SQL over the key columns. By default, those with nothing open.
    key_purge_filter: String,
    /// The dead rows that a key may hold; 5000 by default. Rows are freed with their pane, so none ever are.
    garbage_size: usize,
    /// Keeps a snapshot in this folder, and restores it on [`submit`](Self::submit).
    snapshot_dir: PathBuf,
    /// The rows between snapshots.
    snapshot_interval_in_msg_count: u64,
    /// The number of threads; 1 by default.
    parallelism: usize,
}

/// A clock that runs behind another.
struct Delayed(Arc<dyn Clock>, i64);

impl Clock for Delayed {
    fn now_millis(&self) -> i64 {
        self.0.now_millis().saturating_sub(self.1)
    }
}

impl TimeSeriesEngine {
    /// Starts an engine that has a group of `metrics` for each `window_size`.
    pub fn create(
        name: &str,
        table_schema: SchemaRef,
        window_size: impl IntoIterator<Item = u64>,
        step: u64,
        metrics: impl IntoIterator<Item = impl IntoIterator<Item = impl Into<Metric>>>,
    ) -> TimeSeriesEngineBuilder {
        TimeSeriesEngineBuilder {
            name: name.into(),
            table_schema,
            window_size: window_size.into_iter().collect(),
            step,
            metrics: metrics.into_iter().map(|group| group.into_iter().map(Into::into).collect()).collect(),
            job: Job::builder().origin("first-row"),
            clock: Arc::new(SystemClock),
            outputs: vec![],
            output_handler: None,
            fill: vec![],
            optional: Optional::default(),
        }
    }
}

impl TimeSeriesEngineBuilder {
    fn with_job(self, change: impl FnOnce(JobBuilder) -> JobBuilder) -> Self {
        Self { job: change(self.job), ..self }
    }

    /// The time column, or a date column and a time-of-day column.
    pub fn time_col(self, columns: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let quoted: Vec<_> =
            columns.into_iter().map(|name| format!("\"{}\"", name.as_ref().replace('"', "\"\""))).collect();
        self.with_job(|job| job.time(quoted.join(",")))
    }

    /// The columns to group by.
    pub fn key_col(self, columns: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.with_job(|job| columns.into_iter().fold(job, |job, name| job.key(name.as_ref())))
    }

    /// `"left"`, the default, or `"right"`.
    pub fn closed(self, side: &str) -> Self {
        self.with_job(|job| job.closed(side))
    }

    /// Whether the first window also aligns to steps above a minute; true by default.
    pub fn round_time(self, round: bool) -> Self {
        self.with_job(|job| job.round_time(round))
    }

    /// Makes a user's aggregate callable from the metrics.
    pub fn aggregate_function(self, function: impl Into<Arc<datafusion_expr::AggregateUDF>>) -> Self {
        self.with_job(|job| job.aggregate_function(function))
    }

    /// One rule for all metrics, or one for each: `none`, `null`, `ffill` or a constant.
    pub fn fill(mut self, rules: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.fill = rules.into_iter().map(Into::into).collect();
        self
    }

    /// The output tables. Several take the metrics in order, as many as each has columns for.
    pub fn outputs(mut self, sinks: impl IntoIterator<Item = Sink>) -> Self {
        self.outputs.extend(sinks);
        self
    }

    /// Takes the output in place of the `outputs`.
    pub fn output_handler(mut self, handler: impl FnMut(Message) -> Result<(), BoxedError> + Send + 'static) -> Self {
        self.output_handler = Some(Box::new(handler));
        self
    }

    /// Reads the wall clock from `clock`.
    pub fn clock(self, clock: Arc<dyn Clock>) -> Self {
        Self { clock, ..self }
    }

    fn check(&self) -> Result<()> {
        let mut letters = self.name.chars();
        if !letters.next().is_some_and(|c| c.is_ascii_alphabetic())
            || !letters.all(|c| c.is_ascii_alphanumeric() || c == '_')
        {
            refuse!("the name {:?} must be a letter, then letters, digits or _", self.name);
        }
        if self.window_size.is_empty() || self.window_size.len() != self.metrics.len() {
            refuse!(
                "metrics needs one group for each window_size, and has {} for {}",
                self.metrics.len(),
                self.window_size.len()
            );
        }
        let given = &self.optional;
        if self.outputs.is_empty() && self.output_handler.is_none() {
            refuse!("the output has nowhere to go; give outputs or an output_handler");
        }
        if given.snapshot_dir.is_some() != given.snapshot_interval_in_msg_count.is_some() {
            refuse!("snapshot_dir and snapshot_interval_in_msg_count go together");
        }
        if given.key_purge_filter.is_some() && given.key_purge_freq_in_sec.is_none() {
            refuse!("key_purge_filter needs key_purge_freq_in_sec");
        }
        Ok(())
    }

    fn job(&self) -> Result<Job> {
        let given = &self.optional;
        let system_time = given.use_system_time.unwrap_or(false);
        let mut job = self.job.clone().in_dolphindb_dialect().system_time(system_time);
        let probe = job.clone().origin("epoch").size("1d").metric("count(*)").build()?;
        let tick = Engine::new(&probe, self.table_schema.clone())?.tick_nanos();
        let span = |ticks: u64| format!("{}ns", i128::from(ticks) * i128::from(tick));

        let size = self.window_size.iter().copied().max().unwrap_or_default();
        for (&own, metric) in self
            .window_size
            .iter()
            .zip(&self.metrics)
            .flat_map(|(own, group)| group.iter().map(move |metric| (own, metric)))
        {
            job = job.metric(if own == size { metric.clone() } else { metric.clone().with_size(span(own)) });
        }
        let delay = given.accepted_delay.filter(|_| !system_time).unwrap_or(0);
        let by_start = given.use_window_start_time.unwrap_or(false) && given.sub_window.is_none();
        job = job.size(span(size)).step(span(self.step)).lateness(span(delay)).late_rule(if delay == 0 {
            "row"
        } else {
            "window"
        });
        job = job
            .label(if by_start { "start" } else { "end" })
            .elapsed(given.output_elapsed_microseconds.unwrap_or(false));
        job = job
            .set_all("force_trigger", given.force_trigger_time.map(span))?
            .set_all("update", given.update_time.map(span))?;
        job = job.set_all(
            "sub_window",
            given.sub_window.as_ref().map(|part| format!("{}..{}", span(part.start), span(part.end))),
        )?;

        let unfilled = job.clone().build()?;
        let names: Vec<_> = unfilled.stage.metrics.iter().flat_map(|metric| &metric.names).collect();
        let rules = self.fill.iter().filter(|rule| !rule.eq_ignore_ascii_case("none")).collect::<Vec<_>>();
        match rules[..] {
            [] => Ok(unfilled),
            [rule] if self.fill.len() == 1 => job.fill(rule).build(),
            _ if rules.len() == names.len() => names
                .iter()
                .zip(rules)
                .fold(job, |job, (name, rule)| job.fill(format!("\"{}\"={rule}", name.replace('"', "\"\""))))
                .build(),
            _ => refuse!("fill needs one rule, or one for each of the {} metrics and none of them 'none'", names.len()),
        }
    }

    /// Checks the parameters and builds the engine, from its snapshot if there is one.
    pub fn submit(mut self) -> Result<TimeSeriesEngine> {
        self.check()?;
        let job = self.job()?;
        let given = self.optional;
        let delay = given
            .accepted_delay
            .filter(|_| job.time.formula.is_none())
            .map_or(0, |delay| delay.try_into().unwrap_or(i64::MAX));
        let reports_each_batch = given.update_time == Some(0);
        let builder = Engine::builder(&job, self.table_schema)
            .threads(given.parallelism.unwrap_or(1))
            .clock(Arc::new(Delayed(self.clock.clone(), delay)))
            .reports_by_row(!reports_each_batch);

        let metrics: Vec<_> = job.stage.metrics.iter().flat_map(|metric| metric.names.clone()).collect();
        let mut stat =
            Stat { name: self.name, metrics, garbage_size: given.garbage_size.unwrap_or(5000), ..Stat::default() };
        if let Some(folder) = &given.snapshot_dir {
            std::fs::create_dir_all(folder)?;
        }
        let path = given.snapshot_dir.map(|folder| folder.join(format!("{}.snapshot", stat.name)));
        let engine = match path.as_ref().filter(|path| path.exists()) {
            None => builder.build()?,
            Some(path) => {
                let engine = builder.restore(&std::fs::read(path)?)?;
                let written = path.metadata()?.modified()?.duration_since(std::time::UNIX_EPOCH);
                stat.snapshot_row = Some(engine.stats().rows);
                stat.snapshot_time = written.ok().map(|since| since.as_millis() as i64);
                engine
            }
        };
        given
            .key_purge_filter
            .iter()
            .try_for_each(|filter| Engine::new(&job, engine.input_schema())?.purge_keys(filter).map(drop))?;

        let output = engine.output_schema();
        let leading = 1 + job.stage.keys.len() + usize::from(job.stage.elapsed);
        if let Some(mut handler) = self.output_handler {
            let schema = output.project(&Vec::from_iter(0..leading + stat.metrics.len()))?;
            let as_table = given.msg_as_table.unwrap_or(false);
            let message = move |batch: arrow_array::RecordBatch| {
                if as_table { Message::Table(batch) } else { Message::Columns(batch.columns().into()) }
            };
            self.outputs = vec![Sink::new(Arc::new(schema), move |batch| handler(message(batch)))];
        }
        let every_millis =
            given.key_purge_freq_in_sec.map(|seconds| seconds.saturating_mul(1000).try_into().unwrap_or(i64::MAX));
        Ok(TimeSeriesEngine {
            delivery: Delivery::new(self.outputs, &output, leading, stat.metrics.len())?,
            purge: every_millis.map(|every_millis| Purge {
                every_millis,
                filter: given.key_purge_filter,
                last: self.clock.now_millis(),
            }),
            snapshots: path.zip(given.snapshot_interval_in_msg_count),
            clock: self.clock,
            engine,
            reports_each_batch,
            stat,
        })
    }
}
