//! From stated options to a [`Job`]: every check that needs no schema.

use std::collections::BTreeMap;

use super::days::{Days, Ranges, WHOLE_DAY, parse_hours};
use super::duration::{Length, SECOND, Span};
use super::fill::StatedFill;
use super::lookup::StatedLookup;
use super::metric::{Formula, StatedMetric, split_top_level};
use super::rolling::{Ends, Extent, RollingShape};
use super::{Clocks, Dedupe, EventTime, GridShape, Job, JobBuilder, Label, Origin, Shape, Stage};
use crate::error::refuse;
use crate::time::{Ambiguous, Unit};
use crate::{Message, Result, message};

const GRID_ONLY: &[&str] = &[
    "size",
    "step",
    "closed",
    "origin",
    "offset",
    "round_time",
    "sub_window",
    "cumulative",
    "hours",
    "days",
    "holiday",
    "emit_early",
    "update",
    "fill",
    "fill_limit",
];

const ROLLING_ONLY: &[&str] = &["answer", "probe_time", "probe_time_unit", "probe_key", "event_where", "probe_where"];

const UNITS: &[(&str, Option<Unit>)] = &[
    ("", None),
    ("min", Some(Unit::Nanos(60 * SECOND))),
    ("s", Some(Unit::Nanos(SECOND))),
    ("ms", Some(Unit::Nanos(1_000_000))),
    ("us", Some(Unit::Nanos(1_000))),
    ("ns", Some(Unit::Nanos(1))),
    ("excel", Some(Unit::Excel)),
];

fn is_unbounded(text: Option<&String>) -> bool {
    text.is_some_and(|text| text.trim().eq_ignore_ascii_case("unbounded"))
}

/// The two sides of `TIME at time zone 'ZONE'`.
pub(crate) fn split_zone(text: &str) -> Option<(&str, &str)> {
    let (mut rest, zone) = text.trim_end().strip_suffix('\'')?.rsplit_once('\'')?;
    for word in ["zone", "time", "at"] {
        let (before, last) = rest.trim_end().rsplit_once(char::is_whitespace)?;
        rest = last.eq_ignore_ascii_case(word).then_some(before)?;
    }
    Some((rest.trim_end(), zone))
}

/// Reads options, and notes the canonical spelling of each that is not at its default.
struct Options<'a> {
    stated: &'a JobBuilder,
    identity: BTreeMap<String, Vec<String>>,
}

impl Options<'_> {
    fn last(&self, name: &str) -> Option<&String> {
        self.stated.values.get(name)?.last()
    }

    fn note(&mut self, name: &str, value: String) {
        self.identity.entry(name.into()).or_default().push(value);
    }

    fn list(&mut self, name: &str) -> Vec<String> {
        let values = self.stated.values.get(name).cloned().unwrap_or_default();
        for value in &values {
            self.note(name, value.clone());
        }
        values
    }

    fn text(&mut self, name: &str) -> Option<String> {
        self.list(name).pop()
    }

    fn span(&mut self, name: &str, parse: fn(&Message, &str) -> Result<Span>) -> Result<Option<Span>> {
        let span = self.last(name).map(|text| parse(&Message::option(name), text)).transpose()?;
        Ok(span.inspect(|span| self.note(name, span.canonical())))
    }

    /// The first choice is the default.
    fn choice<T: Copy>(&mut self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let Some(text) = self.last(name) else { return Ok(choices[0].1) };
        let Some(index) = choices.iter().position(|(word, _)| word.eq_ignore_ascii_case(text.trim())) else {
            let words: Vec<_> = choices.iter().map(|(word, _)| *word).filter(|word| !word.is_empty()).collect();
            refuse!(
                "{} is not known; use one of {}",
                Message::option(name).with_value(&format!("{text:?}")),
                words.join(", ")
            );
        };
        if index > 0 {
            self.note(name, choices[index].0.into());
        }
        Ok(choices[index].1)
    }

    fn switch(&mut self, name: &str) -> Result<bool> {
        self.choice(name, &[("false", false), ("true", true)])
    }

    /// Refuses each of `names` that is stated as something other than its default.
    fn exclude(&self, names: &[&str], with: Message, reason: &str) -> Result<()> {
        let is_default = |name: &str, value: &str| {
            matches!(
                (name, value),
                ("closed", "left")
                    | ("origin", "epoch")
                    | ("cumulative", "false")
                    | ("late_rule", "window")
                    | ("label", "both")
            )
        };
        match names.iter().find(|name| self.last(name).is_some_and(|value| !is_default(name, value))) {
            Some(name) => refuse!("{} does not go with {with}: {reason}; leave one out", Message::option(name)),
            None => Ok(()),
        }
    }

    fn rolling(&mut self, extent: Extent) -> Result<Shape> {
        let others = GRID_ONLY.iter().filter(|name| **name != "closed").chain(&["gap", "weight", "threshold", "label"]);
        self.exclude(&others.copied().collect::<Vec<_>>(), message!("--rolling"), "each row has a window of its own")?;
        self.note("rolling", extent.canonical());
        let ends = |start, end| Ends { start, end };
        let choices = [
            ("right", ends(false, true)),
            ("left", ends(true, false)),
            ("both", ends(true, true)),
            ("none", ends(false, false)),
        ];
        let answers_on_arrival = self.choice("answer", &[("complete", false), ("arrival", true)])?;
        if answers_on_arrival && matches!(&extent, Extent::Time { end, .. } if end.length.least_nanos() > 0) {
            refuse!("`--answer arrival` cannot see rows that have yet to come; end --rolling at 0 or before");
        }
        // These are read with the probes' side of the job.
        self.list("probe_time");
        self.list("probe_key");
        self.choice("probe_time_unit", UNITS)?;
        Ok(Shape::Rolling(Box::new(RollingShape {
            extent,
            closed: self.choice("closed", &choices)?,
            at: self.text("at"),
            answers_on_arrival,
            event_filter: self.text("event_where"),
            probe_filter: self.text("probe_where"),
        })))
    }

    /// Whether the windows of a grid are closed on the right.
    fn closed_right(&mut self) -> Result<bool> {
        if let Some(text) = self.last("closed").filter(|text| ["both", "none"].contains(&&*text.trim().to_lowercase()))
        {
            refuse!(
                "`--closed {text}` is for --rolling; on a grid a row is on one side of an edge, so use left or right"
            );
        }
        self.choice("closed", &[("left", false), ("right", true)])
    }

    fn shape(&mut self) -> Result<Shape> {
        if let Some(extent) = self.last("rolling").map(|text| Extent::parse(text)).transpose()? {
            return self.rolling(extent);
        }
        if self.last("at").is_some() {
            refuse!("--at chooses the rows that get a rolling window; add --rolling, or use --where to skip rows");
        }
        if let Some(name) = ROLLING_ONLY.iter().find(|name| self.last(name).is_some()) {
            refuse!(
                "{} is for a job with a window for each row; add --rolling, or leave it out",
                Message::option(name)
            );
        }
        match (self.text("weight"), self.text("threshold")) {
            (Some(weight), Some(threshold)) => {
                let timed = ["gap", "force_trigger", "late_rule"];
                self.exclude(
                    &[GRID_ONLY, &timed].concat(),
                    message!("--threshold"),
                    "a bar ends by its weight, not by time",
                )?;
                return Ok(Shape::Bars { weight, threshold });
            }
            (None, None) => {}
            _ => refuse!(
                "--weight and --threshold go together, as in `--weight qty` `--threshold 10000` (`--weight 1` counts rows)"
            ),
        }
        if let Some(gap) = self.span("gap", Span::positive)? {
            self.exclude(GRID_ONLY, message!("--gap"), "sessions have no grid, and no known end until they close")?;
            return Ok(Shape::Sessions { gap });
        }
        Ok(Shape::Grid(Box::new(self.grid()?)))
    }

    fn grid(&mut self) -> Result<GridShape> {
        let Some(size) = self.span("size", Span::positive)? else {
            refuse!(
                "the job has no windows; give --size (as in `--size 1m`), --rolling, --gap, or --weight with --threshold"
            );
        };
        let step = self.span("step", Span::positive)?.unwrap_or_else(|| size.clone());
        if step.length == size.length {
            self.identity.remove("step");
        }
        let round_time = self.choice("round_time", &[("true", true), ("false", false)])?;
        let origin = match self.last("origin").map(|text| text.trim().to_lowercase().replace('_', "-")).as_deref() {
            None | Some("epoch") => Origin::Epoch,
            Some("first-row") => {
                self.note("origin", "first-row".into());
                Origin::FirstRow { round_time }
            }
            Some(_) => Origin::At(self.text("origin").unwrap_or_default()),
        };
        let (hours, days) = self.calendar(&size, &step)?;
        if !hours.is_empty() {
            self.exclude(&["origin", "offset"], message!("--hours"), "the grid starts at each opening")?;
        }
        let sub_window = self.text("sub_window").map(|text| parse_sub_window(&text)).transpose()?;
        if sub_window.is_some() {
            self.exclude(&["cumulative"], message!("--sub-window"), "a sub-window is part of a tumbling window")?;
            if step.canonical() != size.canonical()
                && step.length.nanos().is_none_or(|nanos| Some(nanos) != size.length.nanos())
            {
                refuse!("--sub-window needs tumbling windows; leave out {step}");
            }
        }
        if self.last("emit_early").is_some() {
            self.exclude(&["update"], message!("--emit-early"), "both give early results")?;
        }
        Ok(GridShape {
            size,
            step,
            origin,
            offset: self.span("offset", Span::signed)?,
            sub_window,
            cumulative: self.switch("cumulative")?,
            hours,
            days,
            closed_right: self.closed_right()?,
            fill: StatedFill::parse_all(&self.list("fill"))?,
            fill_limit: self.fill_limit()?,
            emit_early: self.span("emit_early", Span::parse)?,
            update: self.span("update", Span::parse)?,
            keeps_elapsed_hours: false,
        })
    }

    fn fill_limit(&mut self) -> Result<Option<u64>> {
        let Some(text) = self.text("fill_limit") else { return Ok(None) };
        if self.last("fill").is_none() {
            refuse!("--fill-limit has nothing to limit; add --fill, as in `--fill null`");
        }
        match text.trim().parse() {
            Ok(limit) => Ok(Some(limit)),
            Err(_) => refuse!("`--fill-limit {text:?}` is not a count of windows; write one like 10"),
        }
    }

    fn calendar(&mut self, size: &Span, step: &Span) -> Result<(Ranges, Days)> {
        let stated = self.text("hours").map(|text| parse_hours(&message!("--hours"), &text)).transpose()?;
        let holidays = self.stated.values.get("holiday").map_or(&[][..], Vec::as_slice);
        let days =
            Days::parse(self.last("days").map(String::as_str), holidays, stated.as_deref().unwrap_or(&[WHOLE_DAY]))?;
        for (name, value) in days.canonical() {
            self.note(name, value);
        }
        if let Some(hours) = stated {
            return Ok((hours, days));
        }
        let has_other_hours = days.other_hours().next().is_some();
        match (size.length, step.length) {
            _ if days.are_all() => Ok((vec![], days)),
            (Length::Days(1), Length::Days(1)) if has_other_hours => Ok((vec![WHOLE_DAY], days)),
            (Length::Days(_), _) if !has_other_hours => Ok((vec![], days)),
            (Length::Elapsed(_) | Length::Days(1), _) => {
                refuse!("--days and --holiday need hours for {size}; add them, as in `--hours 00:00-24:00`")
            }
            _ => refuse!(
                "--days and --holiday choose the days on which windows open, and {size} spans many; use `--size 1d`, or leave \
                 those days' rows out with --where, as in \"extract(isodow from ts) < 6\""
            ),
        }
    }

    fn clocks(&mut self, system_time: bool) -> Result<Clocks> {
        let lateness = self.span_or_unbounded("lateness")?;
        Ok(Clocks {
            stream_clock: self.choice("clock", &[("key", false), ("stream", true)])? || system_time,
            lateness,
            is_lateness_stated: self.last("lateness").is_some(),
            row_rule: self.choice("late_rule", &[("window", false), ("row", true)])?,
            force_trigger: self.span("force_trigger", Span::parse)?,
            column: self.text("clock_column"),
        })
    }

    /// It is no part of the job's identity, so that a checkpoint that has met such a time can go on with it.
    fn ambiguous(&mut self) -> Result<Ambiguous> {
        let choices = [("", Ambiguous::Refused), ("earlier", Ambiguous::Earlier), ("later", Ambiguous::Later)];
        let choice = self.choice("ambiguous", &choices);
        self.identity.remove("ambiguous");
        choice
    }

    fn metrics(&mut self, shape: &Shape) -> Result<Vec<StatedMetric>> {
        let metrics = self
            .stated
            .metrics
            .iter()
            .map(|metric| metric.parse(&self.stated.functions))
            .collect::<Result<Vec<_>>>()?;
        if metrics.is_empty() {
            refuse!("the job has no metric; add one, as in `--metric 'count(*) as n'`");
        }
        for metric in &metrics {
            self.note("metric", metric.identity(shape));
        }
        Ok(metrics)
    }

    fn event_time(&mut self) -> Result<EventTime> {
        let formula = self.text("time");
        if self.switch("system_time")? {
            self.exclude(
                &["time", "time_unit", "clock_column", "probe_time", "probe_time_unit"],
                message!("--system-time"),
                "rows are stamped on arrival",
            )?;
        } else if formula.is_none() {
            refuse!("the job has no time; name the event time column with --time, or use --system-time");
        }
        let unit = self.choice("time_unit", UNITS)?;
        // No expression gives these a zone, so the time axis does.
        let zoned = formula.as_deref().and_then(split_zone);
        let zoned = zoned.filter(|(time, _)| unit == Some(Unit::Excel) || split_top_level(time, ',').len() > 1);
        Ok(EventTime {
            recorded_in: zoned.map(|(_, zone)| zone.into()),
            formula: zoned.map(|(time, _)| time.into()).or(formula.clone()),
            unit,
            tz: self.text("tz"),
            ambiguous: self.ambiguous()?,
            from: self.text("from"),
            until: self.text("until"),
        })
    }

    fn filter(&mut self) -> Result<Option<Formula>> {
        match (self.text("where"), &self.stated.filter) {
            (Some(_), Some(_)) => refuse!("where and where_expr are both given; join them into one"),
            (None, Some(expr)) => {
                let formula = Formula::Built(expr.clone());
                self.note("where", formula.spelled());
                Ok(Some(formula))
            }
            (text, None) => Ok(text.map(Formula::Sql)),
        }
    }

    fn dedupe(&mut self) -> Result<Option<Dedupe>> {
        let columns = self.list("dedupe");
        let stated = self.last("dedupe_for");
        if columns.is_empty() && stated.is_some() {
            refuse!("--dedupe-for has nothing to compare; add --dedupe with the column that tells rows apart");
        }
        if columns.is_empty() {
            return Ok(None);
        }
        let within = self.span_or_unbounded("dedupe_for")?;
        Ok(Some(Dedupe { columns, within }))
    }

    /// It is 0 unless it is stated, and `None` if it is unbounded.
    fn span_or_unbounded(&mut self, name: &str) -> Result<Option<Span>> {
        let span = match self.last(name) {
            text if is_unbounded(text) => None,
            text => Some(Span::parse(&Message::option(name), text.map_or("0", String::as_str))?),
        };
        self.note(name, span.as_ref().map_or("unbounded".into(), Span::canonical));
        Ok(span)
    }

    /// A table may change, or move, between runs, so only how it is matched is part of the job's identity.
    fn lookups(&mut self) -> Result<Vec<StatedLookup>> {
        let on = self.list("on");
        StatedLookup::pair(self.stated.values.get("lookup").map_or(&[], Vec::as_slice), &on)
    }

    fn keys(&mut self) -> Result<Vec<String>> {
        if self.switch("no_key")? {
            self.exclude(&["key"], message!("--no-key"), "a stage has keys or none")?;
            self.identity.remove("no_key");
        }
        Ok(self.list("key"))
    }

    fn stage(&mut self) -> Result<Stage> {
        let shape = self.shape()?;
        let stage = Stage {
            lookups: self.lookups()?,
            filter: self.filter()?,
            dedupe: self.dedupe()?,
            keys: self.keys()?,
            hold: if is_unbounded(self.last("hold")) { None } else { self.span("hold", Span::positive)? },
            metrics: self.metrics(&shape)?,
            shape,
            having: self.text("having"),
            label: self.choice("label", &[("both", Label::Both), ("start", Label::Start), ("end", Label::End)])?,
            elapsed: self.switch("elapsed")?,
            over: None,
        };
        stage.with_over_apart(self.stated)
    }
}

impl Job {
    /// One stage by itself.
    pub(super) fn parse(stated: JobBuilder) -> Result<Self> {
        let mut options = Options { stated: &stated, identity: BTreeMap::new() };
        let time = options.event_time()?;
        let stage = options.stage()?;
        let clocks = options.clocks(time.formula.is_none())?;
        Ok(Self { graph: None, identity: options.identity, stated, time, clocks, stage, side: None })
    }
}

fn parse_sub_window(text: &str) -> Result<(Span, Span)> {
    let Some((low, high)) = text.split_once("..") else {
        refuse!("`--sub-window {text:?}` is not A..B; write one like 0s..10s");
    };
    Ok((Span::parse(&message!("--sub-window"), low)?, Span::parse(&message!("--sub-window"), high)?))
}
