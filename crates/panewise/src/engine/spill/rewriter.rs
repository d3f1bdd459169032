//! Writes a pile again because its state does not fit: by key, or for one key, in shorter spans.

use super::pile::Pile;
use super::rows::Rows;
use super::seams::Seams;
use super::solo::{Solo, Whole};
use super::spans::Span;
use super::writer::{FAN_OUT, Size, Writer};
use crate::Result;
use crate::engine::relay::Threads;
use crate::plan::{Plan, Windows};

/// Segments are cut so that this many make a span that fits.
const SEGMENTS_THAT_FIT: u64 = 8;

type Visit<'a> = dyn FnMut(&Pile, &Span) -> Result<()> + 'a;

pub(super) struct Rewriter<'a> {
    pub plan: &'a Plan,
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
        let writer =
            Writer::new(self.plan, self.whole.first_time, FAN_OUT, &Seams::of(self.plan), Size::within(self.limit));
        self.write(&pile, &pile.whole(), writer, &mut |rows| rows.divide_by_key(FAN_OUT, seed))
    }

    /// Gives `solo` a pile of one key, in spans that fit.
    pub fn feed(&self, solo: &mut Solo<'_>, pile: Pile) -> Result<()> {
        let seams = match self.plan.windows {
            Windows::Sessions { gap } => Seams::Listed(self.session_starts(&pile, gap)?.into()),
            _ => Seams::Panes,
        };
        let mut piles = vec![pile];
        if Seams::of(self.plan).are_none() {
            // The key's first row to arrive stays its first.
            let mut is_first = true;
            let mut hand_over_first = |rows: Rows| {
                if !std::mem::take(&mut is_first) {
                    return Ok(vec![rows]);
                }
                let (first, rest) = rows.split_at(1);
                solo.take_rows(vec![first])?;
                Ok(vec![rest])
            };
            piles = self.write(&piles[0], &piles[0].whole(), self.writer_by_time(&seams), &mut hand_over_first)?;
        }
        for pile in &piles {
            for span in pile.spans(&seams) {
                self.shorten(pile, &span, &seams, &mut |pile, span| solo.take_in(pile, std::slice::from_ref(span)))?;
            }
        }
        Ok(())
    }

    /// Where some of the sessions of a pile of one key begin in the end: about one for each segment.
    fn session_starts(&self, pile: &Pile, gap: i64) -> Result<Vec<i64>> {
        let mut starts = vec![];
        let mut session_end = i64::MIN;
        let mut rows_since_start = 0;
        self.shorten(pile, &pile.whole(), &Seams::Panes, &mut |pile, span| {
            // A span that could not be shortened has any number of rows, but few instants.
            let mut counts = vec![];
            for &segment in &span.segments {
                let mut instants = pile.read(span, segment)?.instants().to_vec();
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
    fn shorten(&self, pile: &Pile, span: &Span, seams: &Seams, visit: &mut Visit<'_>) -> Result<()> {
        if pile.rows_in(span) <= self.most_rows {
            return visit(pile, span);
        }
        for own in self.write(pile, span, self.writer_by_time(seams), &mut |rows| Ok(vec![rows]))? {
            match &own.spans(seams)[..] {
                // Nearly all of its rows lie between two seams.
                [only] => visit(&own, only)?,
                spans => spans.iter().try_for_each(|span| self.shorten(&own, span, seams, visit))?,
            }
        }
        Ok(())
    }

    fn segment_rows(&self) -> usize {
        (self.most_rows / SEGMENTS_THAT_FIT).max(1) as usize
    }

    fn writer_by_time(&self, seams: &Seams) -> Writer {
        let size = Size { rows: self.segment_rows(), ..Size::within(self.limit) };
        Writer::new(self.plan, self.whole.first_time, 1, seams, size)
    }

    /// `divide` gives the rows of each of the writer's piles.
    fn write(
        &self,
        pile: &Pile,
        span: &Span,
        mut writer: Writer,
        divide: &mut dyn FnMut(Rows) -> Result<Vec<Rows>>,
    ) -> Result<Vec<Pile>> {
        for &segment in &span.segments {
            self.whole.check_not_stopped()?;
            writer.push(divide(pile.read(span, segment)?)?, self.threads)?;
        }
        writer.finish(self.threads)
    }
}
