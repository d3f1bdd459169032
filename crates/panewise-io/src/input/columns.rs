//! The columns of many inputs, united by name, with those that partitions and labels add.

use arrow::datatypes::{DataType, Field, Schema};
use hashbrown::HashMap;
use panewise_core::internal::{Zone, is_text, message, plain_type};

use super::find::constant_type;
use super::opened::Input;
use super::options::ReadOptions;
use super::text::formatted_type;
use super::types::{is_uuid, same_name, unite, unite_or_text};
use crate::error::refuse;
use crate::{Error, Result};

/// A column that has types in two inputs which no type unites, or different zones.
struct Clash<'a> {
    column: String,
    input: &'a str,
    kind: DataType,
    /// Where it was first seen.
    other: &'a str,
    earlier: DataType,
}

fn differing_zones<'a>(a: &'a DataType, b: &'a DataType) -> Option<(&'a str, &'a str)> {
    match (a, b) {
        (DataType::Timestamp(_, Some(a)), DataType::Timestamp(_, Some(b))) if a != b => Some((a, b)),
        _ => None,
    }
}

/// Whether windows of `period` nanoseconds lie alike on the clocks of two zones.
fn have_same_bounds(a: &Zone, b: &Zone, period: i64) -> bool {
    a.is_like(b) || a.common_remainder(period).is_some_and(|own| b.common_remainder(period) == Some(own))
}

/// Finds columns by name, without regard to case.
#[derive(Default)]
pub(super) struct Places(HashMap<String, Vec<(String, usize)>>);

impl Places {
    pub fn of<'a>(names: impl Iterator<Item = &'a String>) -> Self {
        let mut places = Self::default();
        for (place, name) in names.enumerate() {
            places.add(name, place);
        }
        places
    }

    fn add(&mut self, name: &str, place: usize) {
        self.0.entry(name.to_lowercase()).or_default().push((name.into(), place));
    }

    /// An exact match, or else one that differs in case and is not `taken`.
    pub fn find(&self, name: &str, taken: impl Fn(&str) -> bool) -> Option<usize> {
        let similar = self.0.get(&name.to_lowercase())?;
        let exact = similar.iter().find(|(other, _)| other == name);
        exact.or_else(|| similar.iter().find(|(other, _)| !taken(other))).map(|(_, place)| *place)
    }
}

pub(super) struct Columns<'a> {
    pub inputs: &'a [Input],
    pub options: &'a ReadOptions,
    /// Those that tables say they have.
    pub declared: &'a [Field],
    pub source_column: Option<&'a str>,
}

impl Columns<'_> {
    /// The type that a column of an input is read as.
    fn type_of(&self, input: &Input, field: &Field) -> DataType {
        let name = field.name();
        let own = plain_type(field.data_type());
        let is_uuid = is_uuid(field) && !input.is_in_memory && self.options.known(name) != Some(own);
        let kind = self.options.stated(name).cloned().or_else(|| formatted_type(name, own, self.options));
        let kind = kind.unwrap_or(if is_uuid { DataType::Utf8 } else { own.clone() });
        // The kinds of text differ only in how they lie in memory.
        self.options.known(name).filter(|known| is_text(known) && is_text(&kind)).cloned().unwrap_or(kind)
    }

    /// All columns. Those of an earlier run keep their types where those suffice.
    pub fn united(&self) -> Result<Schema> {
        let (schema, mut clashes) = self.gather()?;
        // A join may name a column that it reads only on the other side.
        clashes.retain(|clash| self.options.job().is_none() || self.options.use_of(&clash.column).is_some());
        self.check_clashes(&clashes)?;
        Ok(schema)
    }

    /// The same before the types of text are decided, when only the names count.
    pub fn names(&self) -> Result<Schema> {
        Ok(self.gather()?.0)
    }

    /// Whether any input has a column of this name.
    fn has(&self, name: &str) -> bool {
        let is_in = |input: &Input| {
            let schema = input.table.schema();
            let constants = input.constants.iter().map(|(own, _)| own);
            schema.fields().iter().map(|field| field.name()).chain(constants).any(|own| same_name(own, name))
        };
        self.inputs.iter().any(is_in) || self.declared.iter().any(|field| same_name(field.name(), name))
    }

    fn gather(&self) -> Result<(Schema, Vec<Clash<'_>>)> {
        let mut fields = self.options.known_fields().to_vec();
        if self.options.shares_known_fields() {
            fields.retain(|field| self.has(field.name()));
        }
        let known = fields.len();
        let mut places = Places::of(fields.iter().map(Field::name));
        let mut first_seen = vec!["the checkpoint"; known];
        let mut last = None;
        let mut clashes = vec![];
        for input in self.inputs {
            let schema = input.table.schema();
            if last.replace(schema.clone()).is_some_and(|last| last == schema) {
                continue;
            }
            for field in schema.fields() {
                let name = field.name();
                let kind = self.type_of(input, field);
                let Some(index) = places.find(name, |name| schema.index_of(name).is_ok()) else {
                    places.add(name, fields.len());
                    fields.push(Field::new(name, kind, true));
                    first_seen.push(&input.name);
                    continue;
                };
                let earlier = fields[index].data_type().clone();
                // Unread, a clash does no harm. Read for the late rows, it fails when a value does not convert.
                fields[index].set_data_type(unite_or_text(&earlier, &kind));
                let is_clash = unite(&earlier, &kind).is_none() || differing_zones(&earlier, &kind).is_some();
                if is_clash && self.options.mentions(name) {
                    let column = fields[index].name().clone();
                    let input = &input.name;
                    let other = first_seen[index];
                    clashes.push(Clash { column, input, kind, other, earlier });
                }
            }
        }
        if let Some(name) =
            self.source_column.filter(|name| fields[known..].iter().any(|field| same_name(field.name(), name)))
        {
            refuse!("`--source-column {name}` is already a column of the input; choose another name");
        }
        let declared = self.declared.iter().map(|field| (field.name(), Some(field.data_type())));
        let constants = self.inputs.iter().flat_map(|input| &input.constants).map(|(name, _)| (name, None));
        for (name, declared) in declared.chain(constants) {
            if places.find(name, |_| false).is_none() {
                let formatted = || formatted_type(name, declared.unwrap_or(&DataType::Utf8), self.options);
                let stated = self.options.stated(name).cloned().or_else(formatted).or(declared.cloned());
                places.add(name, fields.len());
                fields.push(Field::new(name, stated.unwrap_or_else(|| self.constant_type(name)), true));
            }
        }
        Ok((Schema::new(fields), clashes))
    }

    /// Of a struct, only the fields that the job reads need agree.
    fn check_clashes(&self, clashes: &[Clash<'_>]) -> Result<()> {
        let usage = self.options.usage();
        for Clash { column, input, kind, other, earlier } in clashes {
            let period = usage.of_column(column).and_then(|own| own.period);
            if let Some(((here, there), period)) = differing_zones(kind, earlier).zip(period)
                && !have_same_bounds(&Zone::named(here)?, &Zone::named(there)?, period)
            {
                let detail = message!(
                    "the column {column} is in the zone {here} here and in {there} in {other}, and the job depends on \
                     local days or hours; choose one with --tz"
                );
                return Err(Error::advising(input, detail));
            }
            let [kind, earlier] = [kind, earlier].map(|kind| usage.read_part(column, kind));
            if unite(&earlier, &kind).is_none() {
                let cure = message!("choose one with `--type {column}=TYPE`");
                return Err(Error::advising(
                    input,
                    message!("the column {column} is {kind} here and {earlier} in {other}; {cure}"),
                ));
            }
        }
        Ok(())
    }

    fn constant_type(&self, name: &str) -> DataType {
        let constants = self.inputs.iter().flat_map(|input| &input.constants);
        let values = constants.filter(|(other, _)| other == name).filter_map(|(_, value)| value.as_deref());
        if self.source_column == Some(name) { DataType::Utf8 } else { constant_type(values) }
    }
}
