//! Very many open windows, which come in no order: a B+ tree.
//!
//! Among a million sessions, each row waits for memory at every level of a `BTreeMap`. This tree can say which *page*
//! a row will need, so that many are asked for at once, and a row then goes straight to its own.
//!
//! ```text
//! branch      ·        20        50          the least window that each child may have
//! pages    [3 9 14] ⇄ [20 31] ⇄ [52 58 70]   never empty, unless there is only one
//! ```
//!
//! Pages that shrink are not joined. The owner gives up a tree that has become [sparse](Tree::is_sparse).

use std::hint::select_unpredictable;
use std::marker::PhantomData;
use std::ops::Range;
use std::ptr::without_provenance;

use smallvec::SmallVec;

use super::Window;
use crate::huge;
use crate::prefetch::{prefetch_address, prefetch_all, prefetch_bytes};

/// A page or a branch is split once it has so many.
const PAGE_ITEMS: usize = 16;
const CHILDREN: usize = 32;

type PageId = u32;
const NO_PAGE: PageId = PageId::MAX;

const LEAST: Window = Window::new(i64::MIN, i64::MIN);
const GREATEST: Window = Window::new(i64::MAX, i64::MAX);

/// A number that is ordered as windows are, and is compared without a branch.
#[inline(always)]
fn rank(window: Window) -> i128 {
    i128::from(window.start) << 64 | i128::from(window.end.abs_diff(i64::MIN))
}

/// It is before all windows that start at `time`.
fn first_at(time: i64) -> Window {
    Window::new(time, i64::MIN)
}

#[derive(Clone, Debug)]
struct Page<T> {
    items: SmallVec<[(Window, T); PAGE_ITEMS]>,
    /// These windows are known to belong here. So may others, where a neighbour has been dropped.
    own: Range<Window>,
    previous: PageId,
    next: PageId,
}

impl<T> Page<T> {
    #[inline(always)]
    fn owns(&self, window: Window) -> bool {
        (rank(self.own.start) <= rank(window)) & (rank(window) < rank(self.own.end))
    }

    #[inline(always)]
    fn count_before(&self, window: Window) -> usize {
        self.items.partition_point(|(other, _)| rank(*other) < rank(window))
    }
}

/// A page or a branch, with the least window that it may have.
#[derive(Clone, Copy)]
struct Child {
    least: Window,
    id: u32,
}

impl Child {
    fn first(id: u32) -> Self {
        Self { least: LEAST, id }
    }
}

/// Its children, field by field. The first one's least window is never read, and unused ones have the greatest.
#[derive(Clone, Debug)]
struct Branch {
    starts: [i64; CHILDREN],
    ids: [u32; CHILDREN],
    len: usize,
    ends: [i64; CHILDREN],
}

impl Branch {
    fn of(children: impl IntoIterator<Item = Child>) -> Self {
        let mut branch = Self { starts: [i64::MAX; CHILDREN], ends: [i64::MAX; CHILDREN], ids: [0; CHILDREN], len: 0 };
        for child in children {
            branch.insert(branch.len, child);
        }
        branch
    }

    fn child(&self, at: usize) -> Child {
        Child { least: Window::new(self.starts[at], self.ends[at]), id: self.ids[at] }
    }

    /// The last child that starts before `time`, or else the first.
    #[inline(always)]
    fn last_before(&self, time: i64) -> usize {
        let mut at = 0;
        for bit in (0..CHILDREN.ilog2()).rev() {
            let later = at + (1 << bit);
            at = select_unpredictable(self.starts[later] < time, later, at);
        }
        at
    }

    /// Which child `window` belongs to.
    #[inline(always)]
    fn find(&self, window: Window) -> usize {
        let mut at = self.last_before(window.start);
        while at + 1 < self.len && self.child(at + 1).least <= window {
            at += 1;
        }
        at
    }

    fn shift(&mut self, children: Range<usize>, to: usize) {
        self.starts.copy_within(children.clone(), to);
        self.ends.copy_within(children.clone(), to);
        self.ids.copy_within(children, to);
    }

    fn insert(&mut self, at: usize, Child { least, id }: Child) {
        self.shift(at..self.len, at + 1);
        self.starts[at] = least.start;
        self.ends[at] = least.end;
        self.ids[at] = id;
        self.len += 1;
    }

    fn remove(&mut self, at: usize) {
        // A full branch is split at once, so an unused child follows the last.
        self.shift(at + 1..self.len + 1, at);
        self.len -= 1;
    }

    /// Takes out the later half.
    fn split(&mut self) -> Self {
        let later = Self::of((CHILDREN / 2..CHILDREN).map(|at| self.child(at)));
        *self = Self::of((0..CHILDREN / 2).map(|at| self.child(at)));
        later
    }
}

/// A search that goes down a level at a time, so that many can wait for memory together.
#[derive(Clone, Copy)]
pub(crate) struct Search<'a> {
    branches: &'a [Branch],
    /// A branch, or once no levels are left, a page.
    id: u32,
    levels_left: u32,
}

impl Search<'_> {
    /// For a row whose key has no tree.
    pub const NONE: Self = Self { branches: &[], id: NO_PAGE, levels_left: 0 };

    pub fn levels_left(self) -> u32 {
        self.levels_left
    }

    /// Goes a level further towards the windows that start just before `time`, if more than `levels` are left.
    #[inline(always)]
    pub fn descend_to(&mut self, levels: u32, time: i64) {
        if self.levels_left > levels {
            let branch = &self.branches[self.id as usize];
            self.id = branch.ids[branch.last_before(time)];
            self.levels_left -= 1;
        }
    }

    /// Asks for the branch that it has reached.
    #[inline(always)]
    pub fn prefetch(self) {
        if let Some(branch) = self.branches.get(self.id as usize) {
            prefetch_all(&branch.starts);
            prefetch_all(&branch.ids);
        }
    }
}

/// The page at which a search has ended. If the tree has changed since, that only costs time.
#[derive(Clone, Copy)]
pub(crate) struct Hint<T> {
    page: PageId,
    /// It is never read, only asked for, which then needs no look at the tree.
    address: usize,
    kind: PhantomData<T>,
}

impl<T> Hint<T> {
    /// For a row whose key has no tree.
    pub const NONE: Self = Self { page: NO_PAGE, address: 0, kind: PhantomData };

    #[inline(always)]
    pub fn prefetch(self) {
        if self.page != NO_PAGE {
            prefetch_bytes(without_provenance(self.address), size_of::<Page<T>>());
        }
    }

    /// Asks only for the page's start. Asking for many starts at once has their addresses translated together.
    #[inline(always)]
    pub fn prefetch_start(self) {
        if self.page != NO_PAGE {
            prefetch_address(without_provenance(self.address));
        }
    }
}

/// Where a window is, or belongs.
#[derive(Clone, Copy)]
struct Place {
    page: PageId,
    index: usize,
}

#[derive(Clone, Debug)]
pub(crate) struct Tree<T> {
    pages: Vec<Page<T>>,
    branches: Vec<Branch>,
    root: u32,
    /// How many branches lie above each page.
    height: u32,
    first_page: PageId,
    /// The page that is looked at before any branch.
    likely_page: PageId,
    len: usize,
}

impl<T> Tree<T> {
    pub fn of(items: impl IntoIterator<Item = (Window, T)>) -> Self {
        let mut tree = Self {
            pages: vec![Page { items: SmallVec::new(), own: LEAST..GREATEST, previous: NO_PAGE, next: NO_PAGE }],
            branches: vec![Branch::of([Child::first(0)])],
            root: 0,
            height: 1,
            first_page: 0,
            likely_page: 0,
            len: 0,
        };
        for (window, value) in items {
            tree.get_or_insert_with(window, || value);
        }
        tree
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether most of its memory is unused. A page that has been emptied is not used again.
    pub fn is_sparse(&self) -> bool {
        self.len < self.pages.len() * (PAGE_ITEMS / 5)
    }

    #[inline(always)]
    fn page(&self, id: PageId) -> &Page<T> {
        &self.pages[id as usize]
    }

    #[inline(always)]
    fn item(&self, place: Place) -> (Window, &T) {
        let (window, value) = &self.page(place.page).items[place.index];
        (*window, value)
    }

    #[inline(always)]
    fn item_mut(&mut self, place: Place) -> &mut (Window, T) {
        &mut self.pages[place.page as usize].items[place.index]
    }

    /// The page that `window` belongs to. It reads only branches.
    #[inline]
    fn page_of(&self, window: Window) -> PageId {
        let mut id = self.root;
        for _ in 0..self.height {
            let branch = &self.branches[id as usize];
            id = branch.ids[branch.find(window)];
        }
        id
    }

    #[inline(always)]
    pub fn begin_search(&self) -> Search<'_> {
        Search { branches: &self.branches, id: self.root, levels_left: self.height }
    }

    /// Where `search` has ended, once it has no levels left.
    #[inline(always)]
    pub fn end_search(&self, search: Search<'_>) -> Hint<T> {
        Hint {
            page: search.id,
            address: self.pages.as_ptr().wrapping_add(search.id as usize).addr(),
            kind: PhantomData,
        }
    }

    /// Asks for the page before that of `hint`, if a claim that starts at `time` may reach into it. The hint's own
    /// page should be in the cache.
    #[inline(always)]
    pub fn prefetch_previous(&self, hint: Hint<T>, time: i64) {
        if let Some(page) = self.pages.get(hint.page as usize)
            && page.items.first().is_some_and(|(first, _)| first.start > time)
            && let Some(previous) = self.pages.get(page.previous as usize)
        {
            prefetch_all(std::slice::from_ref(previous));
        }
    }

    /// Has the page of `hint` tried first from now on.
    #[inline(always)]
    pub fn turn_to(&mut self, hint: Hint<T>) {
        self.likely_page = hint.page;
    }

    #[inline(always)]
    fn seek(&self, window: Window) -> Place {
        let is_likely = self.pages.get(self.likely_page as usize).is_some_and(|likely| likely.owns(window));
        let page = if is_likely { self.likely_page } else { self.page_of(window) };
        Place { page, index: self.page(page).count_before(window) }
    }

    #[inline(always)]
    fn before(&self, Place { page, index }: Place) -> Option<Place> {
        if index > 0 {
            return Some(Place { page, index: index - 1 });
        }
        let page = self.page(page).previous;
        Some(Place { page, index: self.pages.get(page as usize)?.items.len() - 1 })
    }

    fn has_at(&self, place: Place, window: Window) -> bool {
        self.page(place.page).items.get(place.index).is_some_and(|(other, _)| *other == window)
    }

    #[inline]
    pub fn first(&self) -> Option<(Window, &T)> {
        self.page(self.first_page).items.first().map(|(window, value)| (*window, value))
    }

    pub fn last_starting_before(&self, time: i64) -> Option<(Window, &T)> {
        Some(self.item(self.before(self.seek(first_at(time)))?))
    }

    pub fn starting_from(&self, time: i64) -> impl Iterator<Item = &(Window, T)> {
        let Place { page, index } = self.seek(first_at(time));
        let pages = std::iter::successors(Some(self.page(page)), |page| self.pages.get(page.next as usize));
        pages.flat_map(|page| &page.items).skip(index)
    }

    pub fn get_or_insert_with(&mut self, window: Window, make: impl FnOnce() -> T) -> &mut T {
        let mut place = self.seek(window);
        if !self.has_at(place, window) {
            place = self.insert_at(place, window, make());
        }
        &mut self.item_mut(place).1
    }

    /// Gives where the window is afterwards.
    #[inline(always)]
    fn insert_at(&mut self, place: Place, window: Window, value: T) -> Place {
        let items = &mut self.pages[place.page as usize].items;
        items.insert(place.index, (window, value));
        self.len += 1;
        if items.len() < PAGE_ITEMS {
            return place;
        }
        let later = self.split_page(place.page);
        place.index.checked_sub(PAGE_ITEMS / 2).map_or(place, |index| Place { page: later, index })
    }

    /// Gives the page that takes the later half.
    #[inline(never)]
    fn split_page(&mut self, id: PageId) -> PageId {
        let later_id = self.pages.len() as PageId;
        let page = &mut self.pages[id as usize];
        let least = page.items[PAGE_ITEMS / 2].0;
        let items = page.items.drain(PAGE_ITEMS / 2..).collect();
        let later = Page { items, own: least.max(page.own.start)..page.own.end, previous: id, next: page.next };
        page.own.end = least.min(page.own.end);
        page.next = later_id;
        if let Some(next) = self.pages.get_mut(later.next as usize) {
            next.previous = later_id;
        }
        let child = Child { least, id: later_id };
        huge::reserve(&mut self.pages, later_id as usize + 1);
        self.pages.push(later);
        if let Some(sibling) = self.link(child, self.root, self.height) {
            self.branches.push(Branch::of([Child::first(self.root), sibling]));
            self.root = self.branches.len() as u32 - 1;
            self.height += 1;
        }
        later_id
    }

    /// Adds a page below the branch `id`. If that is then split, it gives the later half.
    fn link(&mut self, page: Child, id: u32, height: u32) -> Option<Child> {
        let branch = &self.branches[id as usize];
        let at = branch.find(page.least);
        let child = if height == 1 { page } else { self.link(page, branch.ids[at], height - 1)? };
        let branch = &mut self.branches[id as usize];
        branch.insert(at + 1, child);
        if branch.len < CHILDREN {
            return None;
        }
        let later = branch.split();
        let sibling = Child { least: later.child(0).least, id: self.branches.len() as u32 };
        self.branches.push(later);
        Some(sibling)
    }

    /// Drops the page that `window` belongs to from below the branch `id`, and says whether that is then empty.
    fn unlink(&mut self, window: Window, id: u32, height: u32) -> bool {
        let branch = &self.branches[id as usize];
        let at = branch.find(window);
        if height == 1 || self.unlink(window, branch.ids[at], height - 1) {
            self.branches[id as usize].remove(at);
        }
        self.branches[id as usize].len == 0
    }

    #[inline]
    fn remove_at(&mut self, place: Place) -> (Window, T) {
        let page = &mut self.pages[place.page as usize];
        let (window, value) = page.items.remove(place.index);
        self.len -= 1;
        if page.items.is_empty() && self.len > 0 {
            page.own = LEAST..LEAST;
            let Page { previous, next, .. } = *page;
            match self.pages.get_mut(previous as usize) {
                Some(page) => page.next = next,
                None => self.first_page = next,
            }
            if let Some(page) = self.pages.get_mut(next as usize) {
                page.previous = previous;
            }
            self.unlink(window, self.root, self.height);
        }
        (window, value)
    }

    pub fn remove(&mut self, window: Window) -> Option<T> {
        let place = self.seek(window);
        self.has_at(place, window).then(|| self.remove_at(place).1)
    }

    pub fn pop_first(&mut self) -> Option<(Window, T)> {
        (self.len > 0).then(|| self.remove_at(Place { page: self.first_page, index: 0 }))
    }

    pub fn pop_last(&mut self) -> Option<(Window, T)> {
        let page = self.page_of(GREATEST);
        let index = self.page(page).items.len().checked_sub(1)?;
        Some(self.remove_at(Place { page, index }))
    }

    /// [`OpenWindows::merge`](super::OpenWindows::merge), with one search.
    #[inline]
    pub fn merge(
        &mut self,
        claim: Window,
        make: impl FnOnce() -> T,
        mut combine: impl FnMut(&mut T, T),
    ) -> (Window, &mut T) {
        let overlapping_before =
            |tree: &Self, place| tree.before(place).filter(|&earlier| tree.item(earlier).0.end > claim.start);
        let after = self.seek(first_at(claim.end));
        let Some(mut place) = overlapping_before(self, after) else {
            // At the start of a page, the claim may belong to the one before.
            let place = if after.index == 0 { self.seek(claim) } else { after };
            let place = self.insert_at(place, claim, make());
            return (claim, &mut self.item_mut(place).1);
        };
        let end = claim.end.max(self.item(place).0.end);
        while self.item(place).0.start > claim.start
            && let Some(earlier) = overlapping_before(self, place)
        {
            let (_, later) = self.remove_at(place);
            combine(&mut self.item_mut(earlier).1, later);
            place = earlier;
        }
        let session = Window::new(claim.start.min(self.item(place).0.start), end);
        if !self.page(place.page).owns(session) && self.page_of(session) != place.page {
            let (_, value) = self.remove_at(place);
            return (session, self.get_or_insert_with(session, || value));
        }
        let (window, value) = self.item_mut(place);
        *window = session;
        (session, value)
    }

    pub fn heap_bytes(&self) -> usize {
        size_of::<Self>() + size_of_val(&self.pages[..]) + size_of_val(&self.branches[..])
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    /// Has the tree try a page that was right for some other time.
    fn mislead<T>(tree: &mut Tree<T>, time: i64) {
        let mut search = tree.begin_search();
        while search.levels_left() > 0 {
            search.descend_to(0, time);
        }
        let hint = tree.end_search(search);
        tree.turn_to(hint);
    }

    /// It grows to several levels, loses long runs of pages, and grows again. Many windows share their start.
    #[test]
    fn windows_follow_a_plain_map() {
        let rng = &mut fastrand::Rng::with_seed(1);
        let mut tree = Tree::of([]);
        let mut map = BTreeMap::new();
        for step in 0..300_000 {
            let start = rng.i64(-1000..1000);
            let window = Window::new(start, start + rng.i64(0..200));
            mislead(&mut tree, start + rng.i64(-1..=2));
            match rng.u8(..20) {
                0 => assert_eq!(tree.pop_first(), map.pop_first()),
                1 => assert_eq!(tree.pop_last(), map.pop_last()),
                2 | 3 => assert_eq!(tree.remove(window), map.remove(&window)),
                _ => assert_eq!(tree.get_or_insert_with(window, || step), map.entry(window).or_insert(step)),
            }
            let before = map.range(..first_at(start)).next_back();
            assert_eq!(tree.last_starting_before(start), before.map(|(window, value)| (*window, value)));
            if step % 100_000 == 99_999 {
                let later: Vec<_> = map.range(first_at(start)..).map(|(window, value)| (*window, *value)).collect();
                assert!(tree.starting_from(start).eq(&later));
                for (window, _) in &later[..later.len().min(9000)] {
                    assert_eq!(tree.remove(*window), map.remove(window));
                }
            }
        }
        assert_eq!((tree.height, tree.len()), (3, map.len()));
        assert!(std::iter::from_fn(|| tree.pop_first()).eq(map));
        assert!(tree.is_sparse() && tree.first().is_none());
    }

    #[test]
    fn claims_merge_into_the_sessions_of_their_sorted_times() {
        const GAP: i64 = 4;
        let rng = &mut fastrand::Rng::with_seed(1);
        let mut times: Vec<_> = (0..60_000).map(|_| rng.i64(0..100_000)).collect();
        let mut tree = Tree::of([]);
        for &time in &times {
            mislead(&mut tree, time + rng.i64(-40..40));
            let (session, rows) = tree.merge(Window::new(time, time + GAP), || 0, |rows, more| *rows += more);
            *rows += 1;
            assert_eq!(tree.last_starting_before(time + 1).map(|(found, _)| found), Some(session));
        }
        times.sort_unstable();
        let sessions = times.chunk_by(|earlier, later| later - earlier < GAP);
        let sessions = sessions.map(|own| (Window::new(own[0], own[own.len() - 1] + GAP), own.len()));
        assert!(tree.starting_from(i64::MIN).copied().eq(sessions));
    }
}
