//! The order of text that holds numbers or times. By letter, 95 would come after 1200.
//!
//! Each text gets a *rank*: bytes whose order is that of its value. Words rank by letter. A rank follows from its
//! text alone, so that batch cuts cannot change it. Texts that have no order among one another are refused.

use std::sync::{Arc, Mutex, PoisonError};

use arrow::compute::{cast, take};
use arrow_array::builder::LargeBinaryBuilder;
use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, LargeBinaryArray, UInt32Array};
use arrow_schema::DataType;

use crate::distinct::Distinct;
use crate::time::grammar::{self, DateOrder};
use crate::time::strict_cast;
use crate::{Error, Result, message};

/// What a text holds. It is the first byte of its rank.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Class {
    /// It goes before any other, and with any.
    Blank,
    Word,
    /// A number with a unit or with separators, or a date that reads two ways.
    Unclear,
    Number,
    WallTime,
    ZonedTime,
    TimeOfDay,
}

/// The bytes of a value, which follow the class.
type Value = [u8; 24];

fn value_of(major: u64, minor: i128) -> Value {
    let mut bytes = [0; 24];
    bytes[..8].copy_from_slice(&major.to_be_bytes());
    bytes[8..].copy_from_slice(&(minor ^ i128::MIN).to_be_bytes());
    bytes
}

/// The float orders all numbers. What it rounds off a whole number orders long ids.
fn number(text: &str) -> Option<Value> {
    let float = text.parse::<f64>().ok()? + 0.0;
    let rounded_off = text.parse::<i128>().map_or(0, |exact| exact.saturating_sub(float as i128));
    let bits = float.to_bits();
    Some(value_of(if float < 0.0 { !bits } else { bits | 1 << 63 }, rounded_off))
}

/// Whether `text` is one figure with at most a word on either side, as in `850 W`, `€95` and `USD 1,200`.
/// Digits that are joined to a name before them, as in `N14228` or `room-9`, make a word.
fn is_quantity(text: &str) -> bool {
    let is_digit = |letter: char| letter.is_ascii_digit();
    let Some((first, last)) = text.find(is_digit).zip(text.rfind(is_digit)) else { return false };
    let (before, figure, after) = (&text[..first], &text[first..=last], &text[last + 1..]);
    let is_one_word = |side: &str| !side.trim().contains(char::is_whitespace);
    let is_name = before.trim_end_matches(['-', '_', '.', '#', '/', ':']).ends_with(char::is_alphabetic);
    let is_figure = figure.chars().all(|letter| is_digit(letter) || ".,'".contains(letter) || letter.is_whitespace());
    is_figure && !is_name && is_one_word(before) && is_one_word(after)
}

fn classify(text: &str) -> (Class, Option<Value>) {
    let text = text.trim();
    if !text.bytes().any(|byte| byte.is_ascii_digit()) {
        return (if text.is_empty() { Class::Blank } else { Class::Word }, None);
    }
    if let Some(value) = number(text) {
        return (Class::Number, Some(value));
    }
    if let Some(moment) = grammar::certain(text).filter(|moment| moment.later_offset.is_none()) {
        let class = match (moment.day, moment.offset) {
            (None, _) => Class::TimeOfDay,
            (Some(_), None) => Class::WallTime,
            (Some(_), Some(_)) => Class::ZonedTime,
        };
        return (class, Some(value_of(0, moment.total_nanos())));
    }
    let may_be_date = [DateOrder::DayFirst, DateOrder::MonthFirst]
        .iter()
        .any(|&order| grammar::parse(text.as_bytes(), order).is_some());
    (if may_be_date || is_quantity(text) { Class::Unclear } else { Class::Word }, None)
}

/// Whether a constant says that what it is compared with is meant by letter, as `'M'` does.
pub(crate) fn is_letters(text: &str) -> bool {
    classify(text).0 == Class::Word && !text.starts_with(|first: char| first.is_ascii_digit())
}

/// Whether a rank ends with its text.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Ranks {
    /// `7` and `07` are equal.
    Compared,
    /// [`texts_of`] gives them back.
    Reversible,
}

/// The order of all the texts that one part of a job compares.
#[derive(Debug)]
pub(crate) struct TextOrder {
    /// What messages call them.
    name: String,
    /// The first text that was not blank. All others must be of its class.
    first: Mutex<Option<(Class, String)>>,
}

impl TextOrder {
    pub fn new(name: String) -> Arc<Self> {
        Arc::new(Self { name, first: Mutex::default() })
    }

    /// The ranks of `texts`, and the refusal if they have no order. Refused texts leave no trace.
    pub fn ranks(&self, texts: &ArrayRef, form: Ranks) -> Result<(ArrayRef, Result<()>)> {
        let texts = cast(texts, &DataType::LargeUtf8)?;
        let texts: Vec<_> = texts.as_string::<i64>().iter().collect();
        // Telling what a text holds costs far more than finding that it has come before.
        let mut distinct = Distinct::new(texts.len(), texts.len() / 2);
        if distinct.extend(&texts).is_none() {
            return Ok(self.rank_each(&texts, form));
        }
        let (ranks, verdict) = self.rank_each(distinct.values(), form);
        Ok((take(&ranks, &UInt32Array::from(distinct.places().to_vec()), None)?, verdict))
    }

    fn rank_each(&self, texts: &[Option<&str>], form: Ranks) -> (ArrayRef, Result<()>) {
        let mut ranks = LargeBinaryBuilder::with_capacity(texts.len(), texts.len() * 32);
        let mut examples: Vec<(Class, &str)> = vec![];
        let mut rank = vec![];
        for &text in texts {
            let Some(text) = text else {
                ranks.append_null();
                continue;
            };
            let (class, value) = classify(text);
            rank.clear();
            rank.push(class as u8);
            rank.extend(value.iter().flatten());
            if value.is_none() || form == Ranks::Reversible {
                rank.extend_from_slice(text.as_bytes());
            }
            ranks.append_value(&rank);
            if class != Class::Blank && examples.iter().all(|(known, _)| *known != class) {
                examples.push((class, text));
            }
        }
        (Arc::new(ranks.finish()), self.admit(&examples))
    }

    /// `examples` has a text of each class that some rows have.
    fn admit(&self, examples: &[(Class, &str)]) -> Result<()> {
        if let Some((_, text)) = examples.iter().find(|(class, _)| *class == Class::Unclear) {
            return Err(self.refusal(format!("{text:?}, which is no plain number or date")));
        }
        let mut first = self.first.lock().unwrap_or_else(PoisonError::into_inner);
        let Some((class, text)) = first.clone().or(examples.first().map(|&(class, text)| (class, text.into()))) else {
            return Ok(());
        };
        if let Some((_, other)) = examples.iter().find(|(other, _)| *other != class) {
            return Err(self.refusal(format!("both {text:?} and {other:?}")));
        }
        *first = Some((class, text));
        Ok(())
    }

    fn refusal(&self, found: String) -> Error {
        let name = &self.name;
        Error::Data(message!(
            "{name} is text that has {found}, so its order is in doubt. To order it by value, convert it or leave such rows \
             out with --where; to order it by letter, write cast({name} as text) or give `--type {name}=text`"
        ))
    }
}

/// The texts of [`Ranks::Reversible`], as the type `kind`.
pub(crate) fn texts_of(ranks: &ArrayRef, kind: &DataType) -> Result<ArrayRef> {
    let has_value = |rank: &[u8]| rank.first().is_some_and(|class| *class >= Class::Number as u8);
    let text = |rank| <[u8]>::get(rank, 1 + if has_value(rank) { size_of::<Value>() } else { 0 }..).unwrap_or_default();
    let texts: LargeBinaryArray = ranks.as_binary::<i64>().iter().map(|rank| rank.map(text)).collect();
    Ok(strict_cast(&strict_cast(&texts, &DataType::LargeUtf8)?, kind)?)
}
