//! What a table's log says of a part, taken from the part's footer.

use std::fs::File;
use std::io;
use std::path::Path;

use arrow::array::{Array, RecordBatch};
use arrow::compute::concat;
use arrow::datatypes::{DataType, Schema};
use panewise_delta::NewFile;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::file::metadata::ParquetMetaDataReader;

use crate::layout::partitions;

/// A footer's bounds leave out a NaN, which Delta's readers take for the greatest float.
fn has_bounds(kind: &DataType) -> bool {
    kind.is_integer() || kind.is_temporal() || matches!(kind, DataType::Utf8 | DataType::Decimal128(..))
}

/// `name` is its place in the table, and `path` that of a local copy.
pub(super) fn of_part(name: &str, path: &Path, columns: &Schema) -> io::Result<NewFile> {
    let file = File::open(path)?;
    let footer = ParquetMetaDataReader::new().parse_and_finish(&file)?;
    let partition_values = partitions(name);
    let groups = footer.row_groups();
    let mut nulls = vec![];
    let mut extremes = vec![];
    let is_stored = |name: &String| !partition_values.iter().any(|(partition, _)| partition == name);
    for field in columns.fields().iter().filter(|field| is_stored(field.name()) && !field.data_type().is_nested()) {
        let column = StatisticsConverter::try_new(field.name(), columns, footer.file_metadata().schema_descr())?;
        let column = column.with_missing_null_counts_as_zero(false);
        let counts = column.row_group_null_counts(groups)?;
        let Some(count) = counts.iter().sum::<Option<u64>>() else { continue };
        nulls.push((field.name().clone(), count as i64));
        if !has_bounds(field.data_type()) {
            continue;
        }
        let [least, greatest] = [column.row_group_mins(groups)?, column.row_group_maxes(groups)?];
        let is_bounded = |group: usize| {
            (least.is_valid(group) && greatest.is_valid(group))
                || counts.value(group) as i64 == groups[group].num_rows()
        };
        if (0..groups.len()).all(is_bounded) && least.null_count() < least.len() {
            extremes.push((field.name(), concat(&[&least, &greatest]).map_err(io::Error::other)?));
        }
    }
    Ok(NewFile {
        name: name.into(),
        size: file.metadata()?.len(),
        rows: footer.file_metadata().num_rows(),
        extremes: RecordBatch::try_from_iter(extremes).ok(),
        partition_values,
        nulls,
    })
}
