//! A plan in words.

use std::fmt::Write;

use crate::format_duration;
use crate::plan::{InputPlan, Plan, Windows};

pub(super) fn explain(plan: &Plan) -> String {
    let mut text = String::from("Output\n");
    let width = plan.output.fields().iter().map(|field| field.name().chars().count()).max().unwrap_or(0).min(60);
    // Writing to a string cannot fail.
    let mut line = |line: std::fmt::Arguments<'_>| writeln!(text, "{line}").unwrap_or_default();
    plan.output
        .fields()
        .iter()
        .for_each(|field| line(format_args!("  {:width$}  {}", field.name(), field.data_type())));
    let windows = match &plan.windows {
        Windows::Grid(grid) => grid.describe(),
        Windows::Sessions { gap } => format!(
            "sessions, gap {}; one pane for each",
            format_duration(i128::from(*gap) * i128::from(plan.axis.tick))
        ),
        Windows::Bars { .. } => "threshold bars; one pane for each".into(),
        Windows::Rolling(rolling) => rolling.describe(),
    };
    line(format_args!("Windows\n  {windows}\nMetrics"));
    for result in &plan.metrics.results {
        line(format_args!(
            "  {}: {}",
            result.place,
            if result.is_full { "full (keeps each window's rows)" } else { "incremental" }
        ));
    }
    line(format_args!("State {}", if plan.rolling().is_some() { "for each row" } else { "in each pane" }));
    plan.metrics.states.plans.iter().for_each(|state| line(format_args!("  {}: {}", state.name(), state.users())));
    let read = |input: &InputPlan| {
        let names: Vec<_> =
            input.columns_read().into_iter().map(|index| input.schema.field(index).name().clone()).collect();
        names.join(", ")
    };
    line(format_args!("Columns read\n  {}", read(&plan.input)));
    if let Some(probes) = &plan.probes {
        line(format_args!("Columns read of the probes\n  {}", read(probes)));
    }
    text
}
