//! What is computed from all keys' rows of a window, bound to the columns of those rows.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use arrow_schema::{DataType, Field, Fields, Schema, SchemaRef, SortOptions, TimeUnit};
use datafusion_expr::type_coercion::binary::comparison_coercion;
use datafusion_expr::{BinaryExpr, Expr, Operator, cast};

use super::Plan;
use super::reads::BOUNDS;
use crate::error::refuse;
use crate::expr::{Compiled, Division, Scope, resolve};
use crate::job::Label;
use crate::job::metric::Formula;
use crate::job::over::{self, Over};
use crate::job::window_call::{Frame, Ranking, WindowCall, WindowFunction};
use crate::{Message, Result, message};

#[derive(Debug)]
pub(crate) struct OverPlan {
    pub steps: Vec<OverStep>,
    pub having: Option<Compiled>,
    /// The columns that are output, once all steps have been taken.
    pub shown: Vec<usize>,
    pub output: SchemaRef,
}

#[derive(Debug)]
pub(crate) struct OverStep {
    pub place: Message,
    pub value: OverValue,
    /// The columns afterwards, and which of them it gives.
    pub schema: SchemaRef,
    pub column: usize,
}

#[derive(Debug)]
pub(crate) enum OverValue {
    Formula(Compiled),
    Call(Box<CallStep>),
}

#[derive(Debug)]
pub(crate) struct CallStep {
    pub partition: Vec<Compiled>,
    pub order: Vec<(Compiled, SortOptions)>,
    /// The keys, if the result depends on the order of rows that tie.
    pub ties: Vec<Compiled>,
    pub computation: Computation,
    /// The rank beyond which no row is output or changes another's result, if there is one.
    pub last_rank: Option<usize>,
}

#[derive(Debug)]
pub(crate) enum Computation {
    Ranking(Ranking),
    /// Both values have one type.
    Shift {
        value: Compiled,
        by: i64,
        otherwise: Option<Box<Compiled>>,
    },
    Aggregate(Aggregation),
}

/// An aggregate is a job of its own, so that it has the same meaning and bits as anywhere else. That job takes the rows
/// in order, with three more columns: a made-up time, the partition's number, and the row's.
///
/// Without a frame, the time is the partition's number, and each instant is a window. With one, the time is the place
/// in the partition, and the frame is a rolling window. The output ends with the value, after the row's number.
#[derive(Debug)]
pub(crate) struct Aggregation {
    pub plan: Arc<Plan>,
    pub frame: Option<Frame>,
}

impl Aggregation {
    fn new(call: &str, frame: Option<Frame>, rows: &Schema, of: &Plan, stop: &Arc<AtomicBool>) -> Result<Self> {
        let more = [
            Field::new("#time", DataType::Timestamp(TimeUnit::Nanosecond, Some("UTC".into())), true),
            Field::new("#partition", DataType::Int64, true),
            Field::new("#row", DataType::Int64, true),
        ];
        let schema = Schema::new(rows.fields().iter().cloned().chain(more.map(Arc::new)).collect::<Fields>());
        let mut job = of.job.with_same_rules().time("#time").lateness("0");
        job = match frame {
            None => job.size("1ns"),
            Some(Frame { start, end, .. }) => {
                let start = start.map_or("unbounded".into(), |start| format!("{start}ns"));
                let end = end.unwrap_or(u32::MAX.into());
                job.key("#partition").rolling(format!("{start}..{end}ns")).closed("both").metric("\"#row\" as row")
            }
        };
        let plan = Plan::bind(&job.metric(format!("{call} as value")).build()?, &Arc::new(schema), None, stop)?;
        if plan.hold.is_some() {
            refuse!("{call} goes by time, and the rows under over (…) all have one; compute it for each key first");
        }
        Ok(Self { plan: Arc::new(plan), frame })
    }

    fn kind(&self) -> DataType {
        self.plan.output.fields().last().map_or(DataType::Null, |field| field.data_type().clone())
    }
}

/// The columns that a step sees.
struct Binder<'a> {
    plan: &'a Plan,
    scope: Scope,
    stop: &'a Arc<AtomicBool>,
}

impl Binder<'_> {
    fn resolve(&self, text: &str) -> Result<(Expr, Division)> {
        resolve(&Formula::Sql(text.into()), self.scope.schema(), self.plan.job.functions())
    }

    fn value(&self, text: &str) -> Result<Compiled> {
        self.resolve(text).and_then(|(expr, division)| self.scope.compile(expr, division))
    }

    fn shift(&self, value: &str, by: i64, otherwise: Option<&str>) -> Result<Computation> {
        let value = self.value(value)?;
        let Some(otherwise) = otherwise.map(|text| self.value(text)).transpose()? else {
            return Ok(Computation::Shift { value, by, otherwise: None });
        };
        let Some(kind) = comparison_coercion(&value.kind, &otherwise.kind) else {
            refuse!("its value is {} and its default {}; cast one to the other", value.kind, otherwise.kind);
        };
        let typed = |own: Compiled| self.scope.build(cast(own.logical, kind.clone()));
        Ok(Computation::Shift { value: typed(value)?, by, otherwise: Some(typed(otherwise)?.into()) })
    }

    fn call(&self, call: &WindowCall) -> Result<CallStep> {
        let computation = match &call.function {
            WindowFunction::Ranking(ranking) => Computation::Ranking(*ranking),
            WindowFunction::Shift { value, by, otherwise } => self.shift(value, *by, otherwise.as_deref())?,
            WindowFunction::Aggregate { call, frame } => {
                Computation::Aggregate(Aggregation::new(call, *frame, self.scope.schema(), self.plan, self.stop)?)
            }
        };
        let mut order = vec![];
        for (text, options) in &call.order {
            let (expr, division) = self.resolve(text)?;
            order.push((self.scope.sort_key(expr, division)?, *options));
        }
        let sees_ties_as_one = matches!(
            computation,
            Computation::Ranking(Ranking::Rank | Ranking::DenseRank | Ranking::PercentRank | Ranking::CumeDist)
        );
        let keys = self.plan.keys.fields.iter().filter(|_| !sees_ties_as_one);
        Ok(CallStep {
            partition: call.partition.iter().map(|text| self.value(text)).collect::<Result<_>>()?,
            order,
            ties: keys.map(|key| self.value(key.name())).collect::<Result<_>>()?,
            computation,
            last_rank: None,
        })
    }
}

impl OverValue {
    fn kind(&self) -> DataType {
        let computation = match self {
            Self::Formula(formula) => return formula.kind.clone(),
            Self::Call(call) => &call.computation,
        };
        match computation {
            Computation::Ranking(Ranking::PercentRank | Ranking::CumeDist) => DataType::Float64,
            Computation::Ranking(_) => DataType::Int64,
            Computation::Shift { value, .. } => value.kind.clone(),
            Computation::Aggregate(aggregation) => aggregation.kind(),
        }
    }
}

/// The greatest value of the columns `names` for which `condition` can be true, if it plainly has one.
fn upper_bound(condition: &Expr, names: &[&str]) -> Option<i64> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = condition else { return None };
    if *op == Operator::And {
        return [left, right].into_iter().filter_map(|part| upper_bound(part, names)).min();
    }
    left.try_as_col().filter(|column| names.contains(&column.name.as_str()))?;
    let bound = right.as_literal().filter(|bound| bound.data_type().is_integer())?;
    let bound = i64::try_from(bound.cast_to(&DataType::Int64).ok()?).ok()?;
    matches!(op, Operator::Lt | Operator::LtEq | Operator::Eq).then_some(bound)
}

impl OverPlan {
    /// `plan` gives the rows of each key. It must run on the planning stack.
    pub(super) fn new(over: &Over, plan: &Plan, stop: &Arc<AtomicBool>) -> Result<Self> {
        let mut fields: Vec<_> = plan.output.fields().iter().map(|field| Field::clone(field)).collect();
        let binder = |fields: &[Field]| {
            Ok::<_, crate::Error>(Binder { plan, scope: Scope::new(Schema::new(fields.to_vec()), &plan.rules)?, stop })
        };
        let mut steps = vec![];
        for step in &over.steps {
            let binder = binder(&fields)?;
            let value = match &step.value {
                over::OverValue::Formula(text) => binder.value(text).map(OverValue::Formula),
                over::OverValue::Call(call) => binder.call(call).map(Box::new).map(OverValue::Call),
            };
            let value = value.map_err(|error| error.within(&step.place))?;
            let field = Field::new(&step.name, value.kind(), true);
            let column = fields.iter().position(|own| *own.name() == step.name).unwrap_or(fields.len());
            fields.splice(column..fields.len().min(column + 1), [field]);
            steps.push(OverStep {
                place: step.place.clone(),
                value,
                schema: Arc::new(Schema::new(fields.clone())),
                column,
            });
        }
        let binder = binder(&fields)?;
        let condition =
            |text: &String| binder.resolve(text).and_then(|(expr, division)| binder.scope.condition(expr, division));
        let having =
            over.having.as_ref().map(condition).transpose().map_err(|error| error.within(message!("--having")))?;

        let [start, end] = BOUNDS;
        let unlabelled = match over.label {
            _ if plan.rolling().is_some() => None,
            Label::Both => None,
            Label::Start => Some(end),
            Label::End => Some(start),
        };
        let is_shown = |field: &Field| !over.hidden.contains(field.name()) && Some(field.name().as_str()) != unlabelled;
        let shown: Vec<_> = (0..plan.output.fields().len()).filter(|&index| is_shown(&fields[index])).collect();
        let output = Arc::new(Schema::new(fields).project(&shown)?);
        let mut over = Self { steps, having, shown, output };
        over.find_last_rank();
        Ok(over)
    }

    /// Notes how long a list of the best is, where that is all that is wanted, so that the others need not be sorted.
    fn find_last_rank(&mut self) {
        let [first, rest @ ..] = &mut self.steps[..] else { return };
        let OverValue::Call(call) = &mut first.value else { return };
        if !matches!(call.computation, Computation::Ranking(Ranking::Rank | Ranking::RowNumber)) {
            return;
        }
        let mut names = vec![first.schema.field(first.column).name().as_str()];
        for step in rest.iter() {
            let OverValue::Formula(formula) = &step.value else { return };
            if formula.logical.try_as_col().is_some_and(|column| names.contains(&column.name.as_str())) {
                names.push(step.schema.field(step.column).name());
            }
        }
        let bound = self.having.as_ref().and_then(|having| upper_bound(&having.logical, &names));
        call.last_rank = bound.and_then(|bound| usize::try_from(bound.max(1)).ok());
    }
}
