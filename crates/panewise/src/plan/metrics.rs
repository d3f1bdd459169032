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

use super::calls::{Planned, Site, States, column};
use super::inputs::Source;
use super::reach::{Cover, Reach};
use super::rolling::RollingPlan;
use super::{BOUNDS, Reads};
use crate::error::refuse;
use crate::expr::{Compiled, Scope, refused, resolve};
use crate::job::metric::StatedMetric;
use crate::job::rolling::Size;
use crate::window::GridPlan;
use crate::{Job, Result};

/// The windows that a metric's size is a part of.
#[derive(Clone, Copy)]
pub(super) enum Sizing<'a> {
    Grid(&'a GridPlan),
    Rolling(&'a RollingPlan),
    None,
}

impl Sizing<'_> {
    fn cover(self, size: Option<&Size>) -> Result<Cover> {
        match (self, size) {
            (Self::Rolling(rolling), size) => rolling.cover(size),
            (_, None) => Ok(Cover::Whole),
            (_, Some(Size::Rows(_))) => refuse!("a size in rows needs --rolling; give a duration, or leave it out"),
            (Self::Grid(grid), Some(Size::Time(size))) => Ok(grid.steps_in(size)?.map_or(Cover::Whole, Cover::Steps)),
            (Self::None, Some(Size::Time(size))) => {
                refuse!("{size} needs windows with a --size and a --step; leave it out")
            }
        }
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
    /// Whether any metric has `window_start` or `window_end` in it.
    pub reads_bounds: bool,
}

impl Metrics {
    pub(super) fn new(
        job: &Job,
        rows: &Scope,
        reads: &mut Reads,
        window: (&DataType, &Fields),
        sizing: Sizing<'_>,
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
            reads_bounds: false,
        };
        let unhidden = bounds.into_iter().filter(|bound| rows.schema().index_of(bound.name()).is_err());
        let visible =
            Schema::new(rows.schema().fields().iter().cloned().chain(unhidden.map(Arc::new)).collect::<Fields>());
        for metric in &job.metrics {
            let mut add = || {
                let (expr, division) = resolve(&metric.formula, &visible, job.functions())?;
                let reach = metrics.reach(sizing.cover(metric.size.as_ref())?);
                let is_rolling = matches!(sizing, Sizing::Rolling(_));
                let site = Site { scope: rows, division, place: &metric.place(), reach, is_rolling };
                metrics.add(metric, expr, &site, reads, sizing)
            };
            add().map_err(|error| error.within(&metric.place()))?;
        }
        for state in &metrics.states.plans {
            metrics.reaches[state.reach].merges |= !state.keeps_values();
            metrics.reaches[state.reach].keeps_values |= state.keeps_values();
        }
        Ok(metrics)
    }

    fn reach(&mut self, cover: Cover) -> usize {
        self.reaches.iter().position(|reach| reach.cover == cover).unwrap_or_else(|| {
            self.reaches.push(Reach { cover, merges: false, keeps_values: false });
            self.reaches.len() - 1
        })
    }

    /// Notes a call that has been planned, and gives the column that stands for its result.
    fn result_of(&mut self, planned: Planned, closed: &mut Vec<Arc<Field>>) -> Transformed<Expr> {
        let name = format!("#aggregate{}", self.calls.len());
        closed.push(Arc::new(Field::new(&name, planned.kind, true)));
        self.calls.push(CallPlan { metric: self.results.len(), state: planned.state, output: planned.output });
        Transformed::new(column(&name), true, TreeNodeRecursion::Jump)
    }

    fn add(
        &mut self,
        metric: &StatedMetric,
        expr: Expr,
        site: &Site<'_>,
        reads: &mut Reads,
        sizing: Sizing<'_>,
    ) -> Result<()> {
        let is_key = |closed: &Schema, name: &str| closed.index_of(name).is_ok() && !BOUNDS.contains(&name);
        let lacks_start = matches!(sizing, Sizing::Rolling(rolling) if rolling.start.is_none());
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
                let planned = self.states.add(call, site)?;
                is_full |= matches!(self.states.plans[planned.state].source, Source::Full(_));
                Ok(self.result_of(planned, &mut closed))
            }
            Expr::Column(own)
                if site.is_rolling
                    && site.scope.schema().index_of(&own.name).is_ok()
                    && !is_key(&self.closed, &own.name) =>
            {
                reads.note(&column(&own.name));
                let site = Site { reach: self.reach(Cover::Probe), ..*site };
                let planned = self.states.add_own(&own.name, &site)?;
                Ok(self.result_of(planned, &mut closed))
            }
            Expr::Column(bound) if BOUNDS.contains(&&*bound.name) => {
                if lacks_start && bound.name == BOUNDS[0] {
                    refuse!("this window has no start in time; for that of its first event, use min() of the time");
                }
                self.reads_bounds = true;
                Ok(Transformed::no(Expr::Column(bound)))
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
