//! How far from an output row's own time the input rows that decide it can lie.

use super::{Plan, Windows};
use crate::job::duration::SECOND;

/// In whole seconds. `None` is no limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Horizon {
    /// How much earlier such a row can be.
    pub back: Option<i64>,
    /// How much later.
    pub ahead: Option<i64>,
}

impl Horizon {
    /// Any row of the input can matter.
    pub const ENDLESS: Self = Self { back: None, ahead: None };

    fn plus(self, other: Self) -> Self {
        let sum = |one: Option<i64>, other: Option<i64>| one?.checked_add(other?);
        Self { back: sum(self.back, other.back), ahead: sum(self.ahead, other.ahead) }
    }
}

/// A stage's horizon from each bound of its windows. The time of a rolling stage is both.
#[derive(Clone, Copy, Debug)]
pub(super) struct Horizons {
    pub of_start: Horizon,
    pub of_end: Horizon,
}

impl Horizons {
    const ENDLESS: Self = Self { of_start: Horizon::ENDLESS, of_end: Horizon::ENDLESS };

    /// Those of `plan` in its own input, under an unbounded lateness.
    pub fn of(plan: &Plan) -> Self {
        // Whether a row is a duplicate can depend on one of any time, by way of those between.
        let chains_duplicates = plan.dedupe.as_ref().is_some_and(|dedupe| dedupe.within > 0);
        // Whether a window is filled depends on its key's first row, and on the last.
        if chains_duplicates || plan.fill.is_some() || plan.update.is_some() || plan.axis.is_time_of_day() {
            return Self::ENDLESS;
        }
        let seconds = |ticks: i64| {
            let nanos = u128::try_from(ticks.max(0)).ok()? * u128::try_from(plan.axis.tick).ok()?;
            i64::try_from(nanos.div_ceil(SECOND as u128)).ok()
        };
        let windows = match &plan.windows {
            Windows::Grid(grid) if grid.waits_for_first_row() => Self::ENDLESS,
            Windows::Grid(grid) => Self::of_windows(seconds(grid.longest()), Some(0)),
            Windows::Sessions { gap } => Self::of_windows(None, seconds(*gap)),
            Windows::Bars { .. } => Self::ENDLESS,
            Windows::Rolling(rolling) if rolling.answers_on_arrival => Self::ENDLESS,
            Windows::Rolling(rolling) => {
                let back = rolling.start.and_then(|start| seconds(start.saturating_neg()));
                let horizon = Horizon { back, ahead: seconds(rolling.end) };
                Self { of_start: horizon, of_end: horizon }
            }
        };
        let held = match plan.hold {
            None => Some(0),
            Some(i64::MAX) => None,
            Some(ticks) => seconds(ticks),
        };
        windows.after(Horizon { back: held, ahead: Some(0) })
    }

    /// For windows of at most `length`, which a row within `margin` before them would have joined.
    fn of_windows(length: Option<i64>, margin: Option<i64>) -> Self {
        Self { of_start: Horizon { back: margin, ahead: length }, of_end: Horizon { back: length, ahead: Some(0) } }
    }

    /// These, where each row that the stage reads has the horizon `source` itself.
    pub fn after(self, source: Horizon) -> Self {
        Self { of_start: self.of_start.plus(source), of_end: self.of_end.plus(source) }
    }
}
