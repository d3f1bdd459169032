//! What the user says about the dialect of text files, checked.

use encoding_rs::{Encoding, UTF_8};
use panewise_core::internal::message;

use super::dialect::{Delimiter, Dialect};
use super::number::Mark;
use crate::error::refuse;
use crate::input::options::{choice, switch};
use crate::{Result, Source};

/// Where the names of delimited text's columns come from.
#[derive(Clone, PartialEq)]
pub(super) enum Names {
    Header,
    Numbered,
    Stated(Vec<String>),
}

pub(crate) struct TextOptions {
    pub(super) delimiter: Option<Delimiter>,
    /// Its delimiter is still to be chosen.
    pub(super) quoting: Dialect,
    pub(super) is_quote_stated: bool,
    pub(super) names: Names,
    pub(super) skip_lines: Option<u64>,
    pub(super) comment: Option<Vec<u8>>,
    pub(super) pads_rows: bool,
    pub(super) mark: Option<Mark>,
    /// `None` for UTF-8.
    pub(super) encoding: Option<&'static Encoding>,
}

fn character(text: &Option<String>) -> Option<u8> {
    text.as_ref().filter(|text| text.len() == 1 && !text.contains(['\r', '\n']))?.bytes().next()
}

fn delimiter(text: &Option<String>) -> Result<Option<Delimiter>> {
    let words = [("tab", Delimiter::Byte(b'\t')), ("\\t", Delimiter::Byte(b'\t')), ("spaces", Delimiter::Blanks)];
    match character(text) {
        Some(byte) => Ok(Some(Delimiter::Byte(byte))),
        None => choice(message!("--delimiter"), text, &words, "one ASCII character, or the word tab or spaces"),
    }
}

fn quoting(source: &Source, delimiter: Option<Delimiter>) -> Result<Dialect> {
    let optional = |flag, text| match character(text) {
        Some(byte) => Ok(Some(Some(byte))),
        None => choice(flag, text, &[("none", None)], "one ASCII character, or the word none"),
    };
    let quote = optional(message!("--quote"), &source.quote)?.unwrap_or(Some(b'"'));
    // A quote that is written twice always stands for one.
    let escape = optional(message!("--escape"), &source.escape)?.flatten().filter(|escape| Some(*escape) != quote);
    if [quote, escape].into_iter().flatten().any(|byte| delimiter == Some(Delimiter::Byte(byte))) {
        refuse!("--delimiter must differ from the quote and from the escape");
    }
    Ok(Dialect { delimiter: Delimiter::Blanks, quote, escape })
}

fn encoding(label: &str) -> Result<&'static Encoding> {
    let spellings = [label.to_owned(), label.replace(['-', '_'], "")];
    match spellings.iter().find_map(|label| Encoding::for_label_no_replacement(label.as_bytes())) {
        Some(encoding) => Ok(encoding),
        None => {
            refuse!("`--encoding {label:?}` is not known; use a name like utf-8, utf-16le, windows-1252 or shift_jis")
        }
    }
}

fn names(source: &Source) -> Result<Names> {
    let mut seen = hashbrown::HashSet::new();
    if let Some(name) = source.columns.iter().find(|name| !name.is_empty() && !seen.insert(*name)) {
        refuse!("--columns has {name:?} twice; rename one");
    }
    Ok(match switch(message!("--no-header"), &source.no_header)? {
        _ if !source.columns.is_empty() => Names::Stated(source.columns.clone()),
        true => Names::Numbered,
        false => Names::Header,
    })
}

impl TextOptions {
    pub fn new(source: &Source) -> Result<Self> {
        let delimiter = delimiter(&source.delimiter)?;
        let marks = [("point", Mark::Point), (".", Mark::Point), ("comma", Mark::Comma), (",", Mark::Comma)];
        let skip_lines = source.skip_lines.as_ref().map(|text| match text.trim().parse() {
            Ok(lines) => Ok(lines),
            Err(_) => refuse!("`--skip-lines {text:?}` must be a count of lines"),
        });
        if source.comment.as_ref().is_some_and(|comment| comment.is_empty() || comment.contains(['\r', '\n'])) {
            refuse!("--comment must be the text that a comment's line begins with, such as #");
        }
        Ok(Self {
            delimiter,
            quoting: quoting(source, delimiter)?,
            is_quote_stated: source.quote.is_some(),
            names: names(source)?,
            skip_lines: skip_lines.transpose()?,
            comment: source.comment.clone().map(String::into_bytes),
            pads_rows: switch(message!("--pad-rows"), &source.pad_rows)?,
            mark: choice(message!("--decimal"), &source.decimal, &marks, "point or comma")?,
            encoding: source.encoding.as_deref().map(encoding).transpose()?.filter(|stated| *stated != UTF_8),
        })
    }
}
