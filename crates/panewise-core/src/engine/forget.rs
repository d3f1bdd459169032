//! Deciding which keys can no longer change any output.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::key::KeyId;
use crate::plan::{Plan, Windows};
use crate::watermark::{NEVER, Rule};
use crate::window::GridPlan;

/// When a key with nothing open and nothing to fill is freed.
#[derive(Clone, Copy, PartialEq)]
enum Policy {
    /// That it was seen, or its clock, will always matter.
    Never,
    /// Once the stream's watermark has passed its own.
    WhenOvertaken,
    AtOnce,
}

pub(super) struct Forgetting {
    policy: Policy,
    rule: Rule,
    /// Keys that are only waiting to be overtaken, by their own watermark.
    ahead: BinaryHeap<Reverse<(i64, KeyId)>>,
    /// For how long after its time a row that is remembered can matter to an open window, if any is.
    linger: Option<i64>,
    /// By key; empty without that.
    lingering: Vec<Lingering>,
}

/// A key that may still hold a value.
#[derive(Clone, Copy, Default)]
struct Lingering {
    /// The stream's watermark from which it no longer does.
    until: i64,
    /// Whether it is in `ahead`, where it needs only one place however often it has been idle.
    is_listed: bool,
}

impl Forgetting {
    pub fn new(plan: &Plan) -> Self {
        let clock_matters = plan.update.is_some() && plan.grid().is_some_and(|grid| grid.has_gaps);
        let policy = match plan.windows {
            Windows::Bars { .. } if plan.job.clocks.is_lateness_stated => Policy::AtOnce,
            // A key's clock tells when a row of it is out of order.
            Windows::Bars { .. } => Policy::Never,
            _ if plan.hold == Some(i64::MAX) => Policy::Never,
            _ if clock_matters || plan.first_filled().is_some() || plan.fills_on_a_line() => Policy::Never,
            _ => Policy::WhenOvertaken,
        };
        let longest = plan.grid().map_or(0, GridPlan::longest);
        let linger = plan.remembers_for().map(|ticks| ticks.saturating_add(longest));
        Self { policy, rule: plan.rule, ahead: BinaryHeap::new(), linger, lingering: vec![] }
    }

    /// Those of `candidates`, and of the earlier ones, that can be freed at the stream's watermark
    /// `mark`. No idle key holds a value from after `newest_held`, unless by its own clock. `idle_clock` gives a
    /// key's clock, unless the key still holds something.
    pub fn select(
        &mut self,
        mut candidates: Vec<KeyId>,
        mark: i64,
        newest_held: i64,
        mut idle_clock: impl FnMut(KeyId) -> Option<i64>,
    ) -> Vec<KeyId> {
        if self.policy == Policy::Never || (self.policy == Policy::WhenOvertaken && mark == NEVER) {
            return vec![];
        }
        if let Some(linger) = self.linger {
            for &key in &candidates {
                self.lingering.resize(self.lingering.len().max(key as usize + 1), Lingering::default());
                self.lingering[key as usize].until =
                    idle_clock(key).unwrap_or(NEVER).max(newest_held).saturating_add(linger);
            }
        }
        while let Some(&Reverse((_, key))) = self.ahead.peek().filter(|Reverse((own_mark, _))| *own_mark <= mark) {
            self.ahead.pop();
            if let Some(own) = self.lingering.get_mut(key as usize) {
                own.is_listed = false;
            }
            candidates.push(key);
        }
        candidates.retain(|&key| {
            let Some(clock) = idle_clock(key) else { return false };
            let own = self.lingering.get_mut(key as usize);
            let own_mark = self.rule.key_mark(clock).max(own.as_ref().map_or(NEVER, |own| own.until));
            if own_mark > mark && !own.is_some_and(|own| std::mem::replace(&mut own.is_listed, true)) {
                self.ahead.push(Reverse((own_mark, key)));
            }
            own_mark <= mark
        });
        candidates
    }

    pub fn bytes(&self) -> usize {
        self.ahead.capacity() * size_of::<(i64, KeyId)>() + self.lingering.capacity() * size_of::<Lingering>()
    }
}
