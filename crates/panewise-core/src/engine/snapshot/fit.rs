//! How a snapshot fits the job that restores it. That may differ from its own only where no state is falsified.

use std::collections::BTreeSet;

use super::container::damaged;
use super::header::{Header, Identity, SavedCall, SavedRange, identity, ranges};
use super::table::of_another_schema;
use super::{version1, version2};
use crate::job::duration::Span;
use crate::plan::{Cover, Length, Plan, Windows};
use crate::watermark::{NEVER, Rule};
use crate::{Error, Message, Result, message};

/// What may differ between a stage and its snapshot.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::engine) enum Leeway {
    None,
    /// Another stage has taken in its rows, so those that it still gives must mean what they did.
    Read,
    Unread,
}

pub(super) struct Fit {
    /// For each call, the number of its saved state. `None` for one that has been added.
    pub numbers: Vec<Option<usize>>,
    /// For each call, the stream's clock when it was added, if that was to a job under way.
    pub added_at: Vec<Option<i64>>,
    /// For each range, which of a key's saved cursors is its own. `None` for one that has been added.
    pub cursors: Vec<Option<usize>>,
    /// The rule of the snapshot's lateness, if that was less.
    pub earlier_rule: Option<Rule>,
    /// What to add to each key's clock, so that its watermark stays where it was.
    pub clock_shift: i64,
    /// The first instant of the first day whose hours have changed.
    pub changed_day: Option<i64>,
}

fn refusal(cause: Message) -> Error {
    Error::Snapshot(message!("the snapshot is of another job: {cause}; restore the old job, or start afresh"))
}

/// For a day whose hours change, although the state looks ahead to it.
pub(super) fn day_too_near() -> Error {
    refusal(message!("a --holiday may change only for a day after that of the next window"))
}

/// What a snapshot has of one call.
#[derive(Clone, Copy)]
struct Found {
    /// That of its state.
    number: usize,
    added_at: Option<i64>,
}

struct Comparison<'a> {
    plan: &'a Plan,
    header: &'a Header,
    own: Identity,
    version: u32,
    leeway: Leeway,
}

impl Fit {
    pub fn of(plan: &Plan, header: &Header, version: u32, leeway: Leeway) -> Result<Self> {
        let own = if version == 1 { plan.job.displayed_identity() } else { identity(plan) };
        let comparison = Comparison { plan, header, own, version, leeway };
        comparison.check_options()?;
        if header.tick != plan.axis.tick {
            return Err(of_another_schema("the time column's unit differs; cast it to the old one"));
        }
        let calls = comparison.calls()?;
        let added_at = |call: &Option<Found>| call.map_or(header.clock, |found| found.added_at);
        let earlier_rule = comparison.earlier_rule()?;
        let lags = earlier_rule.and_then(|earlier| earlier.key_lag.zip(plan.rule.key_lag));
        Ok(Self {
            numbers: calls.iter().map(|call| call.map(|found| found.number)).collect(),
            added_at: calls.iter().map(added_at).collect(),
            cursors: comparison.cursors()?,
            earlier_rule,
            clock_shift: lags.map_or(0, |(earlier, now)| now - earlier),
            changed_day: comparison.changed_day()?,
        })
    }

    pub fn shifted(&self, clock: i64) -> i64 {
        if clock == NEVER { clock } else { clock.saturating_add(self.clock_shift) }
    }

    pub fn has_added_calls(&self) -> bool {
        self.numbers.contains(&None)
    }
}

impl Comparison<'_> {
    /// An option's values in `identity`, spelled so that they can be compared.
    fn values(&self, identity: &Identity, name: &str) -> Vec<String> {
        let values = identity.get(name).into_iter().flatten();
        values.map(|value| if self.version < 3 { version2::respelled(name, value) } else { value.clone() }).collect()
    }

    fn differs(&self, name: &str) -> bool {
        let saved = &self.header.job;
        saved.get(name) != self.own.get(name) && self.values(saved, name) != self.values(&self.own, name)
    }

    /// Refuses the change of an option. `why` ends the sentence.
    fn refuse_change<T>(&self, name: &str, why: Message) -> Result<T> {
        let show = |identity: &Identity| identity.get(name).map_or("unstated".into(), |values| values.join("; "));
        Err(refusal(message!("{name} was {} and is now {}{why}", show(&self.header.job), show(&self.own))))
    }

    fn check_options(&self) -> Result<()> {
        for name in self.header.job.keys().chain(self.own.keys()).filter(|name| self.differs(name)) {
            let may_change = ["having", "lateness", "holiday", "metric"].contains(&name.as_str());
            // Version 1 does not say which state serves which call.
            if !may_change || self.leeway == Leeway::None || self.version == 1 {
                return self.refuse_change(name, Message::default());
            }
        }
        Ok(())
    }

    /// One for each call. It is `None` for one that is added now.
    fn calls(&self) -> Result<Vec<Option<Found>>> {
        let Self { plan, header, .. } = *self;
        let numbers = if self.version == 1 { version1::state_numbers(plan) } else { header.states.concat() };
        let has_same_metrics = !self.differs("metric");
        if has_same_metrics && header.selected != plan.metrics.selected {
            let was = header.selected.join(", ");
            let is = plan.metrics.selected.join(", ");
            return Err(of_another_schema(format_args!(
                "columns(…) gave {was} and now gives {is}; start afresh, or narrow the input"
            )));
        }
        if has_same_metrics && !self.differs("having") {
            if numbers.len() != plan.metrics.calls.len() {
                return Err(damaged("its states and its metrics do not agree"));
            }
            let added_at = |index: usize| header.calls.get(index).and_then(|call| call.added_at);
            return Ok(numbers
                .into_iter()
                .enumerate()
                .map(|(index, number)| Some(Found { number, added_at: added_at(index) }))
                .collect());
        }
        let saved = if self.version < 5 { self.calls_by_metric()? } else { header.calls.clone() };
        let find = |text: &String| {
            let mut calls = saved.iter().zip(&numbers);
            calls.find(|(call, _)| call.text == *text).map(|(call, &number)| Found { number, added_at: call.added_at })
        };
        let calls: Vec<_> = plan.metrics.call_texts.iter().map(find).collect();
        let added = (0..calls.len()).filter(|index| calls[*index].is_none()).collect();
        self.check_results(&added, saved.iter().map(|call| &call.text).eq(&plan.metrics.call_texts))?;
        Ok(calls)
    }

    /// The calls of a snapshot that lacks their texts. Only those of a metric that is still there get one.
    fn calls_by_metric(&self) -> Result<Vec<SavedCall>> {
        let Self { plan, header, .. } = *self;
        let is_plain = header.selected.is_empty() && plan.metrics.selected.is_empty();
        if !is_plain || plan.rolling().is_some() || plan.job.stage.over.is_some() {
            return Err(refusal("this one can change only once this version has saved it as it was".into()));
        }
        let results = |identity| [self.values(identity, "metric"), self.values(identity, "having")].concat();
        let own = results(&self.own);
        let mut calls = vec![];
        for (text, numbers) in results(&header.job).iter().zip(&header.states) {
            let metric = own.iter().position(|own| own == text);
            let all = plan.metrics.calls.iter().zip(&plan.metrics.call_texts);
            let mut texts = all.filter(|(call, _)| Some(call.metric) == metric).map(|(_, text)| text.clone());
            calls.extend(numbers.iter().map(|_| SavedCall { text: texts.next().unwrap_or_default(), added_at: None }));
        }
        Ok(calls)
    }

    /// Refuses metrics, or a condition, that the state cannot serve. `added` are the indices of calls that it lacks.
    fn check_results(&self, added: &BTreeSet<usize>, has_same_calls: bool) -> Result<()> {
        let Self { plan, header, .. } = *self;
        let name = if self.differs("metric") { "metric" } else { "having" };
        let saved_metrics = self.values(&header.job, "metric");
        let has_only_dropped = self.values(&self.own, "metric").iter().all(|metric| saved_metrics.contains(metric));
        if self.leeway == Leeway::Read && (self.differs("having") || !has_only_dropped) {
            return self.refuse_change(name, ", and a later stage has taken in rows of the old one".into());
        }
        if self.differs("metric") && plan.fill.as_ref().is_some_and(|fill| fill.looks_back()) {
            return self.refuse_change(name, message!(", and --fill has kept the values of the old ones"));
        }
        if header.held > 0 && (self.differs("metric") || !has_same_calls) {
            return self.refuse_change(name, ", and windows of the old one wait for over (…)".into());
        }
        if header.clock.is_none() {
            return Ok(());
        }
        let is_read_by_having = match &plan.job.stage.over {
            Some(over) => over.having.is_some() && !added.is_empty(),
            None => !plan.metrics.calls_behind_having().is_disjoint(added),
        };
        if is_read_by_having {
            let cure = "add it as a metric first, and to the condition once they have closed";
            return Err(Error::Snapshot(message!(
                "--having needs an aggregate that the snapshot lacks, and would drop the windows that are open; {cure}"
            )));
        }
        for call in added.iter().map(|index| plan.metrics.calls[*index]) {
            let state = &plan.metrics.states.plans[call.state];
            let has_no_start = matches!(
                plan.metrics.reaches[state.reach].cover,
                Cover::Events(range) if !matches!(range.length, Length::Ticks(_))
            );
            if state.holds() || has_no_start {
                let place = &plan.metrics.results[call.metric].place;
                return Err(refusal(message!("{place} is new, and would need rows from any time before")));
            }
        }
        Ok(())
    }

    fn cursors(&self) -> Result<Vec<Option<usize>>> {
        let own = ranges(self.plan);
        let saved = &self.header.ranges;
        if self.version < 5 || *saved == own {
            return Ok((0..own.len()).map(Some).collect());
        }
        // Where windows are revisited, what is known of their merges is one list for all ranges.
        let is_tied = self.plan.rolling().is_some_and(|rolling| rolling.revisits()) || saved.is_empty();
        let cursor = |range: &SavedRange| saved.iter().position(|earlier| earlier.text == range.text);
        let has_gained_merges = |range: &SavedRange| range.merges && cursor(range).is_some_and(|at| !saved[at].merges);
        if is_tied || own.iter().any(has_gained_merges) {
            return self.refuse_change("metric", ", which keep their events in another way".into());
        }
        Ok(own.iter().map(cursor).collect())
    }

    fn earlier_rule(&self) -> Result<Option<Rule>> {
        let plan = self.plan;
        if !self.differs("lateness") {
            return Ok(None);
        }
        let earlier = self.header.job.get("lateness").and_then(|values| values.last());
        let earlier = earlier.and_then(|text| Span::parse(&message!("--lateness"), text).ok());
        let ticks = |span: Option<&Span>| span.and_then(|span| span.ticks(plan.axis.tick).ok());
        let both = ticks(earlier.as_ref()).zip(ticks(plan.job.clocks.lateness.as_ref()));
        let Some((earlier, _)) = both.filter(|(earlier, now)| earlier <= now) else {
            return self.refuse_change("lateness", ", and it may only grow, to one that is not unbounded".into());
        };
        if earlier == 0 && plan.rolling().is_some_and(|rolling| rolling.revisits()) {
            return self.refuse_change("lateness", ", under which events are kept in another way".into());
        }
        // Bars go by arrival under any lateness that has a bound.
        if matches!(plan.windows, Windows::Bars { .. }) {
            return Ok(None);
        }
        let Rule { key_lag, stream_lag, .. } = plan.rule;
        Ok(Some(match key_lag {
            Some(_) => Rule { key_lag: Some(earlier), ..plan.rule },
            None => Rule { stream_lag: stream_lag.min(Some(earlier)), ..plan.rule },
        }))
    }

    fn changed_day(&self) -> Result<Option<i64>> {
        let plan = self.plan;
        let holidays = |identity| self.values(identity, "holiday").into_iter().collect::<BTreeSet<_>>();
        let (saved, own) = (holidays(&self.header.job), holidays(&self.own));
        // They begin with their dates, and so are in order.
        let Some((first, clock)) = saved.symmetric_difference(&own).next().zip(self.header.clock) else {
            return Ok(None);
        };
        let date = first.split('=').next().unwrap_or_default();
        let day = plan.axis.ceil(plan.axis.parse(&message!("--holiday"), date)?);
        if day <= clock.saturating_add(plan.shift()) {
            return Err(refusal(message!("`--holiday {date}` has changed, and the job has come to that day")));
        }
        // A value that is held knows the window that sees it next.
        if plan.metrics.holds() && plan.windower().pane(clock).first.end > day {
            return Err(day_too_near());
        }
        Ok(Some(day))
    }
}
