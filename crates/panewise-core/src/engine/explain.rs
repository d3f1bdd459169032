//! A plan in words.

use std::fmt::Write;

use super::stage::Stage;
use crate::format_duration;
use crate::plan::{InputPlan, Windows};

pub(super) fn explain(stages: &[Stage]) -> String {
    if let [only] = stages {
        return explain_stage(only);
    }
    let with_heading = |stage: &Stage| {
        let outline = stage.outline();
        let source = outline.link.map(|link| &stages[link.source].outline().name);
        let source = source.map_or("the input".into(), |name| format!("stage {name}"));
        let lines: String = explain_stage(stage).lines().map(|line| format!("  {line}\n")).collect();
        format!("Stage {}, which reads {source}\n{lines}", outline.name)
    };
    stages.iter().map(with_heading).collect()
}

fn explain_stage(stage: &Stage) -> String {
    let plan = stage.plan();
    let outline = stage.outline();
    let mut text = String::from("Output\n");
    let width = outline.output.fields().iter().map(|field| field.name().chars().count()).max().unwrap_or(0).min(60);
    // Writing to a string cannot fail.
    let mut line = |line: std::fmt::Arguments<'_>| writeln!(text, "{line}").unwrap_or_default();
    for field in outline.output.fields() {
        line(format_args!("  {:width$}  {}", field.name(), field.data_type()));
    }
    let windows = match &plan.windows {
        Windows::Grid(grid) => grid.describe(),
        Windows::Sessions { gap } => format!(
            "sessions, gap {}; one pane for each",
            format_duration(i128::from(*gap) * i128::from(plan.axis.tick))
        ),
        Windows::Bars { .. } => "threshold bars; one pane for each".into(),
        Windows::Rolling(rolling) => rolling.describe(),
    };
    line(format_args!("Windows\n  {windows}"));
    if let Some(cause) = &outline.cause_of_waiting {
        line(format_args!("  output at the end of the input: {}", cause.clone().spelled(plan.job.spelling())));
    }
    line(format_args!("Metrics"));
    for result in &plan.metrics.results {
        line(format_args!(
            "  {}: {}",
            result.place,
            if result.is_full { "full (keeps each window's rows)" } else { "incremental" }
        ));
    }
    let mut places: Vec<_> =
        plan.job.stage.over.iter().flat_map(|over| &over.steps).map(|step| step.place.to_string()).collect();
    places.dedup();
    for place in places {
        line(format_args!("  {place}: over all keys of a window"));
    }
    line(format_args!("State {}", if plan.rolling().is_some() { "for each row" } else { "in each pane" }));
    for state in &plan.metrics.states.plans {
        line(format_args!("  {}: {}", state.name(), state.users()));
    }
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
