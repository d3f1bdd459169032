//! Writes a pile again because its state does not fit: by key, or for one key, in shorter spans.

use std::sync::Arc;

use super::edges::Edges;
use super::pile::Pile;
use super::rows::Rows;
use super::solo::{Solo, Whole};
use super::spans::{Extent, Span};
use super::writer::{FAN_OUT, Writer};
use crate::Result;
use crate::engine::relay::Threads;
use crate::plan::{Plan, Windows};

/// Segments are cut so that this many make a span that fits.
const SEGMENTS_THAT_FIT: u64 = 8;

type Visit<'a> = dyn FnMut(&Pile, &Span) -> Result<()> + 'a;

pub(super) struct Rewriter<'a> {
    pub plan: &'a Arc<Plan>,
    pub whole: Whole<'a>,
    pub limit: usize,
    pub threads: Threads,
    /// How many rows of one span are likely to fit.
    pub most_rows: u64,
}

impl Rewriter<'_> {
    /// Divides by a hash of the keys, which `seed` makes independent of the earlier ones.
    pub fn divide_by_key(&self, pile: Pile, seed: u64) -> Result<Vec<Pile>> {
        // Seeds that differ in a few bits would give hashes that differ little.
        let seed = seed.wrapping_mul(0x9E37_79B9_7F4A_7C15);
        let span = pile.whole();
        let divided = Rows::joined_for(FAN_OUT, pile.read_all(&span)).map(|rows| rows?.divide_by_key(FAN_OUT, seed));
        self.write(self.writer(), divided)
    }

    /// Gives `solo` a pile of one key, in spans that fit.
    pub fn feed(&self, solo: &mut Solo<'_>, pile: &Pile) -> Result<()> {
        let (edges, spans) = match self.plan.windows {
            Windows::Sessions { gap } => (Edges::Listed(self.session_starts(pile, gap)?.into()), vec![pile.whole()]),
            _ => (Edges::of(self.plan), pile.spans()),
        };
        let mut take_in = |pile: &Pile, span: &Span| solo.take_in(pile, std::slice::from_ref(span));
        spans.iter().try_for_each(|span| self.shorten(pile, span, &edges, &mut take_in))
    }

    /// Where some of the sessions of a pile of one key begin in the end: about one for each segment.
    fn session_starts(&self, pile: &Pile, gap: i64) -> Result<Vec<i64>> {
        let mut starts = vec![];
        let mut session_end = i64::MIN;
        let mut rows_since_start = 0;
        self.shorten(pile, &pile.whole(), &Edges::Panes, &mut |pile, span| {
            // A span that could not be shortened has any number of rows, but few instants.
            let mut counts = vec![];
            for rows in pile.read_all(span) {
                let mut instants = rows?.instants().to_vec();
                instants.sort_unstable();
                counts.extend(instants.chunk_by(i64::eq).map(|equal| (equal[0], equal.len())));
            }
            counts.sort();
            for (instant, rows) in counts {
                if session_end <= instant && rows_since_start >= self.segment_rows() {
                    starts.push(instant);
                    rows_since_start = 0;
                }
                rows_since_start += rows;
                session_end = instant.saturating_add(gap);
            }
            Ok(())
        })?;
        Ok(starts)
    }

    /// Visits the rows of `span` in spans that fit. One that does not is written again: its layers then
    /// cover less time, and so do their segments.
    fn shorten(&self, pile: &Pile, span: &Span, edges: &Edges, visit: &mut Visit<'_>) -> Result<()> {
        self.whole.check_not_stopped()?;
        if pile.rows_in(span) <= self.most_rows {
            return visit(pile, span);
        }
        // A row that counts as the earliest would keep the span before from closing.
        let has_first_row = span.times.contains(&Extent::FIRST_ROW.start);
        let edges = if edges.need_first_row() && !has_first_row { &Edges::Panes } else { edges };
        let writer = self.writer().cutting(edges.clone(), self.segment_rows());
        for own in self.write(writer, pile.read_all(span).map(|rows| Ok(vec![rows?])))? {
            match &own.spans()[..] {
                // Nearly all of its rows lie between two edges.
                [only] => visit(&own, only)?,
                spans => spans.iter().try_for_each(|span| self.shorten(&own, span, edges, visit))?,
            }
        }
        Ok(())
    }

    fn segment_rows(&self) -> usize {
        (self.most_rows / SEGMENTS_THAT_FIT).max(1) as usize
    }

    fn writer(&self) -> Writer {
        Writer::new(self.plan, self.whole.first_time, self.limit)
    }

    /// Each item of `divided` has rows for each of the writer's piles.
    fn write(&self, mut writer: Writer, divided: impl Iterator<Item = Result<Vec<Rows>>>) -> Result<Vec<Pile>> {
        for rows in divided {
            self.whole.check_not_stopped()?;
            writer.push(rows?, self.threads)?;
        }
        writer.finish(self.threads)
    }
}
