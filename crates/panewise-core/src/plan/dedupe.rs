//! Which rows are duplicates, in ticks.

use super::input::InputPlan;
use crate::error::refuse;
use crate::job::Shape;
use crate::key::KeyCodec;
use crate::{Job, Result, message};

#[derive(Debug)]
pub(crate) struct DedupePlan {
    /// Encodes the values that are compared.
    pub codec: KeyCodec,
    /// How far apart duplicates can be; the greatest integer for no limit.
    pub within: i64,
}

impl DedupePlan {
    pub(super) fn new(job: &Job, input: &InputPlan, tick: i64) -> Result<Option<Self>> {
        let Some(dedupe) = &job.stage.dedupe else { return Ok(None) };
        if matches!(job.stage.shape, Shape::Bars { .. }) && job.clocks.lateness.is_none() && dedupe.spans_time() {
            refuse!(
                "--dedupe-for keeps the first row to arrive, and bars by event time take their rows in another order; leave \
                 it out, or drop the duplicates in a run of their own"
            );
        }
        let codec = KeyCodec::new(input.compared.iter().map(|value| value.field.clone()).collect());
        let within = dedupe.within.as_ref().map_or(Ok(i64::MAX), |within| within.ticks(tick))?;
        Ok(Some(Self { codec: codec.map_err(|error| error.within(message!("--dedupe")))?, within }))
    }
}
