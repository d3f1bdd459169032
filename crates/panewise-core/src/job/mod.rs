//! What to compute: the options, parsed and checked against each other.

mod builder;
pub(crate) mod days;
pub(crate) mod duration;
pub(crate) mod fill;
pub(crate) mod key;
pub(crate) mod lookup;
pub(crate) mod metric;
pub(crate) mod over;
mod parse;
pub(crate) mod rolling;
mod selector;
mod side;
pub(crate) mod spelled;
pub(crate) mod stages;
pub(crate) mod window_call;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::Schema;
pub use builder::{JobBuilder, JobOption, OptionKind, OptionValue};
use days::{Days, Ranges};
use duration::{DAY, Length, Span};
use fill::StatedFill;
use lookup::StatedLookup;
pub use metric::Metric;
use metric::{Formula, StatedMetric, split_top_level};
use over::Over;
pub(crate) use parse::split_zone;
use rolling::RollingShape;
use stages::Graph;

use crate::Result;
use crate::expr::Functions;
use crate::message::Spelling;
use crate::sides::Side;
use crate::time::grammar::is_wall_time;
use crate::time::{Ambiguous, Unit};

/// A checked description of what to compute. An [`Engine`](crate::Engine) binds it to a schema.
///
/// ```
/// let job = panewise::Job::builder()
///     .time("ts")
///     .key("sym")
///     .size("5m")
///     .step("1m")
///     .lateness("2s")
///     .metric("wavg(price, qty) as vwap")
///     .build()?;
/// assert_eq!(job.get("step"), ["1m"]);
/// # Ok::<(), panewise::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Job {
    /// All stages, if it has several. The other fields are those of the first.
    graph: Option<Arc<Graph>>,
    stated: JobBuilder,
    /// Each option that affects results, in one spelling: what makes two jobs the same.
    identity: BTreeMap<String, Vec<String>>,
    pub(crate) time: EventTime,
    pub(crate) clocks: Clocks,
    pub(crate) stage: Stage,
    /// If it is the job as one of two inputs sees it, with that one's time and keys.
    pub(crate) side: Option<Side>,
}

/// How the input's times are read, and which of them count.
#[derive(Clone, Debug)]
pub(crate) struct EventTime {
    /// `None` under system time.
    pub formula: Option<String>,
    /// The zone that ended `--time`, where that is a date and a time of day, or Excel's days.
    pub recorded_in: Option<String>,
    pub unit: Option<Unit>,
    pub tz: Option<String>,
    pub ambiguous: Ambiguous,
    pub from: Option<String>,
    pub until: Option<String>,
}

/// From rows to windows. It says nothing of where the rows come from, or how late they may be.
#[derive(Clone, Debug)]
pub(crate) struct Stage {
    pub lookups: Vec<StatedLookup>,
    pub filter: Option<Formula>,
    pub dedupe: Option<Dedupe>,
    pub keys: Vec<String>,
    pub shape: Shape,
    pub metrics: Vec<StatedMetric>,
    /// For how long a value is held; `None` for no limit.
    pub hold: Option<Span>,
    pub having: Option<String>,
    pub label: Label,
    pub elapsed: bool,
    /// What is computed from all keys' rows. `metrics`, `having` and `label` are then those of the rows that it takes.
    pub over: Option<Over>,
}

/// Which rows are duplicates.
#[derive(Clone, Debug)]
pub(crate) struct Dedupe {
    pub columns: Vec<String>,
    /// How far apart they can be; `None` for no limit.
    pub within: Option<Span>,
}

impl Dedupe {
    /// Whether it compares all columns.
    pub fn is_star(&self) -> bool {
        self.columns.iter().any(|column| column.trim() == "*")
    }

    /// Whether rows of different times can be duplicates.
    pub fn spans_time(&self) -> bool {
        self.within.as_ref().is_none_or(|within| within.length.least_nanos() > 0)
    }
}

impl Stage {
    pub fn grid(&self) -> Option<&GridShape> {
        if let Shape::Grid(grid) = &self.shape { Some(grid) } else { None }
    }

    pub fn fill(&self) -> &[StatedFill] {
        self.grid().map_or(&[], |grid| &grid.fill)
    }

    pub fn update(&self) -> Option<&Span> {
        self.grid()?.update.as_ref()
    }
}

/// A kind of window, with the options that only it has.
#[derive(Clone, Debug)]
pub(crate) enum Shape {
    Grid(Box<GridShape>),
    Sessions { gap: Span },
    Bars { weight: String, threshold: String },
    Rolling(Box<RollingShape>),
}

#[derive(Clone, Debug)]
pub(crate) struct GridShape {
    pub size: Span,
    pub step: Span,
    pub origin: Origin,
    pub offset: Option<Span>,
    pub sub_window: Option<(Span, Span)>,
    pub cumulative: bool,
    /// Empty if the grid does not restart.
    pub hours: Ranges,
    pub days: Days,
    pub closed_right: bool,
    pub fill: Vec<StatedFill>,
    pub fill_limit: Option<u64>,
    pub emit_early: Option<Span>,
    pub update: Option<Span>,
    /// Whether steps of hours are elapsed time in any zone, as they are in a snapshot that was begun so.
    pub keeps_elapsed_hours: bool,
}

impl GridShape {
    /// The nanoseconds after which its bounds repeat, if it steps by hours and those have a place on a local clock.
    /// Steps such as 7m have none, and an origin with an offset asks for elapsed time.
    pub fn clock_period(&self) -> Option<i64> {
        let is_local = match &self.origin {
            Origin::Epoch => true,
            Origin::FirstRow { .. } => false,
            Origin::At(text) => is_wall_time(text),
        };
        let period = match (self.size.length, self.step.length) {
            (Length::Elapsed(size), Length::Elapsed(_)) if self.cumulative => size,
            (_, Length::Elapsed(step)) => step,
            _ => return None,
        };
        let period = i64::try_from(period).ok()?;
        (is_local && (DAY % period == 0 || period % DAY == 0)).then_some(period)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Origin {
    Epoch,
    FirstRow { round_time: bool },
    At(String),
}

/// When windows close, and which rows are late.
#[derive(Clone, Debug)]
pub(crate) struct Clocks {
    pub stream_clock: bool,
    /// `None` when unbounded.
    pub lateness: Option<Span>,
    /// Unless it is, no row may be dropped as late.
    pub is_lateness_stated: bool,
    pub row_rule: bool,
    pub force_trigger: Option<Span>,
    /// The column in which a host gives the stream's clock.
    pub column: Option<String>,
}

/// Which bounds of a window are output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Label {
    /// `window_start` and `window_end`.
    Both,
    /// `window_start` alone.
    Start,
    /// `window_end` alone.
    End,
}

impl Job {
    /// Starts a job with no options.
    pub fn builder() -> JobBuilder {
        JobBuilder::default()
    }

    /// A builder that holds this job's options, to make a variant of it.
    pub fn to_builder(&self) -> JobBuilder {
        self.graph.as_ref().map_or(&self.stated, |graph| graph.stated()).clone()
    }

    /// This job with one more stage, which reads the output of the last. It has that one's keys, and its time from
    /// that one's windows.
    ///
    /// ```
    /// use panewise::Job;
    ///
    /// let bars = Job::builder().time("ts").key("sym").size("1m").metric("last(price) as close").build()?;
    /// let trend = bars.then(Job::builder().rolling("20rows").metric("close / avg(close) - 1 as move"))?;
    /// assert!(trend.then(Job::builder().size("1h").lateness("1m").metric("max(move)")).is_err());
    /// # Ok::<(), panewise::Error>(())
    /// ```
    pub fn then(&self, stage: JobBuilder) -> Result<Self> {
        self.to_builder().then(stage).build()
    }

    /// The text stated for an option other than `metric`, to show it or hand it on; none if it was left out.
    pub fn get(&self, option: &str) -> &[String] {
        self.stated.values.get(option).map_or(&[], Vec::as_slice)
    }

    /// The event time as it was stated, or `None` under system time.
    ///
    /// ```
    /// let job = panewise::Job::builder().time("ts").key("sym").rolling("5m").metric("avg(price)").build()?;
    /// assert_eq!((job.time(), job.keys().len(), job.is_rolling()), (Some("ts"), 1, true));
    /// # Ok::<(), panewise::Error>(())
    /// ```
    pub fn time(&self) -> Option<&str> {
        self.stated.values.get("time")?.last().map(String::as_str)
    }

    /// Whether the event time is a number with a unit.
    pub fn has_time_unit(&self) -> bool {
        self.time.unit.is_some()
    }

    /// The keys as they were stated.
    pub fn keys(&self) -> &[String] {
        &self.stage.keys
    }

    /// Whether each row gets a window of its own.
    pub fn is_rolling(&self) -> bool {
        matches!(self.stage.shape, Shape::Rolling(_))
    }

    /// In a rolling job, the condition that tells the rows which get a window from the others.
    pub fn probe_condition(&self) -> Option<&str> {
        if let Shape::Rolling(rolling) = &self.stage.shape { rolling.at.as_deref() } else { None }
    }

    /// Whether it has `from` or `until`.
    pub fn has_range(&self) -> bool {
        self.time.from.is_some() || self.time.until.is_some()
    }

    /// Whether it states a lateness, without which no row may be dropped as late.
    pub fn states_lateness(&self) -> bool {
        self.clocks.is_lateness_stated
    }

    /// Which bounds of a window it outputs.
    pub fn label(&self) -> Label {
        self.stage.over.as_ref().map_or(self.stage.label, |over| over.label)
    }

    /// How messages about it write its options.
    pub fn spelling(&self) -> Spelling {
        self.stated.spelling
    }

    /// This job with an unstated lateness taken as unbounded, for tables that have no order of their own.
    pub fn for_unordered_input(&self) -> Result<Self> {
        if self.reading_input().any(|stage| !stage.clocks.is_lateness_stated) && self.time.formula.is_some() {
            return self.to_builder().lateness("unbounded").build();
        }
        Ok(self.clone())
    }

    /// Whether the job may read a column of this name, for a reader that has no schema yet.
    pub fn mentions(&self, column: &str) -> bool {
        self.reading_input().any(|stage| stage.mentions_itself(column))
    }

    fn mentions_itself(&self, column: &str) -> bool {
        if self.stage.dedupe.as_ref().is_some_and(Dedupe::is_star) {
            return true;
        }
        if self.stage.metrics.iter().flat_map(|metric| &metric.selector).any(|selector| selector.matches(column)) {
            return true;
        }
        if self.side != Some(Side::Events) && self.stage.metrics.iter().any(StatedMetric::is_star) {
            return true;
        }
        let column = column.to_lowercase();
        let is_word = |c: char| c.is_alphanumeric() || c == '_';
        let has_column = |text: &str| {
            let mut places = text.match_indices(&column).map(|(at, _)| at);
            places.any(|at| !text[..at].ends_with(is_word) && !text[at + column.len()..].starts_with(is_word))
                // In a quoted name, a quote is written twice.
                || ["\"", "`"].iter().any(|quote| column.contains(quote) && text.contains(&column.replace(quote, &quote.repeat(2))))
        };
        let options = ["time", "key", "metric", "where", "having", "weight", "at", "clock_column"]
            .iter()
            .chain(&["probe_time", "probe_key", "event_where", "probe_where", "dedupe", "on"])
            .filter_map(|name| self.identity.get(*name));
        options.flatten().any(|text| has_column(&text.to_lowercase()))
    }

    /// The expressions of `--time`: one, a date and a time of day, or none under system time.
    pub(crate) fn time_parts(&self, input: &Schema) -> Vec<&str> {
        match self.time.formula.as_deref() {
            None => vec![],
            Some(name) if crate::find_column(input, name).is_ok() => vec![name],
            Some(text) => split_top_level(text, ','),
        }
    }

    pub(crate) fn functions(&self) -> &Functions {
        &self.stated.functions
    }

    /// The names of its look-up tables.
    pub(crate) fn lookups(&self) -> impl Iterator<Item = &str> {
        self.stage.lookups.iter().map(|lookup| lookup.table.as_str())
    }

    /// The rows of the table that `lookup` calls `name`, if they have been given.
    pub(crate) fn table(&self, name: &str) -> Option<&RecordBatch> {
        self.stated.tables.get(name)
    }

    pub(crate) fn stated_text(&self) -> &[String] {
        &self.stated.stated_text
    }

    /// This job on the grid that it had in snapshots before version 3.
    pub(crate) fn keeping_elapsed_hours(mut self) -> Self {
        if let Shape::Grid(grid) = &mut self.stage.shape {
            grid.keeps_elapsed_hours = true;
        }
        self
    }

    pub(crate) fn identity(&self) -> &BTreeMap<String, Vec<String>> {
        &self.identity
    }

    /// The identity in a snapshot of version 1, which has an `Expr` as DataFusion displays it.
    pub(crate) fn displayed_identity(&self) -> BTreeMap<String, Vec<String>> {
        let mut identity = self.identity.clone();
        identity.insert("metric".into(), self.stage.metrics.iter().map(StatedMetric::displayed).collect());
        identity.extend(self.stage.filter.iter().map(|filter| ("where".into(), vec![filter.to_string()])));
        identity
    }
}
