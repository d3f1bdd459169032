//! Cutting a dataset into stretches that can be decoded apart, and giving their rows one schema.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{Array, ArrayRef, DictionaryArray, Int32Array, RecordBatch, StringArray, new_null_array};
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use panewise::Preparer;
use panewise::host::Message;
use panewise_core::internal::{DateOrder, batch_of, is_text, message, parse_time, plain_type};

use super::bad::{MARKS, with_marks};
use super::columns::Places;
use super::dataset::Dataset;
use super::opened::Input;
use super::options::ReadOptions;
use super::origin::Origin;
use super::text::read_as_stated;
use super::types::convert;
use super::{BATCH_SIZE, BatchSize, Piece, Pruning, Request, same_name};
use crate::{Error, Result};

/// An input that has nothing to give says so this often, so that a run can close windows, or end.
pub(super) const LULL: Duration = Duration::from_millis(20);

/// Marks more rows of a batch as bad. It is given the name of their input.
pub(crate) type Screen = Arc<dyn Fn(RecordBatch, &str) -> Result<RecordBatch> + Send + Sync>;

/// What a scan reads.
#[derive(Clone)]
pub(crate) struct Selection {
    /// It is 1 for the probes.
    pub side: usize,
    /// That of the side's job, by whose event time the partitions of topics are merged.
    #[cfg_attr(not(feature = "kafka"), expect(dead_code))]
    pub preparer: Option<Preparer>,
    pub schema: SchemaRef,
    /// The columns that may stay dictionaries.
    pub packed: Vec<usize>,
    pub batch_size: BatchSize,
    /// For each input, the rows that have been read before; `None` if all have.
    pub skip: Vec<Option<u64>>,
    pub pruning: Option<Arc<Pruning>>,
    /// It comes before any merge, so that a bad row holds no others back.
    pub screen: Option<Screen>,
}

impl Selection {
    /// Everything of the columns in `schema`, which are those of `side`. Its batches must go through
    /// `BadLines::take_out`.
    pub fn all(dataset: &Dataset, side: usize, schema: SchemaRef) -> Self {
        let inputs = dataset.inputs_of(side);
        let schema = if dataset.options(side).skips_bad_lines() { with_marks(&schema) } else { schema };
        Self {
            side,
            preparer: None,
            schema,
            packed: vec![],
            batch_size: BatchSize::of_rows(BATCH_SIZE),
            skip: (0..dataset.inputs.len()).map(|input| inputs.contains(&input).then_some(0)).collect(),
            pruning: None,
            screen: None,
        }
    }

    /// Without the rows that have been `read` of each input.
    pub fn after(self, read: &[Option<u64>]) -> Self {
        Self { skip: self.skip.iter().zip(read).map(|(own, read)| own.and(*read)).collect(), ..self }
    }

    /// Has text stay in its dictionaries, where a file has it so.
    pub fn with_dictionaries(self) -> Self {
        let is_bytes = |kind: &DataType| is_text(kind) || kind.is_binary();
        let kinds = self.schema.fields().iter().map(|field| field.data_type());
        Self { packed: kinds.enumerate().filter(|(_, kind)| is_bytes(kind)).map(|(index, _)| index).collect(), ..self }
    }
}

/// A stretch of the dataset: rows in the selection's schema, or a count of rows that were pruned.
pub(crate) enum Stretch {
    Rows(Box<dyn Iterator<Item = Result<(RecordBatch, Origin)>> + Send>),
    Pruned(usize, u64),
    /// There are no rows for now. It has the length of the silence, once that makes the input idle.
    Lull(Option<Duration>),
}

pub(crate) type Stretches = Box<dyn Iterator<Item = Result<Stretch>> + Send>;

/// Where a selected column comes from, in one input.
enum Supplier {
    Column(usize),
    Constant(ArrayRef),
}

pub(super) fn stretches_of(dataset: &Arc<Dataset>, index: usize, selection: &Selection) -> Stretches {
    try_stretches_of(dataset, index, selection).unwrap_or_else(|error| Box::new(std::iter::once(Err(error))))
}

/// Gives the batches of one input the columns of a selection.
pub(super) struct Conformer {
    dataset: Arc<Dataset>,
    input: usize,
    feeds: Vec<Supplier>,
    schema: SchemaRef,
    screen: Option<Screen>,
}

impl Conformer {
    /// It also gives what to ask the input for.
    pub fn new(dataset: &Arc<Dataset>, input: usize, selection: &Selection) -> Result<(Self, Request)> {
        let schema = selection.schema.clone();
        let (columns, feeds) = find_feeds(&dataset.inputs[input], &schema, dataset.options_for(input))?;
        let packed = selection
            .packed
            .iter()
            .filter_map(|&column| if let Supplier::Column(at) = feeds[column] { Some(columns[at]) } else { None })
            .collect();
        let mut kinds = vec![DataType::Null; columns.len()];
        for (feed, field) in feeds.iter().zip(schema.fields()).filter(|(_, field)| field.name() != MARKS) {
            if let Supplier::Column(at) = feed {
                kinds[*at] = field.data_type().clone();
            }
        }
        let skip = selection.skip[input].unwrap_or(0);
        let request = Request {
            columns,
            kinds,
            packed,
            batch_size: selection.batch_size,
            skip,
            pruning: selection.pruning.clone(),
        };
        Ok((Self { dataset: dataset.clone(), input, feeds, schema, screen: selection.screen.clone() }, request))
    }

    /// Whether the input has one time for all its rows, which is not wanted.
    fn is_pruned(&self, pruning: &Pruning) -> bool {
        let feed = self.schema.index_of(pruning.column()).ok().map(|index| &self.feeds[index]);
        let Some(Supplier::Constant(value)) = feed else { return false };
        pruning.may_hold_wanted(value, value).is_some_and(|wanted| !wanted[0])
    }

    pub fn finish(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let batch = conform(&self.dataset, batch, &self.feeds, &self.schema, self.input)?;
        match &self.screen {
            Some(screen) => screen(batch, &self.dataset.inputs[self.input].name),
            None => Ok(batch),
        }
    }
}

fn try_stretches_of(dataset: &Arc<Dataset>, index: usize, selection: &Selection) -> Result<Stretches> {
    let table = &dataset.inputs[index].table;
    let Some(mut skip) = selection.skip[index] else { return Ok(Box::new(std::iter::empty())) };
    let (conformer, request) = Conformer::new(dataset, index, selection)?;
    if let (Some(pruning), Some(rows)) = (&selection.pruning, table.rows())
        && conformer.is_pruned(pruning)
    {
        return Ok(Box::new(std::iter::once(Ok(Stretch::Pruned(index, rows.saturating_sub(skip))))));
    }
    let conformer = Arc::new(conformer);
    let stretch = move |piece: Result<Piece>| {
        let mut batches = match piece? {
            Piece::Rows(batches) => batches,
            Piece::Passed(rows) => {
                let passed = rows.min(skip);
                skip -= passed;
                return Ok(Stretch::Pruned(index, rows - passed));
            }
        };
        let mut rest = None;
        while skip > 0
            && let Some(batch) = batches.next().transpose()?
        {
            let passed = skip.min(batch.num_rows() as u64) as usize;
            skip -= passed as u64;
            rest = Some(Ok(batch.slice(passed, batch.num_rows() - passed)));
        }
        let conformer = conformer.clone();
        let finish = move |batch: Result<RecordBatch>| Ok((conformer.finish(&batch?)?, Origin::Input(index)));
        Ok(Stretch::Rows(Box::new(rest.into_iter().chain(batches).map(finish))))
    };
    Ok(Box::new(table.pieces(&request)?.map(stretch)))
}

fn conform(
    dataset: &Dataset,
    batch: &RecordBatch,
    feeds: &[Supplier],
    schema: &Schema,
    input: usize,
) -> Result<RecordBatch> {
    let rows = batch.num_rows();
    let options = dataset.options_for(input);
    let column = |(feed, field): (&Supplier, &Arc<Field>)| {
        let name = field.name();
        let kind = field.data_type();
        let column = match feed {
            Supplier::Constant(value) if value.logical_null_count() > 0 => Ok(new_null_array(kind, rows)),
            Supplier::Constant(value) => {
                Ok(Arc::new(DictionaryArray::try_new(Int32Array::from_value(0, rows), value.clone())?) as ArrayRef)
            }
            Supplier::Column(at) => {
                let column = read_as_stated(name, batch.column(*at), options)
                    .map_err(|detail| Error::advising(&dataset.inputs[input].name, detail))?;
                let convert = |column: &ArrayRef, kind| convert(column, kind, options.ambiguous());
                match column.as_any().downcast_ref::<DictionaryArray<arrow::datatypes::Int32Type>>() {
                    Some(dictionary) if plain_type(column.data_type()) != kind => {
                        convert(dictionary.values(), kind).map(|values| Arc::new(dictionary.with_values(values)) as _)
                    }
                    _ => convert(&column, kind),
                }
            }
        };
        column.map_err(|error| {
            Error::advising(
                &dataset.inputs[input].name,
                message!(
                    "the column {name} cannot be read as {kind}: {error}; choose a type with `--type {name}=TYPE`"
                ),
            )
        })
    };
    let columns = feeds.iter().zip(schema.fields()).map(column).collect::<Result<Vec<_>>>()?;
    let fields: Fields = schema
        .fields()
        .iter()
        .zip(&columns)
        .map(|(field, column)| Field::new(field.name(), column.data_type().clone(), true))
        .collect();
    Ok(batch_of(Arc::new(Schema::new(fields)), columns, rows)?)
}

/// The input's own columns that `schema` needs, and where each column of `schema` comes from.
fn find_feeds(input: &Input, schema: &Schema, options: &ReadOptions) -> Result<(Vec<usize>, Vec<Supplier>)> {
    let own = Places::of(input.table.schema().fields().iter().map(|field| field.name()));
    let found: Vec<_> =
        schema.fields().iter().map(|field| own.find(field.name(), |name| schema.index_of(name).is_ok())).collect();
    let mut columns: Vec<_> = found.iter().flatten().copied().collect();
    columns.sort_unstable();
    columns.dedup();
    let feed = |(field, found): (&Arc<Field>, &Option<usize>)| {
        if let Some(found) = found {
            return Ok(Supplier::Column(columns.partition_point(|column| column < found)));
        }
        if field.name() == MARKS && (input.text.is_some() || input.topic.is_some()) && options.skips_bad_lines() {
            return Ok(Supplier::Column(columns.len()));
        }
        let Some((name, Some(text))) = input.constants.iter().rfind(|(name, _)| same_name(name, field.name())) else {
            return Ok(Supplier::Constant(new_null_array(field.data_type(), 1)));
        };
        constant(input, name, text, field.data_type(), options).map(Supplier::Constant)
    };
    let feeds = schema.fields().iter().zip(&found).map(feed).collect::<Result<_>>()?;
    Ok((columns, feeds))
}

/// The value of a partition or a label, as a column of one row.
fn constant(input: &Input, name: &str, text: &str, kind: &DataType, options: &ReadOptions) -> Result<ArrayRef> {
    let refused = |detail: Message| Error::advising(&input.name, message!("the folder {name}={text}: {detail}"));
    let misfit = |cause: Message| refused(message!("{cause}; give `--type {name}=text`"));
    let mut value =
        read_as_stated(name, &(Arc::new(StringArray::from(vec![text])) as ArrayRef), options).map_err(misfit)?;
    let is_local = parse_time(text.as_bytes(), DateOrder::Unknown).is_some_and(|moment| moment.offset.is_none());
    if let DataType::Timestamp(unit, Some(_)) = kind
        && is_local
    {
        if input.has_local_partitions && options.stated(name).is_none() {
            return Err(refused(message!(
                "Spark wrote that time in the zone of its session, which the table does not record; give it, as in \
                 `--type '{name}=timestamp[us,UTC]'`"
            )));
        }
        // From a wall-clock time, the zone is applied by the engine's own rules.
        let wall = convert(&value, &DataType::Timestamp(*unit, None), options.ambiguous());
        value = wall.map_err(|error| misfit(message!("{error}")))?;
    }
    convert(&value, kind, options.ambiguous()).map_err(|error| misfit(message!("{error}")))
}
