//! The ordered list of open windows.

use std::collections::VecDeque;

use super::Window;
use super::tree::Tree;
use crate::prefetch::prefetch;

/// Windows in order of start, without duplicates, each with a value.
///
/// The engine keeps its open panes and sessions in these: one list for all keys where they close
/// together, and otherwise one for each. A single window takes no allocation, and every operation
/// is at most logarithmic in the length.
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
pub struct OpenWindows<T = ()> {
    /// The last window is held inline, since nearly every row goes to it. It is `NONE` without a value.
    last: Window,
    value: Option<T>,
    earlier: Option<Box<Earlier<T>>>,
}

const NONE: Window = Window::new(i64::MIN, i64::MIN);

#[derive(Clone, Debug)]
enum Earlier<T> {
    /// Saves a second allocation, and a second cache miss, for a key that never has more.
    One(Option<(Window, T)>),
    List(VecDeque<(Window, T)>),
    Tree(Box<Tree<T>>),
}

/// Up to here, shifting a list's items beats a tree.
const LONGEST_SHIFT: usize = 256;

impl<T> Earlier<T> {
    fn len(&self) -> usize {
        match self {
            Self::One(only) => only.iter().len(),
            Self::List(list) => list.len(),
            Self::Tree(tree) => tree.len(),
        }
    }

    #[inline(never)]
    fn pop_front(&mut self) -> Option<(Window, T)> {
        match self {
            Self::One(only) => only.take(),
            Self::List(list) => list.pop_front(),
            Self::Tree(tree) => {
                let first = tree.pop_first();
                if tree.is_sparse() {
                    *self = Self::List(std::iter::from_fn(|| tree.pop_first()).collect());
                }
                first
            }
        }
    }

    #[inline]
    fn push_back(&mut self, window: Window, value: T) {
        match self {
            Self::One(only @ None) => *only = Some((window, value)),
            Self::One(only) => *self = Self::List(only.take().into_iter().chain([(window, value)]).collect()),
            Self::List(list) => list.push_back((window, value)),
            Self::Tree(tree) => _ = tree.get_or_insert_with(window, || value),
        }
    }

    fn pop_back(&mut self) -> Option<(Window, T)> {
        match self {
            Self::One(only) => only.take(),
            Self::List(list) => list.pop_back(),
            Self::Tree(tree) => tree.pop_last(),
        }
    }

    /// Where `window` is or belongs in the list. If that is far from both ends, the list becomes a tree.
    fn find(&mut self, window: Window) -> Result<usize, usize> {
        let Self::List(list) = self else { return Err(0) };
        let found = list.binary_search_by(|(other, _)| other.cmp(&window));
        let (Ok(at) | Err(at)) = found;
        if at.min(list.len() - at) > LONGEST_SHIFT {
            *self = Self::Tree(Box::new(Tree::of(std::mem::take(list))));
        }
        found
    }

    fn get_or_insert_with(&mut self, window: Window, make: impl FnOnce() -> T) -> &mut T {
        if let Self::One(only) = self
            && only.as_ref().is_some_and(|(other, _)| *other != window)
        {
            *self = Self::List(only.take().into_iter().collect());
        }
        match (self.find(window), self) {
            (_, Self::One(only)) => &mut only.get_or_insert_with(|| (window, make())).1,
            (Ok(at), Self::List(list)) => &mut list[at].1,
            (Err(at), Self::List(list)) => &mut list.insert_mut(at, (window, make())).1,
            (_, Self::Tree(tree)) => tree.get_or_insert_with(window, make),
        }
    }

    fn remove(&mut self, window: Window) -> Option<T> {
        match (self.find(window), self) {
            (_, Self::One(only)) => only.take_if(|(other, _)| *other == window).map(|(_, value)| value),
            (found, Self::List(list)) => list.remove(found.ok()?).map(|(_, value)| value),
            (_, Self::Tree(tree)) => tree.remove(window),
        }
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
        Self { last: NONE, value: None, earlier: None }
    }

    /// How many windows there are.
    pub fn len(&self) -> usize {
        usize::from(self.value.is_some()) + self.earlier.as_ref().map_or(0, |earlier| earlier.len())
    }

    /// Whether there are none.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.value.is_none()
    }

    /// The window that starts first: of windows of one size, the next to close.
    #[inline]
    pub fn front(&self) -> Option<(Window, &T)> {
        let earliest = self.earlier.as_deref().and_then(|earlier| match earlier {
            Earlier::One(only) => only.as_ref().map(|(window, value)| (*window, value)),
            Earlier::List(list) => list.front().map(|(window, value)| (*window, value)),
            Earlier::Tree(tree) => tree.first(),
        });
        earliest.or_else(|| self.back())
    }

    /// The window that starts last.
    #[inline]
    pub fn back(&self) -> Option<(Window, &T)> {
        self.value.as_ref().map(|value| (self.last, value))
    }

    /// All windows, in order.
    pub fn iter(&self) -> impl Iterator<Item = (Window, &T)> {
        self.starting_from(i64::MIN)
    }

    /// The windows that start at or after `time`.
    pub(crate) fn starting_from(&self, time: i64) -> impl Iterator<Item = (Window, &T)> {
        let mut only = None;
        let mut rest = None;
        let mut tree = None;
        match self.earlier.as_deref() {
            Some(Earlier::One(one)) => only = one.as_ref().filter(|(window, _)| window.start >= time),
            Some(Earlier::List(list)) => {
                rest = Some(list.range(list.partition_point(|(window, _)| window.start < time)..))
            }
            Some(Earlier::Tree(all)) => tree = Some(all.starting_from(time)),
            None => {}
        }
        only.into_iter()
            .chain(rest.into_iter().flatten())
            .chain(tree.into_iter().flatten())
            .map(|(window, value)| (*window, value))
            .chain(self.back().filter(|(window, _)| window.start >= time))
    }

    #[inline]
    pub(crate) fn last_starting_before(&self, time: i64) -> Option<(Window, &T)> {
        if self.last.start < time {
            return self.back();
        }
        match self.earlier.as_deref()? {
            Earlier::One(only) => {
                only.as_ref().filter(|(window, _)| window.start < time).map(|(window, value)| (*window, value))
            }
            Earlier::List(list) => {
                let (window, value) = &list[list.partition_point(|(window, _)| window.start < time).checked_sub(1)?];
                Some((*window, value))
            }
            Earlier::Tree(tree) => tree.last_starting_before(time),
        }
    }

    /// Adds `window` unless it is there already, and says whether it was added.
    pub fn insert(&mut self, window: Window, value: T) -> bool {
        let before = self.len();
        self.get_or_insert_with(window, || value);
        self.len() > before
    }

    /// The value of `window`, which `make` gives if the window is new.
    #[inline(always)]
    pub fn get_or_insert_with(&mut self, window: Window, make: impl FnOnce() -> T) -> &mut T {
        let empty = || Box::new(Earlier::One(None));
        if window < self.last {
            return self.earlier.get_or_insert_with(empty).get_or_insert_with(window, make);
        }
        if let Some(value) = self.value.take_if(|_| window != self.last) {
            self.earlier.get_or_insert_with(empty).push_back(self.last, value);
        }
        self.last = window;
        let value = self.value.take().unwrap_or_else(make);
        self.value.insert(value)
    }

    /// Removes `window`, giving its value.
    pub fn remove(&mut self, window: Window) -> Option<T> {
        if window != self.last {
            return self.earlier.as_mut()?.remove(window);
        }
        let (last, value) = self.earlier.as_mut().and_then(|earlier| earlier.pop_back()).unzip();
        self.last = last.unwrap_or(NONE);
        std::mem::replace(&mut self.value, value)
    }

    /// Removes the window that starts first.
    #[inline(always)]
    pub fn pop_front(&mut self) -> Option<(Window, T)> {
        let earliest = self.earlier.as_mut().and_then(|earlier| earlier.pop_front());
        earliest.or_else(|| Some((std::mem::replace(&mut self.last, NONE), self.value.take()?)))
    }

    /// Removes the window that starts first, if it ends at or before `time`.
    #[inline(always)]
    pub(crate) fn pop_ended(&mut self, time: i64) -> Option<(Window, T)> {
        self.front().filter(|(window, _)| window.end <= time)?;
        self.pop_front()
    }

    /// Asks for the list of all windows but the last.
    #[inline(always)]
    pub(crate) fn prefetch_earlier(&self) {
        prefetch(self.earlier.as_deref());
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
        // The borrow checker refuses an `if let` here, although the borrow ends wherever it does not match.
        if self.tree().is_some() && claim.start < claim.end && claim.end <= self.last.start {
            return self.tree_mut().expect("it was just seen to have a tree").merge(claim, make, combine);
        }
        let mut session = claim;
        let mut joined = None;
        while let Some((other, _)) = self.last_starting_before(claim.end).filter(|(other, _)| other.end > claim.start) {
            session = Window::new(session.start.min(other.start), session.end.max(other.end));
            let later = std::mem::replace(&mut joined, self.remove(other));
            if let Some((earlier, later)) = joined.as_mut().zip(later) {
                combine(earlier, later);
            }
        }
        (session, self.get_or_insert_with(session, || joined.unwrap_or_else(make)))
    }

    /// The usual case of [`merge`](Self::merge): a claim that ends at `end` starts in the last session.
    #[inline]
    pub(crate) fn extend_back(&mut self, end: i64) {
        self.last.end = self.last.end.max(end);
    }

    /// The tree of all windows but the last, if they are so many and have come in such disorder that it has one.
    #[inline(always)]
    pub(crate) fn tree(&self) -> Option<&Tree<T>> {
        if let Earlier::Tree(tree) = self.earlier.as_deref()? { Some(tree) } else { None }
    }

    #[inline(always)]
    pub(crate) fn tree_mut(&mut self) -> Option<&mut Tree<T>> {
        if let Earlier::Tree(tree) = self.earlier.as_deref_mut()? { Some(tree) } else { None }
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        let items = match self.earlier.as_deref() {
            Some(Earlier::One(_)) => 0,
            Some(Earlier::List(list)) => list.capacity() * size_of::<(Window, T)>(),
            Some(Earlier::Tree(tree)) => tree.heap_bytes(),
            None => return 0,
        };
        size_of::<Earlier<T>>() + items
    }
}
