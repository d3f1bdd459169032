//! One call of the form `f(…) over (…)`.

use arrow_schema::SortOptions;
use panewise_sql::ast::{
    self, FunctionArg, FunctionArgExpr, FunctionArguments, NullTreatment, WindowFrameBound, WindowFrameUnits,
    WindowSpec, WindowType,
};

use crate::Result;
use crate::error::refuse;

/// Its expressions are text, over the rows of all keys of one window.
#[derive(Clone, Debug)]
pub(crate) struct WindowCall {
    pub function: WindowFunction,
    pub partition: Vec<String>,
    pub order: Vec<(String, SortOptions)>,
}

#[derive(Clone, Debug)]
pub(crate) enum WindowFunction {
    Ranking(Ranking),
    /// The value in the row that is `by` places later, or `otherwise` if there is none.
    Shift {
        value: String,
        by: i64,
        otherwise: Option<String>,
    },
    /// Without a frame, it covers the whole partition.
    Aggregate {
        call: String,
        frame: Option<Frame>,
    },
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Ranking {
    RowNumber,
    Rank,
    DenseRank,
    PercentRank,
    CumeDist,
    Ntile(i64),
}

/// Offsets from a row, both of which belong to the frame. A bound that is `None` has no limit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Frame {
    /// Whether rows that tie in the order count as one.
    pub joins_ties: bool,
    pub start: Option<i64>,
    pub end: Option<i64>,
}

fn count(expr: &ast::Expr) -> Result<i64> {
    match expr.to_string().parse::<u32>() {
        Ok(count) => Ok(count.into()),
        Err(_) => refuse!("{expr} is not a count of rows; write a whole number, such as 2"),
    }
}

impl Frame {
    fn parse(spec: &WindowSpec) -> Result<Option<Self>> {
        let Some(frame) = &spec.window_frame else {
            return Ok((!spec.order_by.is_empty()).then_some(Self { joins_ties: true, start: None, end: Some(0) }));
        };
        let offset = |bound: &WindowFrameBound| match bound {
            WindowFrameBound::CurrentRow => Ok(Some(0)),
            WindowFrameBound::Preceding(None) | WindowFrameBound::Following(None) => Ok(None),
            _ if frame.units == WindowFrameUnits::Range => {
                refuse!("a range frame takes no offsets here; count them with rows or groups")
            }
            WindowFrameBound::Preceding(Some(rows)) => count(rows).map(|rows| Some(-rows)),
            WindowFrameBound::Following(Some(rows)) => count(rows).map(Some),
        };
        let last = frame.end_bound.as_ref().unwrap_or(&WindowFrameBound::CurrentRow);
        let start = offset(&frame.start_bound)?;
        let end = offset(last)?;
        if frame.start_bound == WindowFrameBound::Following(None)
            || *last == WindowFrameBound::Preceding(None)
            || start.zip(end).is_some_and(|(start, end)| start > end)
        {
            refuse!("the frame ends before it starts; write one like rows between 2 preceding and current row");
        }
        Ok(start.or(end).map(|_| Self { joins_ties: frame.units != WindowFrameUnits::Rows, start, end }))
    }
}

/// The arguments of a call that has no other clauses.
fn plain_arguments(call: &ast::Function) -> Option<Vec<&ast::Expr>> {
    let FunctionArguments::List(list) = &call.args else { return None };
    let has_clauses = call.filter.is_some()
        || !call.within_group.is_empty()
        || call.null_treatment == Some(NullTreatment::IgnoreNulls)
        || list.duplicate_treatment.is_some()
        || !list.clauses.is_empty();
    let mut arguments = vec![];
    for argument in &list.args {
        let FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) = argument else { return None };
        arguments.push(expr);
    }
    (!has_clauses).then_some(arguments)
}

impl WindowFunction {
    /// A function that is no aggregate.
    fn of_places(call: &ast::Function) -> Result<Self> {
        let name = call.name.to_string().to_lowercase();
        Ok(match (name.as_str(), plain_arguments(call).as_deref()) {
            ("row_number", Some([])) => Self::Ranking(Ranking::RowNumber),
            ("rank", Some([])) => Self::Ranking(Ranking::Rank),
            ("dense_rank", Some([])) => Self::Ranking(Ranking::DenseRank),
            ("percent_rank", Some([])) => Self::Ranking(Ranking::PercentRank),
            ("cume_dist", Some([])) => Self::Ranking(Ranking::CumeDist),
            ("ntile", Some([tiles])) if let tiles @ 1.. = count(tiles)? => Self::Ranking(Ranking::Ntile(tiles)),
            ("lag" | "lead", Some([value, rest @ ..])) if rest.len() <= 2 => {
                let rows = rest.first().map_or(Ok(1), |rows| count(rows))?;
                let by = if name == "lag" { -rows } else { rows };
                Self::Shift { value: value.to_string(), by, otherwise: rest.get(1).map(ToString::to_string) }
            }
            _ => refuse!(
                "{call} cannot have over (…); that takes an aggregate, row_number(), rank(), dense_rank(), percent_rank(), \
                 cume_dist(), ntile(N) from 1 up, lag(x[, N[, default]]) or lead(…)"
            ),
        })
    }
}

impl WindowCall {
    /// `call` is what stood before `over`.
    pub fn parse(call: &ast::Function, over: &WindowType, is_aggregate: bool) -> Result<Self> {
        let WindowType::WindowSpec(spec @ WindowSpec { window_name: None, .. }) = over else {
            refuse!("there are no named windows; write it out, as in over (order by total desc)");
        };
        let function = match is_aggregate {
            true => WindowFunction::Aggregate { call: call.to_string(), frame: Frame::parse(spec)? },
            false => WindowFunction::of_places(call)?,
        };
        // A null is last either way, so that it never tops a list.
        let sort = |by: &ast::OrderByExpr| {
            let descending = by.options.sort == Some(ast::OrderBySort::Desc);
            (by.expr.to_string(), SortOptions { descending, nulls_first: by.options.nulls_first.unwrap_or(false) })
        };
        let partition = spec.partition_by.iter().map(ToString::to_string).collect();
        Ok(Self { function, partition, order: spec.order_by.iter().map(sort).collect() })
    }
}
