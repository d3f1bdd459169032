//! Deciding which keys can no longer change any output.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::key::KeyId;
use crate::plan::{Plan, Windows};
use crate::watermark::{NEVER, Rule};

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
}

impl Forgetting {
    pub fn new(plan: &Plan) -> Self {
        let clock_matters = plan.update.is_some() && plan.grid().is_some_and(|grid| grid.has_gaps);
        let policy = match plan.windows {
            Windows::Bars { .. } => Policy::AtOnce,
            _ if clock_matters || plan.first_filled().is_some() => Policy::Never,
            _ => Policy::WhenOvertaken,
        };
        Self { policy, rule: plan.rule, ahead: BinaryHeap::new() }
    }

    /// Those of `candidates`, and of the earlier ones, that can be freed at the stream's watermark
    /// `mark`. `idle_clock` gives a key's clock, unless the key still holds something.
    pub fn select(
        &mut self,
        mut candidates: Vec<KeyId>,
        mark: i64,
        mut idle_clock: impl FnMut(KeyId) -> Option<i64>,
    ) -> Vec<KeyId> {
        if self.policy == Policy::Never || (self.policy == Policy::WhenOvertaken && mark == NEVER) {
            return vec![];
        }
        while let Some(&Reverse((_, key))) = self.ahead.peek().filter(|Reverse((own_mark, _))| *own_mark <= mark) {
            self.ahead.pop();
            candidates.push(key);
        }
        candidates.retain(|&key| {
            let own_mark = idle_clock(key).map(|clock| self.rule.key_mark(clock));
            self.ahead.extend(own_mark.filter(|own_mark| *own_mark > mark).map(|own_mark| Reverse((own_mark, key))));
            own_mark.is_some_and(|own_mark| own_mark <= mark)
        });
        candidates
    }

    pub fn bytes(&self) -> usize {
        self.ahead.capacity() * size_of::<(i64, KeyId)>()
    }
}
