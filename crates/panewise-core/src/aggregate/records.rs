//! The states of several aggregates side by side, so that a row which misses the cache does so once.
//!
//! ```text
//!           field 0   field 1   field 2
//! slot 0  | count   | sum     | range   |    A *record* is one slot's states. It begins on a cache line,
//! slot 1  | count   | sum     | range   |    where that wastes little. Each aggregate has one *field*.
//! ```
//!
//! While all fit the cache, each field's states lie together instead, since a pass over one then reads fewer lines.
//!
//! A job's states are known only when it is planned, so no struct can hold them, and this needs `unsafe`.
//! All of it rests on one rule, which no code outside this file can break:
//! each slot has a live value of every field's type, at the place that the layout gives.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::mem::{MaybeUninit, needs_drop, take};
use std::ops::{Index, IndexMut};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::state::{Rows, Slot, TRASH};
use crate::huge;
use crate::prefetch::{AHEAD, LINE, prefetch_address};

/// Up to this many bytes in all, each field's states stay in the cache, and asking for them ahead would only cost.
const CACHED_BYTES: usize = 2 << 20;

/// No state needs a stricter alignment than this has.
type Word = MaybeUninit<u128>;
const WORD: usize = size_of::<Word>();

/// What must be done to a field without knowing its type. Each function is given all records.
struct Erased {
    offset: usize,
    size: usize,
    fill: unsafe fn(States<'_, u8>, usize),
    drop: unsafe fn(States<'_, u8>),
}

/// Writes an empty state into each record from `first` on.
unsafe fn fill_field<S: Default>(field: States<'_, u8>, first: usize) {
    for index in first..field.count {
        // SAFETY: the caller has made room for these records, and the field is an `S`.
        unsafe { field.address(index).cast::<S>().write(S::default()) }
    }
}

unsafe fn drop_field<S>(field: States<'_, u8>) {
    for index in 0..field.count {
        // SAFETY: the caller reads the records no more, and the field is an `S`.
        unsafe { field.address(index).cast::<S>().drop_in_place() }
    }
}

#[derive(Clone, Copy)]
enum Layout {
    /// Each field has a list, with room for so many slots.
    ByField {
        room: usize,
    },
    BySlot,
}

impl Default for Layout {
    fn default() -> Self {
        Self::ByField { room: 0 }
    }
}

#[derive(Default)]
struct Records {
    words: Vec<Word>,
    layout: Layout,
    /// The words before the first record, which bring it to the start of a line.
    skipped: usize,
    count: usize,
    fields: Vec<Erased>,
    /// The bytes of a record that its fields take, and those from one record to the next.
    width: usize,
    stride: usize,
    alignment: usize,
}

impl Records {
    /// The width that they would have with a field of `S`. Records that exist cannot be widened.
    fn width_with<S>(&self) -> Option<usize> {
        (self.count == 0).then(|| self.width.next_multiple_of(align_of::<S>()) + size_of::<S>())
    }

    /// It must have no records.
    fn add_field<S: Default + Send>(&mut self) -> usize {
        const { assert!(align_of::<S>() <= WORD && size_of::<S>() > 0) };
        let offset = self.width.next_multiple_of(align_of::<S>());
        self.fields.push(Erased { offset, size: size_of::<S>(), fill: fill_field::<S>, drop: drop_field::<S> });
        self.width = offset + size_of::<S>();
        self.alignment = self.alignment.max(align_of::<S>());
        let padded = self.width.next_power_of_two();
        let wastes_little = padded <= 2 * LINE && 4 * (padded - self.width) <= padded;
        self.stride = if wastes_little { padded } else { self.width.next_multiple_of(self.alignment) };
        offset
    }

    /// The field that has `size` bytes at `offset` in a record.
    fn field<S>(&mut self, offset: usize, size: usize) -> States<'_, S> {
        let index = self.fields.partition_point(|field| field.offset < offset);
        let (start, stride, share) = match self.layout {
            Layout::ByField { room } => (offset * room, size, None),
            Layout::BySlot => (offset, self.stride, Some(Share { index, of: self.fields.len(), offset })),
        };
        let first = self.words.as_mut_ptr().wrapping_add(self.skipped).cast::<u8>().wrapping_add(start);
        States { first, stride, count: self.count, share, coming: &[], borrowed: PhantomData }
    }

    fn grow(&mut self, count: usize) {
        if count <= self.count {
            return;
        }
        match self.layout {
            Layout::ByField { room } if count <= room => {}
            Layout::ByField { .. } => self.lay_out_anew(count),
            Layout::BySlot => self.make_room(count),
        }
        for index in 0..self.fields.len() {
            let Erased { offset, size, fill, .. } = self.fields[index];
            let first = self.count;
            // SAFETY: there is room for `count` slots, and `fill` was made for this field.
            unsafe { fill(States { count, ..self.field(offset, size) }, first) }
        }
        self.count = count;
    }

    /// Makes room for `count` records, and keeps the bytes of those that it has.
    fn make_room(&mut self, count: usize) {
        let kept = (self.count * self.stride).div_ceil(WORD);
        let wanted = (count * self.stride + LINE).div_ceil(WORD);
        if wanted <= self.words.len() {
            return;
        }
        // A plain list can grow where it lies, which one that is aligned to a line cannot.
        huge::resize_with(&mut self.words, wanted, Word::uninit);
        let skipped = self.words.as_ptr().addr().wrapping_neg() % LINE / WORD;
        if skipped != self.skipped {
            self.words.copy_within(self.skipped..self.skipped + kept, skipped);
            self.skipped = skipped;
        }
    }

    /// Moves all states to a list with room for `count` slots, in the layout that suits so many.
    fn lay_out_anew(&mut self, count: usize) {
        let (layout, room) = match count.next_power_of_two() {
            room if room * self.stride <= CACHED_BYTES => (Layout::ByField { room }, room),
            _ => (Layout::BySlot, count),
        };
        // It knows no fields, so it drops no state.
        let mut other = Self::default();
        other.layout = layout;
        other.stride = self.stride;
        other.make_room(room);
        for index in 0..self.fields.len() {
            let Erased { offset, size, .. } = self.fields[index];
            let from = self.field::<u8>(offset, size);
            let to = other.field::<u8>(offset, size);
            for slot in 0..from.count {
                // SAFETY: both lists have room for this state, and the old one is not read again.
                unsafe { to.address(slot).copy_from_nonoverlapping(from.address(slot), size) }
            }
        }
        self.words = take(&mut other.words);
        self.skipped = other.skipped;
        self.layout = layout;
    }
}

impl Drop for Records {
    fn drop(&mut self) {
        for Erased { offset, size, drop, .. } in take(&mut self.fields) {
            // SAFETY: the records are going, and `drop` was made for this field.
            unsafe { drop(self.field(offset, size)) }
        }
    }
}

fn lock(records: &Mutex<Records>) -> MutexGuard<'_, Records> {
    records.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Puts each next field into the records of the one before, as long as they are narrow enough.
#[derive(Default)]
pub(crate) struct Packer {
    open: Arc<Mutex<Records>>,
    is_past_the_first: bool,
}

impl Packer {
    /// In wider records, a pass for one field would drag too much else through the cache.
    const WIDEST: usize = 2 * LINE;
    /// A job whose states would just fill one record then has two, which two threads can work on.
    const WIDEST_FIRST: usize = LINE;

    pub(super) fn field<S: Default + Send>(&mut self) -> Field<S> {
        let widest = if self.is_past_the_first { Self::WIDEST } else { Self::WIDEST_FIRST };
        if lock(&self.open).width_with::<S>().is_none_or(|width| width > widest) {
            *self = Self { open: Arc::default(), is_past_the_first: true };
        }
        let offset = lock(&self.open).add_field::<S>();
        Field { records: self.open.clone(), offset, kind: PhantomData }
    }

    /// How many fields the latest records have.
    pub fn fields(&self) -> usize {
        lock(&self.open).fields.len()
    }
}

/// One aggregate's state for each slot. Those that share records take turns, and are best run on one thread.
pub(super) struct Field<S> {
    records: Arc<Mutex<Records>>,
    offset: usize,
    kind: PhantomData<fn(S) -> S>,
}

impl<S: Default + Send> Field<S> {
    pub fn alone() -> Self {
        Packer::default().field()
    }

    /// Makes room for so many slots, in all fields of its records. New states are empty.
    pub fn grow(&self, slots: usize) {
        lock(&self.records).grow(slots);
    }

    /// `work` must not use any field of the same records.
    #[inline(always)]
    pub fn with<T>(&self, work: impl FnOnce(States<'_, S>) -> T) -> T {
        work(lock(&self.records).field(self.offset, size_of::<S>()))
    }

    /// Its share of the records' bytes.
    pub fn bytes(&self) -> usize {
        let records = lock(&self.records);
        records.words.capacity() * WORD / records.width * size_of::<S>()
    }
}

/// Which of a record's fields one is. Each asks for its share of the next rows' records, so that all passes compute
/// while they wait.
#[derive(Clone, Copy)]
struct Share {
    index: usize,
    of: usize,
    /// Its bytes from the start of a record.
    offset: usize,
}

/// A list of states by slot, which need not be next to one another.
pub(super) struct States<'a, S> {
    first: *mut u8,
    stride: usize,
    count: usize,
    /// `None` if the records fit the cache.
    share: Option<Share>,
    /// The slots whose records the next update asks for.
    coming: &'a [Slot],
    borrowed: PhantomData<&'a mut [S]>,
}

impl<'a, S> From<&'a mut [S]> for States<'a, S> {
    fn from(states: &'a mut [S]) -> Self {
        let share = (size_of_val(states) > CACHED_BYTES).then_some(Share { index: 0, of: 1, offset: 0 });
        let first = states.as_mut_ptr().cast();
        Self { first, stride: size_of::<S>(), count: states.len(), share, coming: &[], borrowed: PhantomData }
    }
}

impl<'a, S> States<'a, S> {
    /// Has the update for `rows` ask for the records of later ones.
    pub fn expecting(self, rows: &Rows<'a>) -> Self {
        let Some(Share { index, of, .. }) = self.share else { return self };
        if sampled_span(rows.slots) * self.stride <= CACHED_BYTES / 8 {
            return self;
        }
        // Several fields take turns over these rows, so what the last one asks for must be of the next turn.
        let distance = if of == 1 { 2 * AHEAD } else { rows.slots.len().max(2 * AHEAD) };
        let bound = |index: usize| (distance + rows.slots.len() * index / of).min(rows.onwards.len());
        Self { coming: &rows.onwards[bound(index)..bound(index + 1)], ..self }
    }

    #[inline(always)]
    fn prefetch_record(&self, slot: Slot) {
        let start = self.address(slot as usize).wrapping_sub(self.share.map_or(0, |share| share.offset));
        prefetch_address(start);
        prefetch_address(start.wrapping_add(self.stride - 1));
    }

    #[inline(always)]
    fn address(&self, index: usize) -> *mut u8 {
        self.first.wrapping_add(index * self.stride)
    }

    /// The address of a state that exists.
    #[inline(always)]
    fn checked(&self, slot: Slot) -> *mut S {
        assert!((slot as usize) < self.count, "a slot has no state");
        self.address(slot as usize).cast()
    }

    pub fn iter(&self) -> impl Iterator<Item = &S> {
        (0..self.count).map(|slot| &self[slot as Slot])
    }

    /// Asks for a slot's record, if this is its first field.
    #[inline(always)]
    pub fn prefetch(&self, slot: Option<&Slot>) {
        if let (Some(&slot), Some(Share { index: 0, .. })) = (slot, self.share) {
            self.prefetch_record(slot);
        }
    }

    /// Asks for a slot's state, in a pass too long for the cache to keep what the first field has read.
    #[inline(always)]
    pub fn prefetch_own(&self, slot: Slot) {
        prefetch_address(self.address(slot as usize));
        prefetch_address(self.address(slot as usize).wrapping_add(size_of::<S>() - 1));
    }
}

impl<S: Default> States<'_, S> {
    /// Has `change` add each of `values` to the state of its slot. States that own memory get none for `TRASH`.
    /// Several loops call `change`, so a long one must be marked to be inlined.
    #[inline(always)]
    pub fn update<T>(&mut self, slots: &[Slot], values: impl IntoIterator<Item = T>, change: impl Fn(&mut S, T)) {
        let rows = slots.iter().zip(values);
        if !needs_drop::<S>() && self.coming.is_empty() && has_long_runs(slots) {
            // A local state lives in registers, so a row need not wait for the last one's store.
            let mut current = slots[0];
            let mut state = take(&mut self[current]);
            for (&slot, value) in rows {
                if slot != current {
                    std::hint::cold_path();
                    self[current] = state;
                    current = slot;
                    state = take(&mut self[current]);
                }
                change(&mut state, value);
            }
            self[current] = state;
            return;
        }
        let is_kept = |slot: Slot| slot != TRASH || !needs_drop::<S>();
        if self.coming.is_empty() {
            // A row takes so few steps that even the test for whether to prefetch would count.
            for (&slot, value) in rows {
                if is_kept(slot) {
                    change(&mut self[slot], value);
                }
            }
            return;
        }
        let mut coming = self.coming.iter();
        // It spreads the requests evenly over the rows.
        let mut due = 0;
        for (&slot, value) in rows {
            due += self.coming.len();
            if due >= slots.len() {
                due -= slots.len();
                if let Some(&slot) = coming.next() {
                    self.prefetch_record(slot);
                }
            }
            if is_kept(slot) {
                change(&mut self[slot], value);
            }
        }
    }
}

/// How far apart some of `slots` are. Those of one pane of a few keys are close together.
pub(crate) fn sampled_span(slots: &[Slot]) -> usize {
    const SAMPLE: usize = 32;
    let sample = slots.iter().step_by(slots.len() / SAMPLE + 1);
    sample.clone().max().zip(sample.min()).map_or(0, |(greatest, least)| greatest - least) as usize
}

/// Whether nearly all rows have the slot of the one before, as where there is no key, or they come key by key. It
/// judges by a few.
fn has_long_runs(slots: &[Slot]) -> bool {
    const SAMPLE: usize = 64;
    let Some(sample) = slots.first_chunk::<SAMPLE>() else { return false };
    sample.windows(2).filter(|pair| pair[0] != pair[1]).count() <= SAMPLE / 16
}

impl<S> Index<Slot> for States<'_, S> {
    type Output = S;

    #[inline(always)]
    fn index(&self, slot: Slot) -> &S {
        // SAFETY: the record exists, so it has a live `S` here, and all records are borrowed.
        unsafe { &*self.checked(slot) }
    }
}

impl<S> IndexMut<Slot> for States<'_, S> {
    #[inline(always)]
    fn index_mut(&mut self, slot: Slot) -> &mut S {
        // SAFETY: as for reading, and nothing else has them meanwhile.
        unsafe { &mut *self.checked(slot) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_keep_their_values_as_the_records_grow_and_drop_them_at_the_end() {
        let rng = &mut fastrand::Rng::with_seed(1);
        let token = Arc::new(());
        let mut packer = Packer::default();
        let bytes = packer.field::<u8>();
        let wide = packer.field::<u128>();
        let owners = packer.field::<Option<Arc<()>>>();
        let apart = packer.field::<[u64; 15]>();
        assert!(Arc::ptr_eq(&bytes.records, &owners.records) && !Arc::ptr_eq(&bytes.records, &apart.records));

        let mut oracle: Vec<u128> = vec![];
        let mut others = vec![];
        while oracle.len() < 200_000 {
            oracle.resize(oracle.len() + rng.usize(1..=oracle.len() + 1), 0);
            bytes.grow(oracle.len());
            // What lies behind the records makes them move when they next grow.
            others.push(vec![0_u8; rng.usize(1..200)]);
            let slots: Vec<_> = (0..100).map(|_| rng.u32(..oracle.len() as u32)).collect();
            bytes.with(|mut states| states.update(&slots, 0.., |state, _: u32| *state = 1));
            wide.with(|mut states| states.update(&slots, 1.., |state, row| *state += row));
            owners.with(|mut states| states.update(&slots, 0.., |state, _: u32| *state = Some(token.clone())));
            for (&slot, row) in slots.iter().zip(1..) {
                oracle[slot as usize] += row;
            }
            wide.with(|states| assert!(states.iter().eq(&oracle)));
            bytes.with(|states| assert!(states.iter().map(|byte| *byte == 1).eq(oracle.iter().map(|sum| *sum > 0))));
        }
        assert_eq!(Arc::strong_count(&token), 1 + oracle[1..].iter().filter(|sum| **sum > 0).count());
        drop((packer, bytes, wide, owners));
        assert_eq!(Arc::strong_count(&token), 1);
    }
}
