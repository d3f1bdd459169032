//! Clocks, watermarks and the rules for late rows.

use std::collections::{BTreeSet, HashMap};

use crate::Result;
use crate::error::refuse;
use crate::window::Window;

/// A clock that has seen no time, or a watermark that closes nothing.
pub(crate) const NEVER: i64 = i64::MIN;

/// `W = max(clock − lateness, stream clock − force_trigger) + emit_early`, one term at a time.
///
/// It works on instants, so a window is closed exactly when `end <= W` whichever side is closed.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Rule {
    /// How far the watermark trails a key's own clock; `None` if it does not follow it.
    pub key_lag: Option<i64>,
    /// The same for the stream's clock.
    pub stream_lag: Option<i64>,
    pub early: i64,
    /// A row behind the watermark is late even if its window is open.
    pub by_row: bool,
}

impl Rule {
    #[inline]
    fn mark(self, clock: i64, lag: Option<i64>) -> i64 {
        lag.filter(|_| clock != NEVER).map_or(NEVER, |lag| clock.saturating_add(self.early - lag))
    }

    #[inline]
    pub fn key_mark(self, clock: i64) -> i64 {
        self.mark(clock, self.key_lag)
    }

    #[inline]
    pub fn stream_mark(self, clock: i64) -> i64 {
        self.mark(clock, self.stream_lag)
    }

    /// The reading of a key's own clock that closes a window ending at `end`.
    pub fn key_clock_closing(self, end: i64) -> i64 {
        self.key_lag.map_or(i64::MAX, |lag| end.saturating_add(lag - self.early))
    }

    /// Whether the row rule makes a row late.
    #[inline]
    fn is_behind(self, instant: i64, mark: i64) -> bool {
        self.by_row && instant < mark.saturating_sub(self.early)
    }

    /// Whether a row is late, given the end of the first window that holds it.
    #[inline]
    pub fn is_late(self, instant: i64, first_end: i64, mark: i64) -> bool {
        first_end <= mark || self.is_behind(instant, mark)
    }

    /// Whether no clock can make a row late that is at most `disorder` behind the stream's clock.
    /// Such a row is not behind any watermark, since no key's clock is ahead of the stream's.
    pub fn tolerates(self, disorder: i64) -> bool {
        [self.key_lag, self.stream_lag].into_iter().flatten().all(|lag| disorder <= lag - self.early)
    }
}

/// The watermark of a stream. Every engine keeps its stream's clock in one.
///
/// It also works alone, over any number of streams, by the rule of `--clock stream --closed right
/// --late-rule row`: a window is complete once `end − emit_early + lateness < time`.
///
/// ```
/// use panewise::{Watermark, window::Window};
///
/// let mut watermark = Watermark::new().with_lateness(3).with_emit_early(1);
/// watermark.add_window(7, Window::new(0, 10));
/// assert!(watermark.report(0, 12).completed.is_empty());
/// assert_eq!(watermark.report(1, 13).completed, [7]);
/// assert!(watermark.report(0, 9).late);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Watermark {
    rule: Rule,
    /// The clock of each stream, when the slowest is followed.
    streams: Option<Vec<i64>>,
    clock: i64,
    /// The least that the watermark is, whatever the clock says.
    floor: i64,
    /// No key's watermark had come further under an earlier, lesser lateness.
    earlier_mark: i64,
    windows: HashMap<u64, Window>,
    by_end: BTreeSet<(i64, u64)>,
}

/// What a reported time did to a [`Watermark`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct WatermarkReport {
    /// The time was behind the watermark as it stood before.
    pub late: bool,
    /// The ids of the windows that it completed, by end. They are no longer tracked.
    pub completed: Vec<u64>,
}

impl Default for Watermark {
    fn default() -> Self {
        Self::new()
    }
}

impl Watermark {
    /// A watermark with no lateness that follows the furthest stream.
    pub fn new() -> Self {
        Self::of_rule(Rule { stream_lag: Some(0), by_row: true, ..Rule::default() })
    }

    pub(crate) fn of_rule(rule: Rule) -> Self {
        Self {
            rule,
            streams: None,
            clock: NEVER,
            floor: NEVER,
            earlier_mark: NEVER,
            windows: HashMap::new(),
            by_end: BTreeSet::new(),
        }
    }

    pub(crate) fn clock(&self) -> i64 {
        self.clock
    }

    pub(crate) fn floor(&self) -> i64 {
        self.floor
    }

    /// Windows that end at or before this instant are closed for every key.
    pub(crate) fn mark(&self) -> i64 {
        self.rule.stream_mark(self.clock).max(self.floor)
    }

    pub(crate) fn advance_clock(&mut self, instant: i64) {
        self.clock = self.clock.max(instant);
    }

    pub(crate) fn raise_floor(&mut self, instant: i64) {
        self.floor = self.floor.max(instant);
    }

    pub(crate) fn earlier_mark(&self) -> i64 {
        self.earlier_mark
    }

    pub(crate) fn raise_earlier_mark(&mut self, instant: i64) {
        self.earlier_mark = self.earlier_mark.max(instant);
    }

    /// Keeps closed what `rule`, which had a lesser lateness, has closed by now. The keys' clocks must see to their
    /// own.
    pub(crate) fn keep_marks_of(&mut self, rule: Rule) {
        self.raise_floor(rule.stream_mark(self.clock));
        self.raise_earlier_mark(rule.key_mark(self.clock));
    }

    /// Whether it is certain that no row is late, among rows from the instant `least` on that are at
    /// most `disorder` behind one another.
    pub(crate) fn admits_all(&self, least: i64, disorder: i64) -> bool {
        least >= self.floor.max(self.earlier_mark)
            && self.rule.tolerates(disorder.max(self.clock.saturating_sub(least)))
    }

    /// Reads the settings `latenessMs` and `earlierEmitMs`, for times that count `ticks_per_ms`
    /// in a millisecond. Other settings are left to their owners.
    pub fn from_settings<'a>(
        settings: impl IntoIterator<Item = (&'a str, &'a str)>,
        ticks_per_ms: u64,
    ) -> Result<Self> {
        settings.into_iter().try_fold(Self::new(), |watermark, (name, value)| {
            let set = match name {
                "latenessMs" => Self::with_lateness,
                "earlierEmitMs" => Self::with_emit_early,
                _ => return Ok(watermark),
            };
            match value.trim().parse::<u64>().ok().and_then(|millis| millis.checked_mul(ticks_per_ms)) {
                Some(ticks) => Ok(set(watermark, ticks)),
                None => refuse!("{name} is {value:?}; it must be a whole number of milliseconds"),
            }
        })
    }

    /// Waits this many ticks for times that are out of order.
    pub fn with_lateness(mut self, ticks: u64) -> Self {
        self.rule.stream_lag = Some(ticks.try_into().unwrap_or(i64::MAX));
        self
    }

    /// Completes windows this many ticks sooner.
    pub fn with_emit_early(mut self, ticks: u64) -> Self {
        self.rule.early = ticks.try_into().unwrap_or(i64::MAX);
        self
    }

    /// Follows the slowest of the streams `0..streams` instead of the furthest. Other streams are
    /// judged but move nothing.
    pub fn following_slowest_of(mut self, streams: usize) -> Self {
        self.streams = Some(vec![NEVER; streams]);
        self
    }

    /// Tracks a window, in place of any with the same id.
    pub fn add_window(&mut self, id: u64, window: Window) {
        self.remove_window(id);
        self.windows.insert(id, window);
        self.by_end.insert((window.end, id));
    }

    /// Stops tracking a window.
    pub fn remove_window(&mut self, id: u64) -> Option<Window> {
        self.windows.remove(&id).inspect(|window| {
            self.by_end.remove(&(window.end, id));
        })
    }

    /// The watermark: windows that end before it are complete. `None` until the clock has moved.
    pub fn current(&self) -> Option<i64> {
        (self.clock != NEVER).then(|| self.mark().saturating_add(1))
    }

    /// Takes in a time seen on `stream`.
    pub fn report(&mut self, stream: usize, time: i64) -> WatermarkReport {
        let instant = time.saturating_sub(1);
        let late = self.rule.is_behind(instant, self.mark());
        match &mut self.streams {
            None => self.advance_clock(instant),
            Some(clocks) => {
                if let Some(clock) = clocks.get_mut(stream) {
                    *clock = instant.max(*clock);
                }
                self.clock = clocks.iter().copied().min().unwrap_or(NEVER);
            }
        }
        let completed: Vec<_> = self.by_end.range(..=(self.mark(), u64::MAX)).map(|&(_, id)| id).collect();
        for &id in &completed {
            self.remove_window(id);
        }
        WatermarkReport { late, completed }
    }
}
