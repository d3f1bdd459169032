//! Passing over row groups and partitions that lie outside `--from` and `--until`.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema};
use panewise::{Engine, Job, Preparer};
use panewise_core::internal::Ambiguous;

use super::types::convert;

pub(crate) struct Pruning {
    field: Field,
    /// Reads the column as the job's own engine would.
    times: Preparer,
    /// Nanoseconds in its ticks, and how far after a value the times that it stands for reach.
    tick: i128,
    reach: i128,
    from: i128,
    until: i128,
}

impl Pruning {
    /// `None` unless the job has a range, and a time column whose order is that of the times.
    /// `schema` is that of the input that `job` is for.
    pub fn new(job: &Job, schema: &Schema, engine: &Engine) -> Option<Self> {
        let (from, until) = engine.preparer().time_range();
        let time = job.time()?;
        from.or(until)?;
        let alone = panewise::find_column(schema, time).ok();
        let field =
            schema.field(alone.or_else(|| panewise::find_column(schema, time.split_once(',')?.0.trim()).ok())?).clone();
        let kind = field.data_type();
        if !(if alone.is_some() { kind.is_temporal() || kind.is_integer() } else { kind == &DataType::Date32 }) {
            return None;
        }
        let reading = Job::builder()
            .time(field.name())
            .set_all("time_unit", job.get("time_unit").iter().filter(|_| kind.is_integer()))
            .ok()?
            .size("1d")
            .metric("count(*)")
            .build()
            .ok()?;
        let reading = Engine::new(&reading, Arc::new(Schema::new(vec![field.clone()]))).ok()?;
        let tick = i128::from(reading.tick_nanos());
        let nanos = |ticks: i64| i128::from(ticks) * i128::from(engine.tick_nanos());
        let from = from.map_or(i128::MIN, nanos);
        let until = until.map_or(i128::MAX, nanos);
        Some(Self {
            field,
            times: reading.preparer(),
            tick,
            reach: if alone.is_some() { 0 } else { tick },
            from,
            until,
        })
    }

    pub fn column(&self) -> &str {
        self.field.name()
    }

    /// For each pair of a least and a greatest value, whether a wanted row may lie between them.
    pub fn may_hold_wanted(&self, least: &ArrayRef, greatest: &ArrayRef) -> Option<Vec<bool>> {
        let ticks = |values: &ArrayRef| {
            let from = values.data_type();
            let to = self.field.data_type();
            // Text that is cast to a time is ordered as text, not as time.
            (from.is_temporal() == to.is_temporal() && from.is_integer() == to.is_integer()).then_some(())?;
            let batch =
                RecordBatch::try_from_iter([(self.field.name(), convert(values, to, Ambiguous::Refused).ok()?)])
                    .ok()?;
            self.times.event_times(&batch).ok()
        };
        let least = ticks(least)?;
        let greatest = ticks(greatest)?;
        let wanted = |(least, greatest): (Option<i64>, Option<i64>)| {
            least.is_none_or(|least| i128::from(least) * self.tick < self.until)
                && greatest.is_none_or(|greatest| i128::from(greatest) * self.tick + self.reach >= self.from)
        };
        Some(least.iter().zip(&greatest).map(wanted).collect())
    }
}
