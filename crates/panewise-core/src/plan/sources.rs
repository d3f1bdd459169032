//! A job's one input or two: what each filter applies to, and how two agree on their times and keys.

use arrow_schema::{Schema, SchemaRef};
use datafusion_expr::{Expr, lit, when};

use super::input::{InputPlan, scope_of};
use super::keys::common_type;
use super::lookup::Lookups;
use crate::error::refuse;
use crate::expr::{Compiled, Rules, Scope, refused, resolve};
use crate::job::metric::Formula;
use crate::names::{find_column, united};
use crate::sides::Side;
use crate::time::TimeAxis;
use crate::{Job, Message, Result, message};

/// An input while it is being planned.
pub(super) struct Bound {
    pub plan: InputPlan,
    pub scope: Scope,
}

impl Bound {
    fn new(job: &Job, schema: &SchemaRef, rules: &Rules) -> Result<Self> {
        let lookups = Lookups::new(job, schema)?;
        let scope = scope_of(lookups.schema(), rules)?;
        Ok(Self { plan: InputPlan::new(job, schema, lookups, &scope)?, scope })
    }

    /// Compiles a formula that `flag` gave, after `adapt` has had its say.
    fn condition(
        &mut self,
        job: &Job,
        flag: &Message,
        formula: &Formula,
        adapt: impl FnOnce(Expr) -> Result<Expr>,
    ) -> Result<Compiled> {
        let compile = || {
            let (expr, division) = resolve(formula, self.scope.schema(), job.functions())?;
            // The formula is checked by itself first, so that a message shows it as it was given.
            self.scope.condition(expr.clone(), division)?;
            let expr = adapt(expr)?;
            self.plan.reads.note(&expr);
            self.scope.condition(expr, division)
        };
        compile().map_err(|error| error.within(flag))
    }

    fn add_filter(&mut self, job: &Job, flag: Message, formula: &Formula) -> Result<()> {
        let filter = self.condition(job, &flag, formula, Ok)?;
        self.plan.filters.push((filter, flag));
        Ok(())
    }

    pub fn value(&mut self, job: &Job, flag: Message, text: &str) -> Result<Compiled> {
        let resolved = resolve(&Formula::Sql(text.into()), self.scope.schema(), job.functions());
        let compiled = resolved.and_then(|(expr, division)| {
            self.plan.reads.note(&expr);
            self.scope.compile(expr, division)
        });
        compiled.map_err(|error| error.within(flag))
    }
}

pub(super) struct Sources {
    /// The only input, or that of the events.
    pub input: Bound,
    pub probes: Option<Bound>,
    /// What tells the probes among the rows of one input.
    pub at: Option<Compiled>,
    pub axis: TimeAxis,
}

/// The filters for one side alone, each with its option.
fn side_filters(job: &Job) -> impl Iterator<Item = (Side, Message, Formula)> {
    let flags = [(Side::Events, message!("--event-where")), (Side::Probes, message!("--probe-where"))];
    flags.into_iter().filter_map(|(side, flag)| Some((side, flag, Formula::Sql(job.filter_of(side)?.into()))))
}

impl Sources {
    pub fn of_one(job: &Job, schema: &SchemaRef, rules: &Rules) -> Result<Self> {
        if let Some(option) = job.option_for_probes() {
            refuse!("{option} is for probes that are an input of their own; give them with --probes, or leave it out");
        }
        let mut input = Bound::new(job, schema, rules)?;
        if let Some(filter) = &job.stage.filter {
            input.add_filter(job, message!("--where"), filter)?;
        }
        let at = job.probe_condition().map(|at| Formula::Sql(at.into()));
        let compiled = at.as_ref().map(|at| input.condition(job, &message!("--at"), at, Ok)).transpose()?;
        for (side, flag, formula) in side_filters(job) {
            let Some(at) = &at else {
                refuse!("{flag} needs probes that are not the events; add --probes or --at, or use --where");
            };
            let (is_probe, _) = resolve(at, input.scope.schema(), job.functions())?;
            let on_its_side = |own: Expr| {
                let [of_probes, of_events] = if side == Side::Probes { [own, lit(true)] } else { [lit(true), own] };
                when(is_probe, of_probes).otherwise(of_events).map_err(refused)
            };
            let filter = input.condition(job, &flag, &formula, on_its_side)?;
            input.plan.filters.push((filter, flag));
        }
        Ok(Self { axis: input.plan.axis.clone(), input, probes: None, at: compiled })
    }

    pub fn of_two(job: &Job, events: &SchemaRef, probes: &SchemaRef, rules: &Rules) -> Result<Self> {
        if !job.is_rolling() {
            refuse!(
                "--probes are the rows that get a rolling window; add --rolling, which is unbounded for an as-of join"
            );
        }
        if job.probe_condition().is_some() {
            refuse!("--at and --probes both choose the probes; leave one out, or filter the probes with --probe-where");
        }
        if job.clocks.column.is_some() {
            refuse!("--clock-column is for one input, and --probes give a second; tell the probes apart with --at");
        }
        if job.stage.dedupe.is_some() {
            refuse!("--dedupe is for one input, and --probes give a second; drop the duplicates in a run of their own");
        }
        let mut input = Bound::new(&job.for_side(Side::Events)?, events, rules)?;
        let mut probes = Bound::new(&job.for_side(Side::Probes)?, probes, rules)?;
        for lookup in &job.stage.lookups {
            if [&input, &probes].iter().all(|side| !side.plan.lookups.has_table(&lookup.table)) {
                refuse!("`--lookup {}`: neither the events nor the probes have all columns of --on", lookup.table);
            }
        }
        if let Some(filter) = &job.stage.filter {
            add_to_both(job, filter, [&mut input, &mut probes])?;
        }
        for (side, flag, formula) in side_filters(job) {
            let own = if side == Side::Probes { &mut probes } else { &mut input };
            own.add_filter(job, flag, &formula)?;
        }
        unite_keys(&mut input.plan, &mut probes.plan)?;
        let axis = TimeAxis::shared_by(&mut input.plan.axis, &mut probes.plan.axis)?;
        if job.has_time_unit() && !axis.has_unit() {
            refuse!("--time-unit is for numeric times, and neither side has one; leave it out");
        }
        for side in [&mut input.plan, &mut probes.plan] {
            side.scale = side.axis.tick / axis.tick;
        }
        Ok(Self { input, probes: Some(probes), at: None, axis })
    }

    /// The input whose rows get a window.
    pub fn of_probes(&mut self) -> &mut Bound {
        self.probes.as_mut().unwrap_or(&mut self.input)
    }
}

/// Gives `--where` to each side that has all of its columns.
fn add_to_both(job: &Job, filter: &Formula, sides: [&mut Bound; 2]) -> Result<()> {
    let flag = message!("--where");
    let way_out = message!("To filter one side, use --event-where or --probe-where");
    let names = united(sides[0].scope.schema(), sides[1].scope.schema());
    let (expr, _) = resolve(filter, &names, job.functions()).map_err(|error| error.advising(&way_out).within(&flag))?;
    let has_all = |schema: &Schema| expr.column_refs().iter().all(|column| find_column(schema, &column.name).is_ok());
    let chosen: Vec<_> = sides.into_iter().filter(|side| has_all(side.scope.schema())).collect();
    if chosen.is_empty() {
        refuse!("--where has columns of both the events and the probes. {way_out}; to compare the two, use --having");
    }
    for side in chosen {
        side.add_filter(job, flag.clone(), filter)?;
    }
    Ok(())
}

/// Gives each key of both sides one type, and the name that the probes have for it.
fn unite_keys(events: &mut InputPlan, probes: &mut InputPlan) -> Result<()> {
    if events.keys.len() != probes.keys.len() {
        refuse!("--probe-key must be given once for each --key, in the same order");
    }
    for (of_events, of_probes) in events.keys.iter_mut().zip(&mut probes.keys) {
        let name = of_probes.field.name();
        let [event_kind, probe_kind] = [&of_events.field, &of_probes.field].map(|field| field.data_type());
        let Some(kind) = common_type(event_kind, probe_kind) else {
            refuse!(
                "the key {name} is {probe_kind} in the probes and {event_kind} in the events, so none would match; give \
                 both one type with `--type {name}=TYPE`, or with a cast in --key or --probe-key"
            );
        };
        of_probes.field.set_data_type(kind);
        of_events.field = of_probes.field.clone();
    }
    Ok(())
}
