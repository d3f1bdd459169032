//! Keys that are numbers, which the two sides of a join spell in different ways. As text they would never meet.

use panewise_core::internal::{key_texts, message};

use super::infer::{Class, Writing};
use super::table::TextTable;
use crate::input::{ReadOptions, same_name};
use crate::{Error, Result};

/// How one side writes a key whose cells are all numbers.
struct Style {
    name: String,
    /// The first that has it.
    file: String,
    writing: Writing,
}

impl Style {
    /// `None` if the key has words, or its type is settled.
    fn of(key: &str, tables: &[&TextTable], options: &ReadOptions) -> Option<Self> {
        let name = key.trim_matches('"');
        if options.stated(name).or(options.known(name)).is_some() {
            return None;
        }
        let mut file = None;
        let mut writing = Writing::default();
        for table in tables {
            let layout = table.layout();
            let column = layout.columns().iter().find(|column| same_name(&column.name, name));
            let Some(evidence) = column.and_then(|column| column.evidence.as_ref()) else { continue };
            if !matches!(evidence.class(false), Class::Number | Class::Empty) {
                return None;
            }
            file.get_or_insert_with(|| layout.name().to_string());
            writing.add(evidence.numbers.writing);
        }
        Some(Self { name: name.into(), file: file?, writing })
    }

    /// What sets it apart from `other`, if that writes plain numbers.
    fn oddity(&self, other: &Self) -> Option<&'static str> {
        let plain = other.writing.plain?;
        if self.writing.is_dressed && !other.writing.is_dressed {
            return Some("7.0");
        }
        // Codes of one width, such as postcodes, may lack a leading zero on one side by chance.
        (other.writing.padded.is_none() && plain < self.writing.padded?).then_some("007")
    }
}

/// Refuses such a key. `sides` are the text files of the events and of the probes, and how each are read.
pub(crate) fn check_keys(sides: [(&[&TextTable], &ReadOptions); 2]) -> Result<()> {
    let [of_events, of_probes] = sides.map(|(tables, options)| {
        let keys = options.job().into_iter().flat_map(key_texts);
        keys.map(|key| Style::of(key, tables, options)).collect::<Vec<_>>()
    });
    for pair in of_events.iter().zip(&of_probes) {
        let (Some(of_events), Some(of_probes)) = pair else { continue };
        for (style, other) in [(of_events, of_probes), (of_probes, of_events)] {
            let Some(example) = style.oddity(other) else { continue };
            let name = &style.name;
            return Err(Error::advising(
                &style.file,
                message!(
                    "its key {name} has numbers written like {example}, and the other side's like 7. \
                     Give `--type {name}=float` to compare them by value, or `--type {name}=text` by letter"
                ),
            ));
        }
    }
    Ok(())
}
