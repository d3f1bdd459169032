//! What version 1 of the format left unsaid: which of its states served which call of an aggregate.

use crate::plan::{CallPlan, Plan, Source};

/// The families that version 1 had. In these, different functions of the same arguments shared a state.
const SHARED: &[&str] =
    &["count", "exact_sum", "range", "ends", "present_ends", "moments", "weighted", "comoments", "values"];
/// In these, only calls of the same function did. Any other call kept its rows, in a state of its own.
const UNSHARED: &[&str] = &["power_sum", "at_extreme", "position"];

/// For each call, the number of its state. States were numbered as they were first needed.
pub(super) fn state_numbers(plan: &Plan) -> Vec<usize> {
    let mut known = vec![];
    let number = |(index, call): (usize, &CallPlan)| {
        let state = &plan.metrics.states.plans[call.state];
        let (stat, only_call) = match &state.source {
            Source::BuiltIn(family, _) if SHARED.contains(&family.name) => (None, None),
            Source::BuiltIn(family, setup) if UNSHARED.contains(&family.name) => (Some(setup.stats[call.output]), None),
            _ => (None, Some(index)),
        };
        let args: Vec<_> = state.args.iter().map(|&arg| plan.metrics.states.inputs.unranked(arg)).collect();
        let identity = (state.name(), args, state.filter, state.reach, stat, only_call);
        known.iter().position(|other| *other == identity).unwrap_or_else(|| {
            known.push(identity);
            known.len() - 1
        })
    };
    plan.metrics.calls.iter().enumerate().map(number).collect()
}
