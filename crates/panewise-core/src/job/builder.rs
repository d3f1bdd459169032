//! The job's vocabulary. Each option is declared here once, and reaches the builder, the flags,
//! job files, Python and SQL from this table.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::RecordBatch;
use datafusion_expr::{AggregateUDF, Expr, ScalarUDF};

use super::stages::Place;
use super::{Job, Metric};
use crate::error::refuse;
use crate::expr::{Dialect, Functions};
use crate::message::Spelling;
use crate::{Result, names};

/// A value for an option: its text as on the command line, or a typed equivalent.
pub trait OptionValue {
    /// The value as the command line would spell it.
    fn into_text(self) -> String;
}

macro_rules! displayed_values {
    ($($kind:ty),*) => {$(
        impl OptionValue for $kind {
            fn into_text(self) -> String {
                self.to_string()
            }
        }
    )*};
}
displayed_values!(&str, String, &String, bool, i32, i64, u32, u64, usize, f64);

impl OptionValue for std::time::Duration {
    fn into_text(self) -> String {
        format!("{}ns", self.as_nanos())
    }
}

/// How an option is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OptionKind {
    /// On or off.
    Switch,
    /// One value; a later one replaces it.
    Single,
    /// Any number of values.
    Repeated,
}

/// The description of one job option, for front ends. See [`JobBuilder::OPTIONS`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct JobOption {
    /// The name, with underscores.
    pub name: &'static str,
    /// How it is given.
    pub kind: OptionKind,
    /// A placeholder for the value.
    pub value: &'static str,
    /// One sentence about it.
    pub help: &'static str,
}

/// Collects the options of a [`Job`]. Values are checked by [`build`](Self::build).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct JobBuilder {
    pub(super) values: BTreeMap<&'static str, Vec<String>>,
    pub(super) metrics: Vec<Metric>,
    pub(super) filter: Option<Arc<Expr>>,
    pub(super) functions: Functions,
    pub(super) spelling: Spelling,
    /// The columns that a reader was told are text.
    pub(super) stated_text: Vec<String>,
    /// The rows of the tables that `lookup` names.
    pub(super) tables: BTreeMap<String, RecordBatch>,
    pub(super) place: Place,
    /// The stages that follow this one. They have none of their own.
    pub(super) later: Vec<JobBuilder>,
}

/// What Polars and pandas call the options.
const FOREIGN_OPTIONS: &[(&[&str], &str)] = &[
    (&["every", "freq", "rule"], "size, or step where windows overlap"),
    (&["period"], "size"),
    (&["by", "group_by"], "key"),
    (&["index_column"], "time"),
    (&["agg"], "metric"),
];

macro_rules! options {
    ($($method:ident $name:literal $kind:ident $value:literal $help:literal)*) => {
        impl JobBuilder {
            /// Every option that [`set`](Self::set) takes.
            pub const OPTIONS: &[JobOption] = &[
                JobOption {
                    name: "metric",
                    kind: OptionKind::Repeated,
                    value: "[SIZE: ]EXPR [as NAME]",
                    help: "What to compute for each key and window, in SQL; in a rolling job, * is all of the row's other columns",
                },
                $(JobOption { name: $name, kind: OptionKind::$kind, value: $value, help: $help }),*
            ];
            $(
                #[doc = concat!($help, " (`", $value, "`).")]
                pub fn $method(self, value: impl OptionValue) -> Self {
                    self.put($name, OptionKind::$kind, value.into_text())
                }
            )*
        }
    };
}

options! {
    time "time" Single "EXPR" "Event time: a column, an expression, or DATE,TIME"
    time_unit "time_unit" Single "min|s|ms|us|ns|excel" "What a numeric time column counts since 1970 UTC, or excel for serial dates"
    system_time "system_time" Switch "true|false" "Stamp rows on arrival instead of reading a time column"
    key "key" Repeated "COL|EXPR [as NAME]" "A column or an expression to group by; give it again for more"
    no_key "no_key" Switch "true|false" "In a later stage, put all rows together instead of keeping the keys of the stage before"
    dedupe "dedupe" Repeated "COL|*" "Drop a row that has the same values in these columns as an earlier one of its key and time"
    dedupe_for "dedupe_for" Single "DURATION|unbounded" "How far apart in time two rows can be and still be duplicates; 0 by default"
    lookup "lookup" Repeated "PATH" "A small table: each row gets the other columns of its match in it"
    on "on" Repeated "COL[=ITS_COL]" "The column by which a row finds its match in the look-up table"
    r#where "where" Single "EXPR" "Skip the rows for which this is not true"
    having "having" Single "EXPR" "Output only the rows for which this is true; it sees the metrics by name"
    from "from" Single "TIME" "Output the windows from this time on"
    until "until" Single "TIME" "Skip rows at or after this time"
    size "size" Single "DURATION" "The length of a window"
    step "step" Single "DURATION" "How often a window starts; the size by default"
    gap "gap" Single "DURATION" "Session windows, which end after this long without a row"
    rolling "rolling" Single "DURATION|A..B|unbounded|Nrows" "A window for each row: the time before it, between two offsets from it, or its last rows"
    at "at" Single "EXPR" "In a rolling job, the rows that get a window; the others are what the windows hold"
    answer "answer" Single "complete|arrival" "When a row of a rolling job is answered: once its window is complete (the default), or at once"
    probe_time "probe_time" Single "EXPR" "The event time of the probes, where it differs from the events'"
    probe_time_unit "probe_time_unit" Single "min|s|ms|us|ns|excel" "What a numeric time of the probes counts, where that differs"
    probe_key "probe_key" Repeated "COL|EXPR [as NAME]" "A key of the probes, where they differ from the events'; one for each key"
    event_where "event_where" Single "EXPR" "Skip the events for which this is not true"
    probe_where "probe_where" Single "EXPR" "Skip the probes for which this is not true"
    closed "closed" Single "left|right|both|none" "Which edge belongs to a window; left by default, and right in a rolling job"
    origin "origin" Single "epoch|first-row|TIME" "Where the grid of windows lies; epoch by default"
    offset "offset" Single "DURATION" "Added to the origin; may be negative"
    round_time "round_time" Single "true|false" "Whether a first-row origin also aligns to long steps; true by default"
    sub_window "sub_window" Single "A..B" "Use only the part from start + A to start + B of each tumbling window"
    cumulative "cumulative" Switch "true|false" "Windows grow by one step up to the size, then start over"
    tz "tz" Single "ZONE" "The time zone of windows, expressions and output; the column's by default"
    ambiguous "ambiguous" Single "earlier|later" "Which instant a local time is that the clocks showed twice or skipped; refused by default"
    hours "hours" Single "HH:MM-HH:MM,..." "Trading hours: the grid restarts at each opening and is cut at each close"
    days "days" Single "mon-fri" "The weekdays on which hours, or windows counted in days, open"
    holiday "holiday" Repeated "DATE[=HOURS]" "A day that is closed, or has other hours; give it again for more"
    weight "weight" Single "EXPR" "What a row adds towards the threshold; 1 counts rows"
    threshold "threshold" Single "NUMBER" "End a bar when its total weight reaches this"
    clock "clock" Single "key|stream" "Whose greatest event time closes windows; key by default"
    lateness "lateness" Single "DURATION|unbounded" "How long windows wait for rows that are out of order"
    late_rule "late_rule" Single "window|row" "A row is late when its window has closed (the default), or when it is behind the watermark"
    force_trigger "force_trigger" Single "DURATION" "Close a quiet key's windows once the stream is this far past them"
    emit_early "emit_early" Single "DURATION" "Close windows this much sooner"
    update "update" Single "DURATION" "Also report open windows this often in event time; 0 for every row"
    fill "fill" Repeated "[NAME=]RULE" "Output empty windows too: null, a constant, ffill, ffill(OTHER) or linear"
    fill_limit "fill_limit" Single "N" "Fill at most this many windows after a full one"
    hold "hold" Single "DURATION" "How long a value lasts in twavg, increase and their like; until the next by default"
    label "label" Single "both|start|end" "Which bounds are output; both by default"
    elapsed "elapsed" Switch "true|false" "Add elapsed_us, the time from a window's closing to its output"
    clock_column "clock_column" Single "COL" "For a share of a larger stream: the column that holds the stream clock before each row"
}

impl JobBuilder {
    fn put(mut self, name: &'static str, kind: OptionKind, value: String) -> Self {
        let values = self.values.entry(name).or_default();
        if kind != OptionKind::Repeated {
            values.clear();
        }
        values.push(value);
        self
    }

    /// Adds a metric: text such as `"avg(price) as mean"`, an [`Expr`], or a [`Metric`].
    pub fn metric(mut self, metric: impl Into<Metric>) -> Self {
        self.metrics.push(metric.into());
        self
    }

    /// Skips the rows for which `filter` is not true: the `where` option as an [`Expr`].
    pub fn where_expr(mut self, filter: Expr) -> Self {
        self.filter = Some(Arc::new(filter));
        self
    }

    /// [`lookup`](Self::lookup) for a table that is in memory. Messages call it `name`.
    ///
    /// ```
    /// # use std::sync::Arc;
    /// # use panewise::arrow::array::*;
    /// let text = |values: Vec<&str>| Arc::new(StringArray::from(values)) as ArrayRef;
    /// let symbols = RecordBatch::try_from_iter([("sym", text(vec!["XOM"])), ("sector", text(vec!["energy"]))])?;
    /// let trades = RecordBatch::try_from_iter([("t", text(vec!["2024-03-04"])), ("sym", text(vec!["XOM"]))])?;
    /// let job = panewise::Job::builder().time("t").lookup_table("symbols", symbols).on("sym");
    /// let job = job.key("sector").size("1d").metric("count(*)").build()?;
    ///
    /// let mut engine = panewise::Engine::new(&job, trades.schema())?;
    /// engine.push(&trades)?.into_batch()?;
    /// assert_eq!(&engine.flush()?.into_batch()?["sector"], &text(vec!["energy"]));
    /// # Ok::<(), panewise::Error>(())
    /// ```
    pub fn lookup_table(self, name: &str, rows: RecordBatch) -> Self {
        self.with_table(name, rows).lookup(name)
    }

    /// Gives the rows of a table that some stage's `lookup` names.
    pub(crate) fn with_table(mut self, name: &str, rows: RecordBatch) -> Self {
        self.tables.insert(name.into(), rows);
        self
    }

    /// Adds a stage that reads the output of the one before, or of its [`source`](Self::source). Options that are set
    /// afterwards are still those of the first stage. [`Job::then`] has an example.
    pub fn then(mut self, mut stage: JobBuilder) -> Self {
        let following = std::mem::take(&mut stage.later);
        self.later.push(stage);
        self.later.extend(following);
        self
    }

    /// Names this stage, for messages and for the [`source`](Self::source) of later ones.
    pub fn name(mut self, name: &str) -> Self {
        self.place.name = Some(name.into());
        self
    }

    /// Has this stage read the output of the earlier one that has this [`name`](Self::name), or the job's `"input"`.
    pub fn source(mut self, name: &str) -> Self {
        self.place.source = Some(name.into());
        self
    }

    /// Has this stage give its rows to [`Output::of_stages`](crate::Output::of_stages), as the last one always does.
    pub fn with_output(mut self) -> Self {
        self.place.has_output = true;
        self
    }

    /// Makes a user's aggregate callable from SQL text. It hides a built-in one of the same name.
    pub fn aggregate_function(mut self, function: impl Into<Arc<AggregateUDF>>) -> Self {
        self.functions.aggregates.push(function.into());
        self
    }

    /// Makes a user's scalar function callable from SQL text.
    pub fn scalar_function(mut self, function: impl Into<Arc<ScalarUDF>>) -> Self {
        self.functions.scalars.push(function.into());
        self
    }

    /// Reads SQL text as DolphinDB does, where that differs.
    pub(crate) fn in_dolphindb_dialect(mut self) -> Self {
        self.functions.dialect = Dialect::DolphinDb;
        self
    }

    /// Orders these text columns by letter, whatever they hold.
    pub(crate) fn with_stated_text(mut self, columns: Vec<String>) -> Self {
        self.stated_text = columns;
        self
    }

    /// For a front end: how messages about this job write its options. By default they are methods.
    pub fn spelling(mut self, spelling: Spelling) -> Self {
        self.spelling = spelling;
        self
    }

    /// Sets an option by name. Dashes may stand for underscores, and a repeated option's name may be plural.
    ///
    /// ```
    /// let builder = panewise::Job::builder().set("late-rule", "row")?.set("keys", "sym")?;
    /// assert!(builder.set("sise", "1m").unwrap_err().to_string().contains("size"));
    /// # Ok::<(), panewise::Error>(())
    /// ```
    pub fn set(self, name: &str, value: impl OptionValue) -> Result<Self> {
        let option = Self::option(name)?;
        Ok(match option.name {
            "metric" => self.metric(value.into_text()),
            _ => self.put(option.name, option.kind, value.into_text()),
        })
    }

    /// Replaces all the values of an option. With no values it is unstated again.
    pub fn set_all(mut self, name: &str, values: impl IntoIterator<Item = impl OptionValue>) -> Result<Self> {
        let option = Self::option(name)?;
        let values = values.into_iter().collect::<Vec<_>>();
        if values.len() > 1 && option.kind != OptionKind::Repeated {
            refuse!("{} takes one value, not a list", option.name);
        }
        self.values.remove(option.name);
        if option.name == "metric" {
            self.metrics.clear();
        }
        values.into_iter().try_fold(self, |builder, value| builder.set(name, value))
    }

    /// [`set_all`](Self::set_all), but it refuses to replace other values, for a front end that can repeat a name.
    ///
    /// ```
    /// let builder = panewise::Job::builder().set_once("key", ["sym"])?;
    /// assert!(builder.set_once("keys", ["venue"]).is_err());
    /// # Ok::<(), panewise::Error>(())
    /// ```
    pub fn set_once(self, name: &str, values: impl IntoIterator<Item = impl OptionValue>) -> Result<Self> {
        let option = Self::option(name)?.name;
        let earlier = self.values.get(option).cloned();
        let had_metrics = option == "metric" && !self.metrics.is_empty();
        let builder = self.set_all(name, values)?;
        if had_metrics || (earlier.is_some() && earlier.as_ref() != builder.values.get(option)) {
            refuse!("{option} is given twice; give it once, with a list if it takes several");
        }
        Ok(builder)
    }

    fn option(name: &str) -> Result<&'static JobOption> {
        let name = name.replace('-', "_");
        if let Some((_, own)) = FOREIGN_OPTIONS.iter().find(|(foreign, _)| foreign.contains(&&*name)) {
            refuse!("there is no option {name:?}; here that is {own}");
        }
        let is_plural =
            |option: &&JobOption| option.kind == OptionKind::Repeated && name.strip_suffix('s') == Some(option.name);
        let known: Vec<_> = Self::OPTIONS.iter().map(|option| option.name).collect();
        Self::OPTIONS
            .iter()
            .find(is_plural)
            .map_or_else(|| Ok(&Self::OPTIONS[names::find("option", &known, &name)?]), Ok)
    }

    /// Checks everything that can be checked without the input's schema.
    pub fn build(self) -> Result<Job> {
        let spelling = self.spelling;
        Job::of_stages(self).map_err(|error| error.spelled(spelling))
    }
}
