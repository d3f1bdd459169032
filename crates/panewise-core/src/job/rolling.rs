//! The window of a rolling job, as the user states it.

use super::duration::Span;
use crate::error::refuse;
use crate::{Message, Result, message};

/// How much of a window a metric covers: `1h`, or in a rolling job also `20rows` or `-5s..1s`.
#[derive(Clone, Debug)]
pub(crate) enum Size {
    Time(Span),
    Rows(i64),
    /// Offsets from the probe's time. Without a start, it has that of the job's window.
    Range {
        start: Option<Span>,
        end: Span,
    },
}

fn is_unbounded(text: &str) -> bool {
    text.trim().trim_start_matches('-').eq_ignore_ascii_case("unbounded")
}

impl Size {
    /// `None` unless `text` ends in the word rows.
    fn rows(flag: &Message, text: &str) -> Result<Option<i64>> {
        let lower = text.trim().to_lowercase();
        let Some(count) = lower.strip_suffix("rows").or(lower.strip_suffix("row")) else { return Ok(None) };
        match count.trim().parse::<u32>() {
            Ok(count @ 1..) => Ok(Some(count.into())),
            _ => refuse!("{flag} {text:?} is not a count of rows from 1 to {}; write one like 20rows", u32::MAX),
        }
    }

    pub fn parse(flag: &Message, text: &str) -> Result<Self> {
        if let Some((start, end)) = text.split_once("..") {
            let start = Some(start).filter(|start| !start.trim().is_empty() && !is_unbounded(start));
            let start = start.map(|start| Span::signed(flag, start)).transpose()?;
            return Ok(Self::Range { start, end: Span::signed(flag, end)? });
        }
        Self::rows(flag, text)?.map_or_else(|| Span::positive(flag, text).map(Self::Time), |rows| Ok(Self::Rows(rows)))
    }

    /// One spelling for all the ways to write it. Snapshots store it.
    pub fn canonical(&self) -> String {
        match self {
            Self::Time(span) => span.canonical(),
            Self::Rows(rows) => format!("{rows}rows"),
            Self::Range { start, end } => {
                format!("{}..{}", start.as_ref().map(Span::canonical).unwrap_or_default(), end.canonical())
            }
        }
    }

    /// A range that ends with `window` as the plain size that it is, which is how a snapshot may know it.
    pub fn as_length(&self, window: &Extent) -> Option<Self> {
        let (Self::Range { start: Some(start), end }, Extent::Time { end: last, .. }) = (self, window) else {
            return None;
        };
        end.since(start).filter(|_| end.length.nanos() == last.length.nanos()).map(Self::Time)
    }
}

/// Which ends belong to a window.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ends {
    pub start: bool,
    pub end: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum Extent {
    /// Offsets from the probe's time. Without a start it is unbounded.
    Time {
        start: Option<Span>,
        end: Span,
    },
    Rows(i64),
}

#[derive(Clone, Debug)]
pub(crate) struct RollingShape {
    pub extent: Extent,
    pub closed: Ends,
    pub at: Option<String>,
    /// Whether a probe is answered from the events that have arrived, and does not wait for its window.
    pub answers_on_arrival: bool,
    pub event_filter: Option<String>,
    pub probe_filter: Option<String>,
}

impl Extent {
    pub fn parse(text: &str) -> Result<Self> {
        let flag = &message!("--rolling");
        let now = Span::parse(flag, "0")?;
        let (start, end) = match text.split_once("..") {
            None if is_unbounded(text) => (None, now),
            None => match Size::rows(flag, text)? {
                Some(rows) => return Ok(Self::Rows(rows)),
                None if text.trim().parse::<u64>().is_ok_and(|count| count > 0) => {
                    refuse!(
                        "`--rolling {text}` has no unit; write a duration such as {text}s, or a count as {text}rows"
                    )
                }
                None => (Some(Span::parse(flag, text)?.negated()), now),
            },
            Some((_, end)) if is_unbounded(end) => {
                refuse!("`--rolling {text}` has no end, so no row could be answered; give one, as in 0..1h")
            }
            Some((start, end)) if is_unbounded(start) => (None, Span::signed(flag, end)?),
            Some((start, end)) => (Some(Span::signed(flag, start)?), Span::signed(flag, end)?),
        };
        if start.as_ref().is_some_and(|start| start.length.least_nanos() > end.length.least_nanos()) {
            refuse!("`--rolling {text}` ends before it starts; an offset into the past is negative, as in -5m..-1m");
        }
        Ok(Self::Time { start, end })
    }

    pub fn canonical(&self) -> String {
        match self {
            Self::Time { start, end } => {
                format!("{}..{}", start.as_ref().map_or("unbounded".into(), Span::canonical), end.canonical())
            }
            Self::Rows(rows) => Size::Rows(*rows).canonical(),
        }
    }
}
