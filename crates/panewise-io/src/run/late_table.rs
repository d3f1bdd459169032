//! Late rows as they are saved. Those of a join are one table, with the columns of both sides by name.

use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch, new_null_array};
use arrow::compute::{cast, interleave};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use panewise::Engine;
use panewise_core::internal::{Ambiguous, Sides, plain_type};

use crate::Result;
use crate::input::{convert, same_name, unite};

/// The last column, which tells the two sides apart.
const IS_PROBE: &str = "_is_probe";

pub(super) struct LateTable {
    schema: SchemaRef,
    /// For each column but the last, its index among the events' and among the probes'.
    sources: Vec<[Option<usize>; 2]>,
}

impl LateTable {
    pub fn of(engine: &Engine) -> Self {
        let events = engine.input_schema();
        let Some(probes) = engine.probe_schema() else { return Self { schema: events, sources: vec![] } };
        let mut fields: Vec<_> = events.fields().iter().map(|field| Field::clone(field).with_nullable(true)).collect();
        let mut sources: Vec<_> = (0..fields.len()).map(|index| [Some(index), None]).collect();
        for (index, own) in probes.fields().iter().enumerate() {
            let is_namesake = |at: &usize| sources[*at][1].is_none() && same_name(fields[*at].name(), own.name());
            let namesake = (0..fields.len()).find(is_namesake);
            match namesake.and_then(|at| Some((at, unite(fields[at].data_type(), own.data_type())?))) {
                Some((at, kind)) => {
                    fields[at].set_data_type(kind);
                    sources[at][1] = Some(index);
                }
                None => {
                    fields.push(Field::new(free_name(own.name(), &fields), own.data_type().clone(), true));
                    sources.push([None, Some(index)]);
                }
            }
        }
        fields.push(Field::new(free_name(IS_PROBE, &fields), DataType::Boolean, true));
        Self { schema: Arc::new(Schema::new(fields)), sources }
    }

    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    /// `late` has rows as the engine took them.
    pub fn rows(&self, late: &RecordBatch) -> Result<RecordBatch> {
        let Some(sides) = Sides::of(late) else { return Ok(late.clone()) };
        let rows = sides.sources();
        let mut columns = vec![];
        for (field, [of_events, of_probes]) in self.schema.fields().iter().zip(&self.sources) {
            let column = |side: &RecordBatch, index: &Option<usize>| match index {
                Some(index) => {
                    let own = side.column(*index);
                    convert(&cast(own, plain_type(own.data_type()))?, field.data_type(), Ambiguous::Earlier)
                }
                None => Ok(new_null_array(field.data_type(), side.num_rows())),
            };
            columns.push(interleave(&[&column(&sides.events, of_events)?, &column(&sides.probes, of_probes)?], &rows)?);
        }
        columns.push(Arc::new(BooleanArray::from(sides.are_probes)));
        Ok(RecordBatch::try_new(self.schema(), columns)?)
    }
}

/// `name`, with `_probe` after it for as long as another column has that name.
fn free_name(name: &str, taken: &[Field]) -> String {
    let mut name = name.to_owned();
    while taken.iter().any(|field| same_name(field.name(), &name)) {
        name += "_probe";
    }
    name
}
