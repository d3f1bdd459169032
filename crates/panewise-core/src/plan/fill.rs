//! Which value each metric takes in an empty window.

use std::sync::Arc;

use arrow::compute::can_cast_types;
use arrow_array::{ArrayRef, StringArray, new_null_array};
use arrow_schema::{DataType, Field, Fields};

use super::metrics::Total;
use crate::error::refuse;
use crate::job::fill::FillRule;
use crate::time::strict_cast;
use crate::value::Codec;
use crate::{Job, Result, message, names};

#[derive(Debug)]
pub(crate) enum Filler {
    /// A column of one value.
    Constant(ArrayRef),
    /// This one of the carried columns.
    Forward(usize),
    /// It is null until [`FillPlan::lines`] are drawn.
    Linear,
    /// From the held values, and otherwise as for a window without rows.
    Computed,
}

#[derive(Debug)]
pub(crate) struct FillPlan {
    /// One for each metric column.
    pub fillers: Vec<Filler>,
    /// The metric columns whose last values each key carries.
    pub carried: Vec<usize>,
    pub carried_fields: Fields,
    /// Encodes those values as one struct; `None` if there are none.
    pub codec: Option<Codec>,
    /// The metric columns that are filled on a line.
    pub lines: Vec<usize>,
    /// Whether anything is computed after those are drawn: `--having`, or a metric that no rule gives.
    pub recomputes: bool,
    pub limit: Option<u64>,
}

/// Whether the metric called `name` is filled on a line if it is a number, and so must be a float.
pub(super) fn is_on_a_line(job: &Job, name: &str, total: Total) -> bool {
    let is_own = |metric: &String| !names::matches(&[name], metric).is_empty();
    let own = job.stage.fill().iter().rfind(|fill| fill.metric.as_ref().is_some_and(is_own));
    let default =
        job.stage.fill().iter().rfind(|fill| fill.metric.is_none() && matches!(total, Total::Sum | Total::Neither));
    own.or(default).is_some_and(|fill| fill.rule == FillRule::Linear)
}

impl FillPlan {
    /// Whether a filled window takes a value from an earlier one.
    pub fn looks_back(&self) -> bool {
        !self.carried.is_empty() || !self.lines.is_empty()
    }

    pub fn new(job: &Job, fields: &[(Field, Total)]) -> Result<Option<Self>> {
        if job.stage.fill().is_empty() {
            return Ok(None);
        }
        let known: Vec<_> = fields.iter().map(|(field, _)| field.name().as_str()).collect();
        let find = |name: &str| names::find("metric", &known, name).map_err(|error| error.within(message!("--fill")));
        let default =
            job.stage.fill().iter().rfind(|fill| fill.metric.is_none()).map_or(&FillRule::Null, |fill| &fill.rule);
        let zero = FillRule::Constant("0".into());
        let source = if let FillRule::Forward(Some(other)) = default { Some(find(other)?) } else { None };
        let by_default = |(index, (field, total)): (usize, &(Field, Total))| match total {
            Total::Held => None,
            Total::Count => Some(&zero),
            // A flat candle has the last close for its prices, but not for its volume.
            Total::Sum if source.is_some_and(|source| source != index) && field.data_type().is_numeric() => Some(&zero),
            _ if default == &FillRule::Linear && !field.data_type().is_floating() => Some(&FillRule::Null),
            _ => Some(default),
        };
        let mut rules: Vec<_> = fields.iter().enumerate().map(by_default).collect();
        for fill in job.stage.fill() {
            if let Some(name) = &fill.metric {
                rules[find(name)?] = Some(&fill.rule);
            }
        }
        let mut fillers = vec![];
        let mut carried = vec![];
        for (index, ((field, _), rule)) in fields.iter().zip(rules).enumerate() {
            let name = field.name();
            let kind = field.data_type();
            let mut carry = |source: usize| {
                carried.iter().position(|&known| known == source).unwrap_or_else(|| {
                    carried.push(source);
                    carried.len() - 1
                })
            };
            let Some(rule) = rule else {
                fillers.push(Filler::Computed);
                continue;
            };
            fillers.push(match rule {
                FillRule::Linear if kind.is_floating() => Filler::Linear,
                FillRule::Linear => {
                    refuse!("`--fill {name}=linear` needs numbers, and {name} is {kind}; give it another rule")
                }
                FillRule::Null => Filler::Constant(new_null_array(kind, 1)),
                FillRule::Constant(text) => match constant(text, kind) {
                    Some(value) => Filler::Constant(value),
                    None => refuse!(
                        "`--fill {text:?}` is not null, ffill, linear or a value for {name}, which is {kind}; give it its own rule: `--fill {name}=null`"
                    ),
                },
                FillRule::Forward(other) => {
                    let source = other.as_deref().map_or(Ok(index), find)?;
                    let from = fields[source].0.data_type();
                    if from != kind && !(from.is_numeric() && kind.is_floating() && can_cast_types(from, kind)) {
                        refuse!("--fill: {name} is {kind}, so it cannot be filled from {}, which is {from}; give it its own rule", known[source]);
                    }
                    Filler::Forward(carry(source))
                }
            });
        }
        let lines: Vec<_> = (0..fillers.len()).filter(|&index| matches!(fillers[index], Filler::Linear)).collect();
        let has_computed = fillers.iter().any(|filler| matches!(filler, Filler::Computed));
        let recomputes = !lines.is_empty() && (has_computed || job.stage.having.is_some());
        let carried_fields: Fields = carried.iter().map(|&index| fields[index].0.clone()).collect();
        let codec =
            (!carried.is_empty()).then(|| Codec::exact(&DataType::Struct(carried_fields.clone()))).transpose()?;
        Ok(Some(Self {
            fillers,
            carried,
            carried_fields,
            codec,
            lines,
            recomputes,
            limit: job.stage.grid().and_then(|grid| grid.fill_limit),
        }))
    }
}

fn constant(text: &str, kind: &DataType) -> Option<ArrayRef> {
    let parse = |text: &str| strict_cast(&(Arc::new(StringArray::from(vec![text])) as ArrayRef), kind).ok();
    // `0.0` is a fine way to write an integer zero.
    let whole =
        text.split_once('.').filter(|(_, fraction)| kind.is_integer() && fraction.bytes().all(|digit| digit == b'0'));
    parse(whole.map_or(text, |(whole, _)| whole))
}
