//! Plans one call of an aggregate: which state serves it, and whether it must keep whole rows.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use arrow_schema::{DataType, Field, Schema, SortOptions};
use datafusion_common::tree_node::{Transformed, TreeNode};
use datafusion_common::{Column, DataFusionError};
use datafusion_expr::expr::{AggregateFunction, NullTreatment};
use datafusion_expr::{AggregateUDF, Expr, Volatility, cast, lit, when};
use datafusion_functions::core::expr_fn::named_struct;
use datafusion_physical_expr::PhysicalSortExpr;
use datafusion_physical_expr::aggregate::AggregateExprBuilder;

use super::full::{FullPlan, Reducer};
use super::inputs::{Inputs, Source, StatePlan};
use super::reach::Pick;
use super::running::RunningPlan;
use crate::aggregate::function::{Argument, Form, Function, Hold, Setup};
use crate::aggregate::own::OWN_VALUE;
use crate::aggregate::{catalog, decay};
use crate::error::refuse;
use crate::expr::ordering::{order_of, ranked, unranked};
use crate::expr::sequence::Sequence;
use crate::expr::{Compiled, Division, Scope, built_in_aggregate, literal_text, refused};
use crate::time::is_text;
use crate::value::Codec;
use crate::{Message, Result};

pub(super) fn column(name: &str) -> Expr {
    Expr::Column(Column::from_name(name))
}

/// Where a call stands.
pub(super) struct Site<'a> {
    pub scope: &'a Scope,
    pub division: Division,
    pub place: &'a Message,
    pub reach: usize,
    pub is_rolling: bool,
    /// Whether all of a key's windows begin with its first event, and gain events only at their end.
    pub only_grows: bool,
    pub hold: Hold,
    pub stop: &'a Arc<AtomicBool>,
}

/// The states of a job so far.
#[derive(Debug, Default)]
pub(crate) struct States {
    pub inputs: Inputs,
    /// In a rolling job, the columns outside any aggregate.
    pub probe_inputs: Inputs,
    pub plans: Vec<StatePlan>,
}

/// Which result of which state a call is.
pub(super) struct Planned {
    pub state: usize,
    pub output: usize,
    pub kind: DataType,
}

fn parts(call: &AggregateFunction) -> impl Iterator<Item = &Expr> {
    let params = &call.params;
    params.args.iter().chain(params.filter.as_deref()).chain(params.order_by.iter().map(|sort| &sort.expr))
}

fn contains(call: &AggregateFunction, test: fn(&Expr) -> bool) -> bool {
    parts(call).any(|part| part.exists(|expr| Ok(test(expr))).unwrap_or_default())
}

/// The built-in function that serves `call`, with the call reduced to what that function takes.
fn built_in(call: &mut AggregateFunction, scope: &Scope) -> Option<&'static Function> {
    let mut function = built_in_aggregate(&call.func)?;
    let params = &mut call.params;
    let has_type = |arg: &Expr, test: fn(&DataType) -> bool| {
        scope.compile(arg.clone(), Division::Exact).is_ok_and(|arg| test(&arg.kind))
    };
    if function.stands_in_for.is_some_and(|types| !matches!(&params.args[..], [only] if has_type(only, types))) {
        return None;
    }
    if call.func.supports_within_group_clause() && params.order_by.iter().any(|sort| !sort.asc) {
        return None;
    }
    #[expect(deprecated, reason = "the SQL planner still writes count(*) this way")]
    let is_star =
        |arg: &Expr| matches!(arg, Expr::Wildcard { .. }) || arg.as_literal().is_some_and(|value| !value.is_null());
    match (function.name, &params.args[..]) {
        ("count", [arg]) if is_star(arg) && !params.distinct => params.args.clear(),
        ("count", [_]) if params.distinct => {
            function = catalog::find("nunique")?;
            params.distinct = false;
            params.args.push(lit(true));
        }
        ("first" | "last", _) if params.null_treatment == Some(NullTreatment::IgnoreNulls) => {
            function = catalog::find(if function.name == "first" { "firstnot" } else { "lastnot" })?;
        }
        ("firstnot" | "lastnot", [value, unwanted]) => {
            let kept = value.clone().not_eq(unwanted.clone()).is_not_false();
            params.filter = Some(Box::new(params.filter.take().map_or(kept.clone(), |filter| filter.and(kept))));
            params.args.truncate(1);
        }
        ("ema", [_, span]) if literal_text(span).is_some_and(|text| text.trim().parse::<f64>().is_err()) => {
            function = &decay::BY_TIME;
        }
        _ => {}
    }
    if !function.is_ordered {
        params.order_by.clear();
    }
    // DataFusion also sums and averages durations.
    let is_duration = |arg: &Expr| has_type(arg, |kind| matches!(kind, DataType::Duration(_)));
    if matches!(function.name, "sum" | "avg") && params.args.iter().any(is_duration) {
        call.func = if function.name == "sum" {
            datafusion_functions_aggregate::sum::sum_udaf()
        } else {
            datafusion_functions_aggregate::average::avg_udaf()
        };
        return None;
    }
    Some(function)
}

impl States {
    pub(super) fn add(&mut self, call: AggregateFunction, site: &Site<'_>) -> Result<Planned> {
        if contains(&call, |expr| matches!(expr, Expr::AggregateFunction(_))) {
            refuse!(
                "aggregates cannot be nested, and {}() has one inside it; combine them outside, as in max(x) - avg(x)",
                call.func.name()
            );
        }
        if call.func.signature().volatility != Volatility::Immutable {
            refuse!("{}() is not immutable, so a replay would not give the same result", call.func.name());
        }
        let in_order = contains(&call, |expr| Sequence::of(expr).is_some());
        if !in_order
            && let mut reduced = call.clone()
            && let Some(function) = built_in(&mut reduced, site.scope)
            && !reduced.params.distinct
            && reduced.params.order_by.is_empty()
            && (site.is_rolling || !function.needs_order)
        {
            // A sketch for each event would take far more than the values do, so the count is exact.
            let exact = catalog::find("nunique").filter(|_| site.is_rolling && function.name == "approx_distinct");
            reduced.params.args.extend(exact.map(|_| lit(true)));
            let function = exact.unwrap_or(function);
            return self.add_built_in(function, reduced.params.args, reduced.params.filter.map(|filter| *filter), site);
        }
        let kept = kept_columns(&call, site)?;
        let plan = full(call, &kept, site)?;
        let state = self.plans.len();
        let kind = plan.result.clone();
        let (rows, _) = self.inputs.add(kept, Form::Exact, site.place)?;
        let source = source_of(plan, site)?;
        self.plans.push(StatePlan {
            source,
            args: vec![rows],
            filter: None,
            reach: site.reach,
            places: vec![site.place.into()],
        });
        Ok(Planned { state, output: 0, kind })
    }

    /// The value of a column in a probe's own row.
    pub(super) fn add_own(&mut self, name: &str, site: &Site<'_>) -> Result<Planned> {
        std::mem::swap(&mut self.inputs, &mut self.probe_inputs);
        let planned = self.add_built_in(&OWN_VALUE, vec![column(name)], None, site);
        std::mem::swap(&mut self.inputs, &mut self.probe_inputs);
        planned
    }

    fn add_built_in(
        &mut self,
        function: &Function,
        args: Vec<Expr>,
        filter: Option<Expr>,
        site: &Site<'_>,
    ) -> Result<Planned> {
        let Site { scope, division, place, reach, .. } = *site;
        let may_rank = function.ranks() && args.first().is_some_and(|first| !scope.rules().orders_by_letter(first));
        let is_ranked = |index: usize, arg: &Compiled| may_rank && index == 0 && is_text(&arg.kind);
        let compile = |(index, arg): (usize, Expr)| {
            let compiled = scope.compile(arg.clone(), division)?;
            let may_fail =
                is_ranked(index, &compiled) || !matches!(compiled.logical, Expr::Column(_) | Expr::Literal(..));
            match &filter {
                // A row that the filter drops must not be able to fail the argument.
                Some(filter) if may_fail => scope.compile(when(filter.clone(), arg).end().map_err(refused)?, division),
                _ => Ok(compiled),
            }
        };
        let args = args.into_iter().enumerate().map(compile).collect::<Result<Vec<_>>>()?;
        let described =
            args.iter().map(|arg| Argument { kind: arg.kind.clone(), constant: arg.logical.as_literal().cloned() });
        let mut request = function.request(&described.collect::<Vec<_>>())?;
        if args.first().is_some_and(|first| is_ranked(0, first)) {
            request.forms[0] = Form::Ranked;
        }
        let columns = args.into_iter().zip(request.forms).map(|(arg, form)| self.inputs.add(arg, form, place));
        let (args, codecs): (Vec<_>, Vec<_>) = columns.collect::<Result<Vec<_>>>()?.into_iter().unzip();
        let filter = filter
            .map(|filter| self.inputs.add(scope.condition(filter, division)?, Form::Cast(DataType::Boolean), place));
        let filter = filter.transpose()?.map(|(index, _)| index);
        let family = request.family;
        let stat = request.stat;
        let kind = request.result;

        for (state, plan) in self
            .plans
            .iter_mut()
            .enumerate()
            .filter(|(_, plan)| (&plan.args, plan.filter, plan.reach) == (&args, filter, reach))
        {
            let Source::BuiltIn(other, setup) = &mut plan.source else { continue };
            match setup.stats.iter().position(|known| *known == stat) {
                _ if other.name != family.name || setup.stats[0].dip() != stat.dip() => {}
                Some(output) => return Ok(Planned { state, output, kind }),
                None if family.shared => {
                    setup.stats.push(stat);
                    plan.places.push(place.into());
                    return Ok(Planned { state, output: setup.stats.len() - 1, kind });
                }
                None => {}
            }
        }
        let source = Source::BuiltIn(family, Setup { stats: vec![stat], args: codecs, hold: site.hold });
        self.plans.push(StatePlan { source, args, filter, reach, places: vec![place.into()] });
        Ok(Planned { state: self.plans.len() - 1, output: 0, kind })
    }
}

/// Which one of a window's events `call` is about, if it is `nearest` or `lag`.
pub(super) fn pick_of(call: &AggregateFunction) -> Result<Pick> {
    let params = &call.params;
    let name = built_in_aggregate(&call.func).map(|function| function.name);
    let pick = match (name, params.args.get(1)) {
        (Some("nearest"), _) => Pick::Nearest,
        (Some("lag"), None) => Pick::Lag(1),
        (Some("lag"), Some(rows)) => match rows.as_literal().and_then(|rows| rows.to_string().parse().ok()) {
            Some(rows @ 1..) => Pick::Lag(rows),
            _ => refuse!("lag(x, n) needs a constant n of 1 or more"),
        },
        _ => return Ok(Pick::All),
    };
    let has_sequence = contains(call, |expr| Sequence::of(expr).is_some());
    if params.distinct || params.filter.is_some() || !params.order_by.is_empty() || has_sequence {
        refuse!(
            "{}() picks an event by its place alone, so it takes no FILTER, DISTINCT, ORDER BY, prev, deltas or cumsum; \
             leave events out with --event-where",
            call.func.name()
        );
    }
    Ok(pick)
}

/// What serves a full aggregate.
fn source_of(plan: FullPlan, site: &Site<'_>) -> Result<Source> {
    let Reducer::BuiltIn(_, state) = &plan.reducer else { return Ok(Source::Full(Arc::new(plan))) };
    if site.only_grows && plan.order.is_empty() && plan.distinct.is_empty() && state.name() != "sketch" {
        return Ok(Source::Running { merges: state.merges(), plan: Arc::new(RunningPlan::new(plan)?) });
    }
    // The rows that a full aggregate keeps have no times.
    if state.name() == "decay" {
        refuse!(
            "ema() with a half-life takes no DISTINCT or ORDER BY, and takes prev, deltas or cumsum only under \
             `--rolling unbounded`, where rows that are answered on arrival must come in order; give it a span in rows"
        );
    }
    Ok(Source::Full(Arc::new(plan)))
}

/// One struct of all the columns that `call` reads.
fn kept_columns(call: &AggregateFunction, site: &Site<'_>) -> Result<Compiled> {
    let mut names: Vec<_> = parts(call).flat_map(Expr::column_refs).map(|column| column.name.as_str()).collect();
    names.sort_unstable();
    names.dedup();
    let fields = names.iter().flat_map(|&name| [lit(name), column(name)]).collect::<Vec<_>>();
    site.scope
        .compile(named_struct(if fields.is_empty() { vec![lit("row"), lit(true)] } else { fields }), site.division)
}

/// Takes the sequence functions out of a call, making each a column after those of `fields`.
fn extract_sequences(
    call: AggregateFunction,
    fields: &mut Vec<Field>,
    site: &Site<'_>,
) -> Result<(AggregateFunction, Vec<(Sequence, Compiled)>)> {
    let mut sequences = vec![];
    let mut extract = |expr: Expr| -> Result<Transformed<Expr>> {
        let Some((sequence, args)) = Sequence::of(&expr) else { return Ok(Transformed::no(expr)) };
        let [argument] = args else { refuse!("{expr} must have one argument") };
        let scope = site.scope.of(Schema::new(fields.clone()))?;
        let mut compiled = scope.compile(argument.clone(), site.division)?;
        let kind = compiled.kind.clone();
        let is_ranked = matches!(sequence, Sequence::CumMax | Sequence::CumMin)
            && is_text(&kind)
            && !scope.rules().orders_by_letter(argument);
        if is_ranked {
            compiled = scope.build(ranked(compiled.logical, &order_of(&[argument])))?;
        }
        if sequence == Sequence::CumSum && !compiled.kind.is_numeric() && compiled.kind != DataType::Boolean {
            refuse!("cumsum(x) needs numbers, not {}", compiled.kind);
        }
        let run = if matches!(sequence, Sequence::Deltas | Sequence::Ratios) { Sequence::Prev } else { sequence };
        let name = format!("#sequence{}", sequences.len());
        let is_integer = compiled.kind.is_integer();
        fields.push(Field::new(&name, run.result(&compiled.kind), true));
        sequences.push((run, compiled));
        Ok(Transformed::yes(match sequence {
            Sequence::Deltas => argument.clone() - column(&name),
            Sequence::Ratios if is_integer => cast(argument.clone(), DataType::Float64) / column(&name),
            Sequence::Ratios => argument.clone() / column(&name),
            _ if is_ranked => unranked(column(&name), kind),
            _ => column(&name),
        }))
    };
    let mut step = |expr| extract(expr).map_err(|error| DataFusionError::External(error.into()));
    match panewise_sql::rewrite_up(Expr::AggregateFunction(call), &mut step).map_err(refused)? {
        Expr::AggregateFunction(call) => Ok((call, sequences)),
        other => refuse!("{other} is not an aggregate"),
    }
}

fn full(call: AggregateFunction, kept: &Compiled, site: &Site<'_>) -> Result<FullPlan> {
    let DataType::Struct(fields) = &kept.kind else { refuse!("the columns of {}() cannot be kept", call.func.name()) };
    let mut fields: Vec<_> = fields.iter().map(|field| Field::clone(field).with_nullable(true)).collect();
    let (mut call, sequences) = extract_sequences(call, &mut fields, site)?;
    let schema = Arc::new(Schema::new(fields));
    let scope = &site.scope.of(Schema::clone(&schema))?;
    let division = site.division;
    let built_in = built_in(&mut call, scope);
    let params = &call.params;
    let order = params
        .order_by
        .iter()
        .map(|sort| Ok((scope.sort_key(sort.expr.clone(), division)?, SortOptions::new(!sort.asc, sort.nulls_first))));
    let order = order.collect::<Result<Vec<_>>>()?;
    let distinct = params
        .args
        .iter()
        .filter(|_| params.distinct)
        .map(|arg| scope.compile(arg.clone(), division))
        .collect::<Result<_>>()?;
    let filter = params.filter.as_deref().map(|filter| scope.condition(filter.clone(), division)).transpose()?;
    let (reducer, result) = match built_in {
        Some(function) => {
            let mut states = States::default();
            let planned = states.add_built_in(function, call.params.args, None, &Site { scope, ..*site })?;
            if states.plans[planned.state].holds() {
                refuse!(
                    "{function} sees values before its window, so it takes no DISTINCT, ORDER BY, prev, deltas or cumsum; leave that out"
                );
            }
            let mut state = states.plans.swap_remove(planned.state);
            state.keep_deviation();
            (Reducer::BuiltIn(states.inputs, state), planned.kind)
        }
        None => foreign(call, &order, scope, division)?,
    };
    let rows = Codec::exact(&kept.kind)?;
    Ok(FullPlan { rows, schema, sequences, order, filter, distinct, reducer, result, stop: site.stop.clone() })
}

/// A t-digest sets aside room for all of its centroids at once, and a failure to allocate ends the process.
fn check_centroids(function: &AggregateUDF, args: &[Compiled]) -> Result<()> {
    const MOST: u64 = 1_000_000;
    let last = args.last().and_then(|last| last.logical.as_literal()).filter(|last| last.data_type().is_integer());
    let centroids = last.and_then(|last| last.to_string().parse::<u64>().ok());
    if function.name().starts_with("approx_percentile") && centroids.is_some_and(|centroids| centroids > MOST) {
        refuse!("{}() takes at most {MOST} centroids; for an exact result, use quantile()", function.name());
    }
    Ok(())
}

/// A DataFusion aggregate. Its filter, order and distinctness are applied before it sees the rows.
fn foreign(
    call: AggregateFunction,
    order: &[(Compiled, SortOptions)],
    scope: &Scope,
    division: Division,
) -> Result<(Reducer, DataType)> {
    let args = call.params.args.into_iter().map(|arg| scope.settle(arg, division)).collect::<Result<_>>()?;
    let Expr::AggregateFunction(typed) = scope.coerce(call.func.call(args)).map_err(refused)? else {
        refuse!("{}() is not an aggregate", call.func.name());
    };
    let args =
        typed.params.args.into_iter().map(|arg| scope.compile(arg, Division::AsTyped)).collect::<Result<Vec<_>>>()?;
    check_centroids(&call.func, &args)?;
    let within_group = order.iter().filter(|_| call.func.supports_within_group_clause());
    let function = AggregateExprBuilder::new(call.func.clone(), args.iter().map(|arg| arg.physical.clone()).collect())
        .schema(Arc::new(scope.schema().clone()))
        .alias(call.func.name())
        .order_by(within_group.map(|(by, options)| PhysicalSortExpr::new(by.physical.clone(), *options)).collect())
        .with_ignore_nulls(call.params.null_treatment == Some(NullTreatment::IgnoreNulls))
        .build()
        .map_err(refused)?;
    function.create_accumulator().map_err(refused)?;
    let result = function.field().data_type().clone();
    Ok((Reducer::Foreign(args, Box::new(function)), result))
}
