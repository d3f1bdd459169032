//! The rows of one key in order of time, as far as that changes no bit.
//!
//! Time is cut at *edges* that no cell crosses. Rows are sorted by the edge before them, so those between
//! two edges keep their order.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;

use super::partition::Partition;
use super::pass::Terms;
use super::rows::{Portion, SpilledRows, in_slices};
use crate::Result;
use crate::order::Sorter;
use crate::plan::{Plan, Windows};

/// A sort holds a quarter of the limit, within these bounds.
const LEAST_HELD: usize = 16 << 20;
const MOST_HELD: usize = 64 << 20;

enum Edges {
    /// Those of the panes, on a grid that is placed by this time. Off a grid, each instant is a pane.
    Panes(Arc<Plan>, i64),
    /// The starts of some sessions, which ascend from the least integer.
    Sessions(Vec<i64>),
    /// Each instant, but with events so much later. A probe then follows its window, and no event waits for it.
    Delayed(i64),
}

impl Edges {
    /// The edge at or before each row.
    fn before(&self, rows: &SpilledRows) -> Vec<i64> {
        let instants = rows.instants();
        match self {
            Self::Panes(plan, first_time) => {
                let mut windower = plan.windower();
                windower.place(*first_time);
                instants.iter().map(|&instant| windower.pane(instant).span.start.min(instant)).collect()
            }
            Self::Delayed(delay) => {
                let edge = |(&instant, is_probe): (&i64, bool)| {
                    if is_probe { instant } else { instant.saturating_add(*delay) }
                };
                instants.iter().zip(rows.are_probes().into_iter().flatten()).map(edge).collect()
            }
            Self::Sessions(starts) => {
                instants.iter().map(|instant| starts[starts.partition_point(|start| start <= instant) - 1]).collect()
            }
        }
    }
}

/// Duplicates must keep their order of arrival, which only those of one instant do, and a row must stay one row.
pub(super) fn can_go_by_time(plan: &Plan) -> bool {
    let is_delayed = plan.rolling().is_some_and(|rolling| rolling.ahead < 0);
    plan.dedupe.as_ref().is_none_or(|dedupe| dedupe.within == 0 && !is_delayed)
}

/// The rows of `partition`, which has one key.
pub(super) fn by_time(partition: &Partition, terms: &Terms) -> Result<impl Iterator<Item = Result<Portion>> + use<>> {
    let edges = Arc::new(match terms.plan.windows {
        Windows::Rolling(ref rolling) if rolling.ahead < 0 => Edges::Delayed(-rolling.ahead),
        Windows::Sessions { gap } => Edges::Sessions(session_starts(partition, gap, terms)?),
        _ => Edges::Panes(terms.plan.clone(), terms.first_time),
    });
    let own_edges = edges.clone();
    let mut sorter = sorter(move |batch| own_edges.before(&SpilledRows(batch.clone())), terms);
    // Windows that are filled since `--from` stand among those of other keys by their key's first row to arrive.
    let mut first = None;
    for rows in partition.read() {
        terms.check_not_stopped()?;
        let mut rows = rows?;
        if let Edges::Delayed(_) = *edges {
            for side in rows.told_apart(terms.plan.range.0.unwrap_or(i64::MIN))? {
                sorter.push(&side.0)?;
            }
            continue;
        }
        if first.is_none() && terms.plan.fill.is_some() {
            let own;
            (own, rows) = rows.split_at(1);
            first = Some(Ok(Portion { floor: i64::MIN, rows: own }));
        }
        sorter.push(&rows.0)?;
    }
    let portion = move |rows: SpilledRows| Portion { floor: edges.before(&rows.split_at(1).0)[0], rows };
    Ok(first.into_iter().chain(in_slices(sorter.take()?, terms.round()).map(move |rows| rows.map(&portion))))
}

/// Where some sessions begin in the end: about one for each round of an executor.
fn session_starts(partition: &Partition, gap: i64, terms: &Terms) -> Result<Vec<i64>> {
    let mut sorter = sorter(|batch| instants(batch, 0).to_vec(), terms);
    for rows in partition.read() {
        terms.check_not_stopped()?;
        sorter.push(&rows?.0.project(&[SpilledRows::INSTANT])?)?;
    }
    let rows_apart = terms.round().bytes / partition.row_bytes();
    let mut starts = vec![i64::MIN];
    let mut session_end = i64::MIN;
    let mut rows_since_start = 0;
    for batch in sorter.take()? {
        terms.check_not_stopped()?;
        for &instant in instants(&batch?, 0) {
            if session_end <= instant && rows_since_start >= rows_apart {
                starts.push(instant);
                rows_since_start = 0;
            }
            rows_since_start += 1;
            session_end = instant.saturating_add(gap);
        }
    }
    Ok(starts)
}

fn instants(batch: &RecordBatch, column: usize) -> &[i64] {
    batch.column(column).as_primitive::<Int64Type>().values()
}

fn sorter(keys_of: impl Fn(&RecordBatch) -> Vec<i64> + Send + Sync + 'static, terms: &Terms) -> Sorter<i64> {
    let most_bytes = (terms.limit / 4).clamp(LEAST_HELD, MOST_HELD);
    Sorter::new(move |batch| Ok(keys_of(batch)), most_bytes, terms.pool.clone())
}
