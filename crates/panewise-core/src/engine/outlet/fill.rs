//! Which empty windows are output.

use crate::key::KeyId;
use crate::plan::Plan;
use crate::time::TimeAxis;
use crate::watermark::NEVER;
use crate::window::{Window, Windower};
use crate::{Error, Result, message};

/// The longest run of empty windows that is filled without a `--fill-limit`.
const LONGEST_GAP: i128 = 10_000_000;

/// How far a key is filled when the input ends.
#[derive(Clone, Copy, PartialEq)]
enum Through {
    /// The last instant before `--until`. It bounds the filling before the end, too.
    Instant(i64),
    StreamClock,
    KeyClock,
}

#[derive(Clone, Copy)]
pub(super) struct KeyFill {
    /// The key's clock, if that decides anything; `NEVER` before its first row.
    pub clock: i64,
    /// Empty windows output since the last full one.
    pub filled: u64,
}

impl KeyFill {
    pub const NEW: Self = Self { clock: NEVER, filled: 0 };
}

pub(super) struct Fill {
    limit: Option<u64>,
    /// The time that every key is filled from, and the first window from then on once it is known.
    from: Option<i64>,
    first: Option<Window>,
    through: Through,
    step: i64,
    /// The mean time from one window to the next.
    spacing: i64,
    axis: TimeAxis,
    keys: Vec<KeyFill>,
}

impl Fill {
    pub fn new(plan: &Plan) -> Option<Self> {
        let fill = plan.fill.as_ref()?;
        let grid = plan.grid()?;
        let clocks = &plan.job.clocks;
        let through = match plan.range.1 {
            Some(until) => Through::Instant(until.saturating_sub(1 + plan.shift())),
            None if clocks.stream_clock || clocks.force_trigger.is_some() => Through::StreamClock,
            None => Through::KeyClock,
        };
        Some(Self {
            limit: fill.limit,
            from: plan.first_filled(),
            first: None,
            through,
            step: grid.step,
            spacing: grid.spacing(),
            axis: plan.axis.clone(),
            keys: vec![],
        })
    }

    pub fn grow(&mut self, keys: usize) {
        self.keys.resize(keys, KeyFill::NEW);
    }

    /// Finds the first window from `--from` on, once the grid has been placed.
    pub fn place(&mut self, windower: &mut Windower) {
        if self.first.is_none() {
            self.first = self.from.map(|from| windower.first_from(from));
        }
    }

    /// Follows the keys' clocks. Under `--from`, `lead_in` gets each key's first row, and the first window.
    pub fn see(&mut self, keys: &[KeyId], instants: &[i64], mut lead_in: impl FnMut(usize, Window)) {
        if self.from.is_none() && self.through != Through::KeyClock {
            return;
        }
        for (index, (&key, &instant)) in keys.iter().zip(instants).enumerate() {
            let clock = &mut self.keys[key as usize].clock;
            if let (NEVER, Some(first)) = (*clock, self.first) {
                lead_in(index, first);
            }
            *clock = instant.max(*clock);
        }
    }

    /// The first empty window from `window` on that is worth making. Those before `--from` are not output, and
    /// matter only for counting towards a limit.
    #[inline]
    pub fn first_wanted(&self, window: Window) -> Window {
        self.first.filter(|first| window.start < first.start && self.limit.is_none()).unwrap_or(window)
    }

    /// The latest that an empty window of the key may start, if it may have another. `ending` is
    /// the stream's clock once the key's input has ended.
    #[inline]
    pub fn last_start(&self, key: KeyId, ending: Option<i64>) -> Option<i64> {
        let KeyFill { clock, filled } = self.keys[key as usize];
        self.limit.is_none_or(|limit| filled < limit).then_some(match (self.through, ending) {
            (Through::Instant(last), _) => last,
            (_, None) => i64::MAX,
            (Through::StreamClock, Some(stream_clock)) => stream_clock,
            (Through::KeyClock, Some(_)) => clock,
        })
    }

    #[inline]
    pub fn count_full(&mut self, key: KeyId) {
        self.keys[key as usize].filled = 0;
    }

    /// Counts an empty `window`, and refuses it if the gap is absurd. The gap goes on from `following`
    /// to `last_start`, or as far as the watermark `mark` has closed it.
    pub fn count_empty(
        &mut self,
        key: KeyId,
        window: Window,
        following: Window,
        last_start: i64,
        mark: i64,
    ) -> Result<()> {
        let filled = &mut self.keys[key as usize].filled;
        *filled += 1;
        if window.overflowed() {
            return Err(Error::overflow(message!(
                "a filled window is beyond the range of the time column; set --until or --fill-limit"
            )));
        }
        let closed_start = mark.saturating_sub(window.end.saturating_sub(window.start)).saturating_add(self.step);
        let ahead = i128::from(last_start.min(closed_start)) - i128::from(following.start);
        if self.limit.is_none() && ahead > (LONGEST_GAP - i128::from(*filled)) * i128::from(self.spacing) {
            return Err(Error::Data(message!(
                "the gap at {} would be filled with more than {LONGEST_GAP} empty windows; cap it with `--fill-limit N`, or drop stray times with --where",
                self.axis.show(window.start)
            )));
        }
        Ok(())
    }

    pub fn get(&self, key: KeyId) -> KeyFill {
        self.keys[key as usize]
    }

    pub fn set(&mut self, key: KeyId, fill: KeyFill) {
        self.keys[key as usize] = fill;
    }

    pub fn bytes(&self) -> usize {
        self.keys.capacity() * size_of::<KeyFill>()
    }
}
