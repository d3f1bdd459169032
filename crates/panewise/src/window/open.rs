//! The ordered list of open windows.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};

use smallvec::SmallVec;

use super::Window;

/// Windows in order of start, without duplicates, each with a value.
///
/// The engine keeps one for each key, holding its open panes or sessions. A single window takes
/// no allocation, and every operation is at most logarithmic in the length.
///
/// ```
/// use panewise::window::{OpenWindows, Window};
///
/// let mut sessions = OpenWindows::new();
/// for start in [0, 16, 8] {
///     let (_, rows) = sessions.merge(Window::new(start, start + 10), || 0, |rows, more| *rows += more);
///     *rows += 1;
/// }
/// assert_eq!(sessions.front(), Some((Window::new(0, 26), &3)));
/// assert_eq!(sessions.remove_ended(26).len(), 1);
/// assert!(sessions.is_empty());
/// ```
#[derive(Clone, Debug)]
pub struct OpenWindows<T = ()>(Store<T>);

#[derive(Clone, Debug)]
enum Store<T> {
    Few(SmallVec<[(Window, T); 1]>),
    Many(BTreeMap<Window, T>),
}

/// Up to here, shifting a sorted vector beats a tree.
const FEW: usize = 512;

/// Where `window` is or belongs. It is usually the last, or where a gapless list would have it.
#[inline]
fn search<T>(list: &[(Window, T)], window: Window) -> Result<usize, usize> {
    let Some((last, _)) = list.last() else { return Err(0) };
    if *last < window {
        return Err(list.len());
    }
    let behind = last.start.abs_diff(window.start).checked_div(window.end.abs_diff(window.start));
    match behind.and_then(|behind| (list.len() - 1).checked_sub(behind as usize)) {
        Some(guess) if list[guess].0 == window => Ok(guess),
        _ => list.binary_search_by(|(other, _)| other.cmp(&window)),
    }
}

impl<T> Default for OpenWindows<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> OpenWindows<T> {
    /// An empty list.
    pub fn new() -> Self {
        Self(Store::Few(SmallVec::new()))
    }

    /// How many windows there are.
    pub fn len(&self) -> usize {
        match &self.0 {
            Store::Few(list) => list.len(),
            Store::Many(tree) => tree.len(),
        }
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The window that starts first: of windows of one size, the next to close.
    #[inline]
    pub fn front(&self) -> Option<(Window, &T)> {
        match &self.0 {
            Store::Few(list) => list.first().map(|(window, value)| (*window, value)),
            Store::Many(tree) => tree.first_key_value().map(|(window, value)| (*window, value)),
        }
    }

    /// The window that starts last.
    pub fn back(&self) -> Option<(Window, &T)> {
        self.last_starting_before(i64::MAX)
    }

    /// All windows, in order.
    pub fn iter(&self) -> impl Iterator<Item = (Window, &T)> {
        self.starting_from(i64::MIN)
    }

    /// The windows that start at or after `time`.
    pub(crate) fn starting_from(&self, time: i64) -> impl Iterator<Item = (Window, &T)> {
        let (list, tree) = match &self.0 {
            Store::Few(list) => (&list[list.partition_point(|(window, _)| window.start < time)..], None),
            Store::Many(tree) => (&[][..], Some(tree.range(Window::new(time, i64::MIN)..))),
        };
        list.iter()
            .map(|(window, value)| (window, value))
            .chain(tree.into_iter().flatten())
            .map(|(window, value)| (*window, value))
    }

    pub(crate) fn last_starting_before(&self, time: i64) -> Option<(Window, &T)> {
        match &self.0 {
            Store::Few(list) => {
                let before = &list[..list.partition_point(|(window, _)| window.start < time)];
                before.last().map(|(window, value)| (*window, value))
            }
            Store::Many(tree) => tree
                .range((Unbounded, Excluded(Window::new(time, i64::MIN))))
                .next_back()
                .map(|(window, value)| (*window, value)),
        }
    }

    /// Adds `window` unless it is there already, and says whether it was added.
    pub fn insert(&mut self, window: Window, value: T) -> bool {
        let before = self.len();
        self.get_or_insert_with(window, || value);
        self.len() > before
    }

    /// The value of `window`, which `make` gives if the window is new.
    #[inline]
    pub fn get_or_insert_with(&mut self, window: Window, make: impl FnOnce() -> T) -> &mut T {
        if let Store::Few(list) = &mut self.0
            && list.len() >= FEW
        {
            self.0 = Store::Many(std::mem::take(list).into_iter().collect());
        }
        match &mut self.0 {
            Store::Few(list) => {
                let at = search(list, window).unwrap_or_else(|at| {
                    list.insert(at, (window, make()));
                    at
                });
                &mut list[at].1
            }
            Store::Many(tree) => tree.entry(window).or_insert_with(make),
        }
    }

    /// Removes `window`, giving its value.
    pub fn remove(&mut self, window: Window) -> Option<T> {
        match &mut self.0 {
            Store::Few(list) => search(list, window).ok().map(|at| list.remove(at).1),
            Store::Many(tree) => tree.remove(&window),
        }
    }

    /// Removes the window that starts first.
    #[inline]
    pub fn pop_front(&mut self) -> Option<(Window, T)> {
        match &mut self.0 {
            Store::Few(list) if list.len() <= 1 => list.pop(),
            Store::Few(list) => Some(list.remove(0)),
            Store::Many(tree) => tree.pop_first(),
        }
    }

    /// Removes every window that ends at or before `time`.
    pub fn remove_ended(&mut self, time: i64) -> Vec<(Window, T)> {
        let begun = self.iter().map(|(window, _)| window).take_while(|window| window.start <= time);
        let ended: Vec<_> = begun.filter(|window| window.end <= time).collect();
        ended.into_iter().filter_map(|window| Some((window, self.remove(window)?))).collect()
    }

    /// Joins `claim` with the sessions that it overlaps, and gives the session that results.
    /// `combine` folds a later session's value into an earlier one's; `make` starts a new session.
    pub fn merge(
        &mut self,
        claim: Window,
        make: impl FnOnce() -> T,
        mut combine: impl FnMut(&mut T, T),
    ) -> (Window, &mut T) {
        let (mut session, mut joined) = (claim, None);
        while let Some((other, _)) = self.last_starting_before(claim.end).filter(|(other, _)| other.end > claim.start) {
            session = Window::new(session.start.min(other.start), session.end.max(other.end));
            let later = std::mem::replace(&mut joined, self.remove(other));
            if let Some((earlier, later)) = joined.as_mut().zip(later) {
                combine(earlier, later);
            }
        }
        (session, self.get_or_insert_with(session, || joined.unwrap_or_else(make)))
    }

    /// The usual case of [`merge`](Self::merge): `claim` starts in the last session, which ends after `open_at`.
    #[inline]
    pub(crate) fn extend_back(&mut self, claim: Window, open_at: i64) -> Option<&T> {
        let Store::Few(list) = &mut self.0 else { return None };
        let (session, value) =
            list.last_mut().filter(|(session, _)| session.holds(claim.start) && session.end > open_at)?;
        session.end = session.end.max(claim.end);
        Some(value)
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        size_of::<(Window, T)>()
            * match &self.0 {
                Store::Few(list) => usize::from(list.spilled()) * list.capacity(),
                Store::Many(tree) => tree.len() * 2,
            }
    }
}
