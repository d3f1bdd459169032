//! All stages of a job, and how each learns that its source can add nothing more to a window.
//!
//! A later stage must give the rows that it would give on the whole output of its source, so none of that may be late.
//! It has one of three clocks:
//!
//! ```text
//! the source closes windows   the later stage has                     and is told
//! for all keys at once        no clock of its own                     the source's frontier, as a floor
//! for each key apart          each key's clock, if it keeps the keys  each key's frontier, by heartbeats
//! at the end                  none                                    that the input has ended
//! ```

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use arrow_schema::{DataType, SchemaRef};

use super::horizon::{Horizon, Horizons};
use super::over::OverPlan;
use super::reads::BOUNDS;
use super::{GridPlan, Plan, RollingPlan, Windows, on_planning_stack};
use crate::error::refuse;
use crate::job::Label;
use crate::job::duration::Span;
use crate::job::stages::{Earlier, Node, in_stage};
use crate::window::Window;
use crate::{Job, Message, Result, message};

/// What closes a stage's windows.
#[derive(Clone, Debug)]
enum Closing {
    /// One watermark, for all keys.
    Together,
    ByKey,
    /// Only the end of the input, for a reason that the job did not state if there is a message.
    AtEnd(Option<Message>),
}

/// A bound of the source's windows. The time of a rolling stage is both.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Bound {
    Start,
    End,
}

/// How a stage follows its source.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Link {
    pub source: usize,
    pub takes_heartbeats: bool,
    /// The bound that is its time, and how many of its ticks are in one of the source's, if it takes a floor.
    floor: Option<(Bound, i64)>,
}

impl Link {
    pub fn takes_floor(&self) -> bool {
        self.floor.is_some()
    }

    /// The least time of a row to come, in its own ticks, when its source has this frontier.
    pub fn floor_at(&self, frontier: Window) -> Option<i64> {
        let (bound, scale) = self.floor?;
        Some(if bound == Bound::Start { frontier.start } else { frontier.end }.saturating_mul(scale))
    }
}

#[derive(Debug)]
pub(crate) struct StagePlan {
    pub name: String,
    pub plan: Plan,
    pub over: Option<OverPlan>,
    /// `None` if it reads the input.
    pub link: Option<Link>,
    pub has_output: bool,
    closing: Closing,
    /// Whether it is a rolling stage in which each row is known to be later than the last of its key.
    has_rising_times: bool,
    /// In the job's input.
    horizons: Horizons,
}

impl Plan {
    /// Whether its watermark bounds the windows that it has yet to give.
    fn has_frontier(&self) -> bool {
        // Some filled windows come out long after they have closed, and a time of day wraps at midnight.
        !(self.fills_on_a_line() || self.first_filled().is_some() || self.axis.is_time_of_day())
    }

    /// How far a row of its output can be behind an earlier one of its key, as a lateness, if there is a limit.
    fn disorder(&self, has_ordered_input: bool) -> Option<String> {
        let lateness = self.job.clocks.lateness.as_ref();
        match &self.windows {
            _ if self.axis.is_time_of_day() => None,
            // Bars in order of arrival can have any bounds.
            Windows::Bars { .. } if lateness.is_some() && !has_ordered_input => None,
            Windows::Rolling(rolling) if rolling.revisits() => lateness.map(Span::canonical),
            _ => Some("0".into()),
        }
    }

    fn own_closing(&self) -> Closing {
        match self.windows {
            _ if self.waits_for_flush() || self.sorts_rows() => Closing::AtEnd(None),
            Windows::Bars { .. } => Closing::ByKey,
            _ if self.rule.stream_lag.is_some() || self.role.follows_source => Closing::Together,
            _ if self.rule.key_lag.is_some() && !self.has_keys() => Closing::Together,
            _ => Closing::ByKey,
        }
    }
}

fn for_all_keys() -> Message {
    message!("each key closes its windows by its own clock; give the job `--clock stream`")
}

impl StagePlan {
    /// The schema of its rows.
    pub fn output(&self) -> &SchemaRef {
        self.over.as_ref().map_or(&self.plan.output, |over| &over.output)
    }

    pub fn waits_for_flush(&self) -> bool {
        matches!(self.closing, Closing::AtEnd(_))
    }

    /// Why it gives nothing before the input ends, where the job did not ask for that.
    pub fn cause_of_waiting(&self) -> Option<&Message> {
        if let Closing::AtEnd(cause) = &self.closing { cause.as_ref() } else { None }
    }

    /// That of the time in the first column of its rows.
    pub fn horizon(&self) -> Horizon {
        self.horizon_of(if self.plan.job.label() == Label::End { Bound::End } else { Bound::Start })
    }

    fn horizon_of(&self, bound: Bound) -> Horizon {
        match bound {
            Bound::Start => self.horizons.of_start,
            Bound::End => self.horizons.of_end,
        }
    }

    /// Whether its rows may wait for the frontier.
    pub fn has_frontier(&self) -> bool {
        self.plan.has_frontier() && !matches!(self.plan.windows, Windows::Bars { .. })
    }

    fn new(node: &Node, mut plan: Plan, link: Option<Link>, closing: Closing, stop: &Arc<AtomicBool>) -> Result<Self> {
        let over = plan.job.stage.over.as_ref().map(|over| OverPlan::new(over, &plan, stop)).transpose()?;
        plan.role.tells_frontier = over.is_some() && plan.has_frontier();
        let closing = match closing {
            Closing::ByKey | Closing::Together if over.is_some() && !plan.has_frontier() => {
                Closing::AtEnd(Some(message!(
                    "over (…) needs all keys of a window, and under a linear --fill, --fill with --from, or times of day, a key can \
                 add one at any time; leave that out"
                )))
            }
            Closing::ByKey if over.is_some() && link.is_some() && plan.job.goes_by_rows() => {
                Closing::AtEnd(Some(message!(
                    "over (…) needs all keys of a window, and a later stage fills each key when its next row comes; give --fill to \
                 the first stage"
                )))
            }
            Closing::ByKey if over.is_some() => {
                Closing::AtEnd(Some(message!("over (…) needs all keys of a window, and {}", for_all_keys())))
            }
            closing => closing,
        };
        Ok(Self {
            name: node.name.clone(),
            horizons: Horizons::of(&plan),
            plan,
            over,
            link,
            has_output: node.has_output,
            closing,
            has_rising_times: false,
        })
    }

    /// How far one of its rows can be behind an earlier one of its key.
    fn disorder(&self) -> Option<String> {
        if self.over.is_some() {
            return (!self.plan.axis.is_time_of_day()).then(|| "0".into());
        }
        let has_ordered_input = self.link.is_some() || !self.plan.job.clocks.is_lateness_stated;
        self.plan.disorder(has_ordered_input || self.plan.has_system_time())
    }

    /// Whether `bound` never falls from one of its rows to the next, whatever their keys.
    fn ascends(&self, bound: Bound) -> bool {
        let plan = &self.plan;
        let is_by_end = self.over.is_some()
            || (plan.rule.key_lag.is_none()
                && plan.fill.is_none()
                && !plan.rolling().is_some_and(RollingPlan::revisits));
        let starts_follow_ends = plan.rolling().is_some() || plan.grid().is_some_and(|grid| grid.tumbling);
        matches!(self.closing, Closing::Together) && is_by_end && (bound == Bound::End || starts_follow_ends)
    }

    fn as_earlier(&self) -> Earlier {
        Earlier {
            time: self.plan.rolling().map(|_| self.output().field(0).name().clone()),
            keys: self.plan.keys.fields.iter().map(|key| key.name().clone()).collect(),
            is_closed_right: self.plan.is_closed_right,
        }
    }

    /// Which of its bounds is the time of `later`, and how many ticks of that are in one of its own.
    fn bound_read_by(&self, later: &Plan) -> Option<(Bound, i64)> {
        let [time] = &later.input.time[..] else { return None };
        let column = self.output().index_of(&time.logical.try_as_col()?.name).ok()?;
        let bound = match (column, self.plan.job.label()) {
            (0, _) if self.plan.rolling().is_some() => Bound::End,
            _ if self.plan.rolling().is_some() => return None,
            (0, Label::Both | Label::Start) => Bound::Start,
            (0, Label::End) | (1, Label::Both) => Bound::End,
            _ => return None,
        };
        // Under a --tz of its own, the later stage would take times without a zone for local ones.
        let is_zoned = |plan: &Plan| matches!(plan.axis.bounds, DataType::Timestamp(_, Some(_)));
        let [own, its] = [&self.plan, later].map(|plan| plan.axis.tick);
        (is_zoned(&self.plan) == is_zoned(later) && own % its == 0).then_some((bound, own / its))
    }

    /// Whether each key of `later` has rows of only one of its own keys.
    fn keys_are_kept_by(&self, later: &Plan) -> bool {
        let kept: Vec<_> = later.input.keys.iter().filter_map(|key| key.column()).collect();
        let is_kept = |name: &str| self.output().index_of(name).is_ok_and(|column| kept.contains(&column));
        self.plan.keys.fields.iter().all(|key| is_kept(key.name()))
    }

    /// The stage `node`, which reads this one. This one is numbered `source`.
    fn followed_by(&mut self, node: &Node, source: usize, stop: &Arc<AtomicBool>) -> Result<Self> {
        let earlier = self.as_earlier();
        let schema = self.output().clone();
        let bind = |lateness: &str| Plan::bind(&node.after(&earlier, lateness)?, &schema, None, stop);
        if let Some(time) = node.job.time().filter(|time| BOUNDS.contains(time) && schema.index_of(time).is_err())
            && self.plan.rolling().is_none()
        {
            refuse!(
                "its time is {time}, which the --label of stage {} leaves out; give --label to the last stage",
                self.name
            );
        }
        let mut plan = bind("unbounded")?;
        let bound = self.bound_read_by(&plan);
        let goes_by_rows = plan.job.goes_by_rows();
        let floor = bound.filter(|_| self.has_frontier() && !goes_by_rows);
        let mut link = Link { source, takes_heartbeats: false, floor };
        self.plan.role.tells_frontier |= link.takes_floor();

        let keeps_keys = self.keys_are_kept_by(&plan);
        let is_ordered = keeps_keys || bound.is_some_and(|(bound, _)| self.ascends(bound));
        let is_bars = matches!(plan.windows, Windows::Bars { .. });
        let lateness = self.disorder().filter(|lateness| lateness == "0" || !is_bars);
        let waiting = |cause: Message| Closing::AtEnd(Some(cause));
        let closing = match (&self.closing, lateness) {
            (Closing::AtEnd(_), _) => Closing::AtEnd(None),
            _ if bound.is_none() => waiting(message!(
                "its --time is no bound of the windows of stage {}, so a row of any time may still come; leave it out",
                self.name
            )),
            (Closing::Together, _) if link.takes_floor() => {
                plan.role.follows_source = true;
                plan.own_closing()
            }
            (_, Some(lateness)) if is_ordered => {
                link.takes_heartbeats = lateness == "0"
                    && matches!(self.closing, Closing::ByKey)
                    && self.plan.has_frontier()
                    && plan.keys.fields.len() == self.plan.keys.fields.len()
                    && !goes_by_rows
                    && !plan.grid().is_some_and(GridPlan::waits_for_first_row);
                plan = bind(&lateness)?;
                plan.own_closing()
            }
            (Closing::ByKey, Some(_)) if self.link.is_none() && !matches!(self.plan.windows, Windows::Bars { .. }) => {
                waiting(message!("it spans the keys of stage {}, and {}", self.name, for_all_keys()))
            }
            (_, Some(_)) => waiting(message!(
                "it spans the keys of stage {}, each of which gives its rows when it is ready; keep those keys, or have one \
                 watermark close that stage, as `--clock stream` does unless it has threshold bars or a later --fill",
                self.name
            )),
            (_, None) => waiting(message!(
                "stage {} gives rows in any order of time, so one may still come for any window; give that stage its rows in \
                 order, with dates",
                self.name
            )),
        };
        let has_rising_ends = match &self.plan.windows {
            Windows::Grid(grid) => grid.tumbling,
            Windows::Sessions { .. } => true,
            Windows::Bars { .. } | Windows::Rolling(_) => self.has_rising_times,
        };
        let reads_ends = link.takes_heartbeats && plan.rolling().is_some() && matches!(bound, Some((Bound::End, _)));
        let horizon = bound.map_or(Horizon::ENDLESS, |(bound, _)| self.horizon_of(bound));
        Ok(Self {
            has_rising_times: has_rising_ends && reads_ends,
            horizons: Horizons::of(&plan).after(horizon),
            ..Self::new(node, plan, Some(link), closing, stop)?
        })
    }

    /// Has it do without heartbeats if it can answer each row as that comes, and need not pass them on.
    fn spare_heartbeats(&mut self) {
        let Some((rolling, link)) = self.plan.rolling().zip(self.link.as_mut()) else { return };
        if !link.takes_heartbeats || self.plan.role.gives_heartbeats {
            return;
        }
        if rolling.answers_on_arrival || rolling.ahead <= 0 {
            link.takes_heartbeats = false;
        } else if rolling.ahead == 1 && self.has_rising_times {
            // The window ends with its row's own instant, at which nothing more can come.
            link.takes_heartbeats = false;
            self.plan.rule.early = 1;
        }
    }
}

/// Binds each stage to the schema of what it reads. Setting `stop` makes an aggregate that is slow to compute fail
/// soon.
pub(crate) fn plan_stages(
    job: &Job,
    input: &SchemaRef,
    probes: Option<&SchemaRef>,
    stop: &Arc<AtomicBool>,
) -> Result<Vec<StagePlan>> {
    let nodes = job.stages();
    let add = |stages: &mut Vec<StagePlan>, node: &Node| {
        if let Some(source) = node.source {
            return stages[source].followed_by(node, source, stop);
        }
        if probes.is_some() && !stages.is_empty() {
            refuse!("only the first stage can read the input of a job that has --probes; give this one another source");
        }
        let plan = Plan::bind(&node.job, input, probes, stop)?;
        let closing = plan.own_closing();
        StagePlan::new(node, plan, None, closing, stop)
    };
    let plan_all = || {
        let mut stages = vec![];
        for node in &nodes {
            let stage = add(&mut stages, node);
            stages.push(stage.map_err(|error| if nodes.len() > 1 { in_stage(error, &node.name) } else { error })?);
        }
        for index in (0..stages.len()).rev() {
            stages[index].spare_heartbeats();
            if let Some(link) = stages[index].link {
                stages[link.source].plan.role.gives_heartbeats |= link.takes_heartbeats;
            }
        }
        Ok(stages)
    };
    on_planning_stack(plan_all).map_err(|error| error.spelled(job.spelling()))
}
