//! Splits metrics into aggregate states and the expressions over their results.

use std::sync::Arc;

use arrow::compute::nullif;
use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow_schema::{DataType, Field, Fields, Schema, SchemaRef};
use datafusion_common::DataFusionError;
use datafusion_common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion_expr::Expr;

use super::calls::{Site, States, column};
use super::inputs::Source;
use super::{BOUNDS, Reads};
use crate::error::refuse;
use crate::expr::{Compiled, Scope, refused, resolve};
use crate::job::metric::StatedMetric;
use crate::window::{GridPlan, Window, Windower};
use crate::{Job, Result};

/// One of the sizes that a job's metrics cover.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reach {
    /// `None` for the whole window.
    pub steps: Option<i64>,
    /// Whether some state of this size is merged, and whether some keeps its values instead.
    pub merges: bool,
    pub keeps_values: bool,
}

impl Reach {
    /// Where the part of `window` that it covers begins.
    #[inline]
    pub fn start(self, window: Window, windower: &mut Windower) -> i64 {
        self.steps.map_or(window.start, |steps| windower.tail(window, steps).max(window.start))
    }
}

/// One call of an aggregate.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CallPlan {
    /// Which metric it is in.
    pub metric: usize,
    /// The state that serves it, and which of that state's results it is.
    pub state: usize,
    pub output: usize,
}

/// Whether a metric is one plain call that adds rows up, and so is 0 for none.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Total {
    Count,
    Sum,
    Neither,
}

#[derive(Debug)]
struct ResultPlan {
    value: Compiled,
    place: String,
    /// Whether a struct becomes several columns.
    split: bool,
    is_full: bool,
}

#[derive(Debug)]
pub(crate) struct Metrics {
    pub states: States,
    pub reaches: Vec<Reach>,
    /// The output columns.
    pub fields: Vec<(Field, Total)>,
    /// The bounds, the keys, then each of `calls`.
    closed: SchemaRef,
    /// In the order of the job's text.
    pub calls: Vec<CallPlan>,
    results: Vec<ResultPlan>,
}

impl Metrics {
    pub fn new(
        job: &Job,
        rows: &Scope,
        reads: &mut Reads,
        window: (&DataType, &Fields),
        grid: Option<&GridPlan>,
    ) -> Result<Self> {
        let bounds = BOUNDS.map(|name| Field::new(name, window.0.clone(), false));
        let closed = bounds.iter().cloned().chain(window.1.iter().map(|key| Field::clone(key))).collect::<Vec<_>>();
        let mut metrics = Self {
            states: States::default(),
            reaches: vec![],
            fields: vec![],
            closed: Arc::new(Schema::new(closed)),
            calls: vec![],
            results: vec![],
        };
        let unhidden = bounds.into_iter().filter(|bound| rows.schema().index_of(bound.name()).is_err());
        let visible =
            Schema::new(rows.schema().fields().iter().cloned().chain(unhidden.map(Arc::new)).collect::<Fields>());
        for metric in &job.metrics {
            let mut add = || {
                let (expr, division) = resolve(&metric.formula, &visible, job.functions())?;
                let site = Site { scope: rows, division, place: &metric.place(), reach: metrics.reach(metric, grid)? };
                metrics.add(metric, expr, &site, reads)
            };
            add().map_err(|error| error.within(&metric.place()))?;
        }
        for state in &metrics.states.plans {
            metrics.reaches[state.reach].merges |= !state.keeps_values();
            metrics.reaches[state.reach].keeps_values |= state.keeps_values();
        }
        Ok(metrics)
    }

    fn reach(&mut self, metric: &StatedMetric, grid: Option<&GridPlan>) -> Result<usize> {
        let steps = match (&metric.size, grid) {
            (None, _) => None,
            (Some(size), Some(grid)) => grid.steps_in(size)?,
            (Some(size), None) => refuse!("{size} needs windows with a --size and a --step; leave it out"),
        };
        Ok(self.reaches.iter().position(|reach| reach.steps == steps).unwrap_or_else(|| {
            self.reaches.push(Reach { steps, merges: false, keeps_values: false });
            self.reaches.len() - 1
        }))
    }

    fn add(&mut self, metric: &StatedMetric, expr: Expr, site: &Site<'_>, reads: &mut Reads) -> Result<()> {
        let total = match &expr {
            Expr::AggregateFunction(call) if call.func.name() == "count" => Total::Count,
            Expr::AggregateFunction(call) if call.func.name() == "sum" => Total::Sum,
            _ => Total::Neither,
        };
        let (mut closed, mut is_full) = (self.closed.fields().to_vec(), false);
        let mut extract = |expr: Expr| match expr {
            Expr::AggregateFunction(call) => {
                if let Some(bound) = reads.note(&Expr::AggregateFunction(call.clone())) {
                    refuse!(
                        "{bound} cannot be used inside an aggregate, because a row may be in several windows; use it outside"
                    );
                }
                let (planned, name) = (self.states.add(call, site)?, format!("#aggregate{}", self.calls.len()));
                is_full |= matches!(self.states.plans[planned.state].source, Source::Full(_));
                closed.push(Arc::new(Field::new(&name, planned.kind, true)));
                self.calls.push(CallPlan { metric: self.results.len(), state: planned.state, output: planned.output });
                Ok(Transformed::new(column(&name), true, TreeNodeRecursion::Jump))
            }
            Expr::Column(bare) if self.closed.index_of(&bare.name).is_err() => {
                refuse!(
                    "the column {0} is outside any aggregate; put it in one, as in last({0}), or make it a --key",
                    bare.name
                )
            }
            other => Ok(Transformed::no(other)),
        };
        let over = expr
            .transform_down(|expr| extract(expr).map_err(|error| DataFusionError::External(error.into())))
            .map_err(refused)?
            .data;
        self.closed = Arc::new(Schema::new(closed));
        let value = site.scope.of(Schema::clone(&self.closed))?.compile(over, site.division)?;
        let kinds: Vec<_> = match (&value.kind, metric.names.len()) {
            (kind, 1) => vec![kind.clone()],
            (DataType::Struct(fields), names) if fields.len() == names => {
                fields.iter().map(|field| field.data_type().clone()).collect()
            }
            (kind, names) => refuse!("{names} names need a struct of {names} fields, and the result is {kind}"),
        };
        self.fields.extend(metric.names.iter().zip(kinds).map(|(name, kind)| (Field::new(name, kind, true), total)));
        self.results.push(ResultPlan { value, place: site.place.into(), split: metric.names.len() > 1, is_full });
        Ok(())
    }

    /// The metrics' columns, from the windows' bounds and keys and the results of each state.
    pub fn evaluate(&self, mut columns: Vec<ArrayRef>, states: &[Vec<ArrayRef>]) -> Result<Vec<ArrayRef>> {
        columns.extend(self.calls.iter().map(|call| states[call.state][call.output].clone()));
        let closed = RecordBatch::try_new_with_options(
            self.closed.clone(),
            columns,
            &RecordBatchOptions::new().with_match_field_names(false),
        )?;
        let mut output = Vec::with_capacity(self.fields.len());
        for result in &self.results {
            let value = result.value.evaluate(&closed).map_err(|error| error.within(&result.place))?;
            if !result.split {
                output.push(with_one_nan(value));
                continue;
            }
            let absent = arrow::compute::is_null(&value)?;
            for part in value.as_struct().columns() {
                output.push(with_one_nan(nullif(part, &absent)?));
            }
        }
        Ok(output)
    }

    /// Each metric, and whether it keeps its windows' rows.
    pub fn kinds(&self) -> impl Iterator<Item = (&str, bool)> {
        self.results.iter().map(|result| (result.place.as_str(), result.is_full))
    }
}

/// The sign and payload of a computed NaN depend on the instructions chosen, and so on batch cuts.
fn with_one_nan(column: ArrayRef) -> ArrayRef {
    match column.as_primitive_opt::<Float64Type>() {
        Some(floats) if floats.values().iter().fold(false, |any, x| any | x.is_nan()) => {
            Arc::new(floats.unary::<_, Float64Type>(|x| if x.is_nan() { f64::NAN } else { x }))
        }
        _ => column,
    }
}
