//! Metrics that span the keys of a window are taken apart into what each key computes, and what follows from that.
//!
//! ```text
//! sum(v) / sum(sum(v)) over () as share
//!
//! for each key     sum(v) as "#1"
//! over all keys    sum("#1") over () as "#2",   "#1" / "#2" as share
//! ```

use std::ops::ControlFlow;

use panewise_sql::Planner;
use panewise_sql::ast::{self, Ident};

use super::key::name_of;
use super::metric::{Formula, StatedMetric};
use super::rolling::Size;
use super::window_call::WindowCall;
use super::{JobBuilder, Label, Shape, Stage};
use crate::error::refuse;
use crate::expr::syntax_tree;
use crate::plan::{BOUNDS, on_planning_stack};
use crate::{Message, Result, message};

/// What is computed once all keys' rows of a window are there.
#[derive(Clone, Debug)]
pub(crate) struct Over {
    pub steps: Vec<OverStep>,
    pub having: Option<String>,
    /// The metrics that only the steps read.
    pub hidden: Vec<String>,
    pub label: Label,
}

/// Adds the column `name`, or puts it in the place that a metric of that name has kept.
#[derive(Clone, Debug)]
pub(crate) struct OverStep {
    pub name: String,
    /// How messages refer to it.
    pub place: Message,
    pub value: OverValue,
}

#[derive(Clone, Debug)]
pub(crate) enum OverValue {
    Formula(String),
    Call(WindowCall),
}

struct Splitter {
    planner: Planner,
    /// The names that each key's row has so far, and those that need all keys. Both are in lower case.
    of_each_key: Vec<String>,
    of_all_keys: Vec<String>,
    metrics: Vec<StatedMetric>,
    hidden: Vec<String>,
    steps: Vec<OverStep>,
    /// How many names it has made up.
    made_up: usize,
}

fn column(name: &str) -> ast::Expr {
    ast::Expr::Identifier(Ident::with_quote('"', name))
}

impl Splitter {
    fn new_name(&mut self) -> String {
        self.made_up += 1;
        format!("#{}", self.made_up)
    }

    fn is_aggregate(&self, call: &ast::Function) -> bool {
        self.planner.is_aggregate(&name_of(&call.name.to_string()))
    }

    /// Puts a name in the place of each aggregate and each column of the input. It gives those parts with their
    /// names, and whether the rest needs all keys.
    fn take_parts(&mut self, tree: &mut ast::Expr) -> (Vec<(String, String)>, bool) {
        let mut parts: Vec<(String, String)> = vec![];
        let mut needs_all_keys = false;
        panewise_sql::visit_parts_down(tree, &mut |expr| {
            let name = match &*expr {
                ast::Expr::Function(call) if call.over.is_some() => return needs_all_keys = true,
                ast::Expr::Function(call) if self.is_aggregate(call) => None,
                ast::Expr::Identifier(name) => Some(name.value.to_lowercase()),
                ast::Expr::CompoundIdentifier(names) => names.first().map(|name| name.value.to_lowercase()),
                _ => return,
            };
            if let Some(name) = name.filter(|name| self.of_each_key.contains(name) || self.of_all_keys.contains(name)) {
                return needs_all_keys |= self.of_all_keys.contains(&name);
            }
            let text = expr.to_string();
            let known = parts.iter().find(|(_, known)| *known == text).map(|(name, _)| name.clone());
            let name = known.unwrap_or_else(|| {
                let name = self.new_name();
                parts.push((name.clone(), text));
                name
            });
            *expr = column(&name);
        });
        (parts, needs_all_keys)
    }

    /// Makes a step of each call that has `over`, and puts its name in its place.
    fn take_calls(&mut self, tree: &mut ast::Expr, place: &Message) -> Result<()> {
        let mut taken = Ok(());
        panewise_sql::visit_parts(tree, &mut |expr| {
            let ast::Expr::Function(call) = expr else { return ControlFlow::Continue(()) };
            let Some(over) = call.over.take() else { return ControlFlow::Continue(()) };
            let name = self.new_name();
            taken = WindowCall::parse(call, &over, self.is_aggregate(call)).map(|call| {
                self.steps.push(OverStep { name: name.clone(), place: place.clone(), value: OverValue::Call(call) });
            });
            *expr = column(&name);
            if taken.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        taken.map_err(|error| error.within(place))
    }

    /// What is left of `text` once its parts are metrics of `size`, and its calls steps. `None` if each key can compute
    /// it, unless it `must_wait`. Text that is no expression is left for the planner, which may find it to be a name.
    fn split(&mut self, text: &str, size: Option<&Size>, place: &Message, must_wait: bool) -> Result<Option<String>> {
        let Ok(mut tree) = syntax_tree(text) else { return Ok(must_wait.then(|| text.into())) };
        let (parts, needs_all_keys) = self.take_parts(&mut tree);
        if !(needs_all_keys || must_wait) {
            return Ok(None);
        }
        for (name, text) in parts {
            self.metrics.push(StatedMetric::part_of(place, &name, text, size));
            self.hidden.push(name);
        }
        self.take_calls(&mut tree, place)?;
        Ok(Some(tree.to_string()))
    }

    fn add_metric(&mut self, metric: StatedMetric) -> Result<()> {
        let place = metric.place();
        let rest = match &metric.formula {
            Formula::Sql(text) => self.split(text, metric.size.as_ref(), &place, false)?,
            Formula::Built(_) => None,
        };
        let Some(rest) = rest else {
            self.of_each_key.extend(metric.names.iter().map(|name| name.to_lowercase()));
            self.metrics.push(metric);
            return Ok(());
        };
        let ([name], None) = (&metric.names[..], &metric.selector) else {
            refuse!("{place}: a metric with over (…) is one column; write one for each");
        };
        // This keeps its place among the columns.
        self.metrics.push(StatedMetric::named(name, "count(*)".into()));
        self.of_all_keys.push(name.to_lowercase());
        self.steps.push(OverStep { name: name.clone(), place, value: OverValue::Formula(rest) });
        Ok(())
    }
}

impl Stage {
    /// This stage, with what needs all keys of a window moved into `over`.
    pub(super) fn with_over_apart(self, stated: &JobBuilder) -> Result<Self> {
        let texts = self.metrics.iter().filter_map(|metric| match &metric.formula {
            Formula::Sql(text) => Some(text),
            Formula::Built(_) => None,
        });
        if !texts.chain(&self.having).any(|text| text.to_lowercase().contains("over")) {
            return Ok(self);
        }
        on_planning_stack(|| self.split_off_over(stated))
    }

    fn split_off_over(self, stated: &JobBuilder) -> Result<Self> {
        let bounds = BOUNDS.into_iter().filter(|_| !matches!(self.shape, Shape::Rolling(_)));
        let keys = stated.values.get("probe_key").unwrap_or(&self.keys).iter().map(|key| name_of(key).to_lowercase());
        let mut splitter = Splitter {
            planner: stated.functions.planner(),
            of_each_key: keys.chain(bounds.map(Into::into)).collect(),
            of_all_keys: vec![],
            metrics: vec![],
            hidden: vec![],
            steps: vec![],
            made_up: 0,
        };
        for metric in &self.metrics {
            splitter.add_metric(metric.clone())?;
        }
        let must_wait = !splitter.steps.is_empty();
        let having = self.having.as_ref().map(|text| splitter.split(text, None, &message!("--having"), must_wait));
        let having = having.transpose()?.flatten();
        let Splitter { metrics, hidden, steps, .. } = splitter;
        let Some(OverStep { place, .. }) = steps.first() else { return Ok(self) };
        let keys_share_windows = match self.shape {
            Shape::Grid(_) | Shape::Rolling(_) => true,
            Shape::Sessions { .. } | Shape::Bars { .. } => false,
        };
        if !keys_share_windows {
            refuse!(
                "{place}: over (…) spans the keys of one window, and each key has sessions or bars of its own; put them on a \
                 grid in a later stage, as in --then `--size 1h`"
            );
        }
        if self.update().is_some() {
            refuse!(
                "{place}: over (…) needs the final rows of all keys, and --update reports each key apart; leave one out"
            );
        }
        let is_filled = |step: &&OverStep| {
            self.fill().iter().flat_map(|fill| &fill.metric).any(|name| name.eq_ignore_ascii_case(&step.name))
        };
        if let Some(OverStep { name, .. }) = steps.iter().find(is_filled) {
            refuse!(
                "--fill names {name}, which over (…) computes after the filling; name the metric that it is computed from"
            );
        }
        let over = Over { steps, having, hidden, label: self.label };
        Ok(Self { metrics, having: None, label: Label::Both, over: Some(over), ..self })
    }
}
