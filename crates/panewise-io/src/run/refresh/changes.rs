//! How the input files differ from those that a ledger has.

use std::collections::VecDeque;

use hashbrown::HashMap;

use super::ledger::Noted;

pub(super) struct Changes<'a> {
    /// For each file of now, what the ledger has of it, if it has not been touched since.
    pub untouched: Vec<Option<&'a Noted>>,
    /// The files that were removed, and the earlier states of those that were changed.
    pub gone: Vec<&'a Noted>,
    /// Whether the untouched ones are read in another order, which decides among rows of one time.
    pub are_reordered: bool,
}

impl<'a> Changes<'a> {
    pub fn between(before: &'a [Noted], now: &[Noted]) -> Self {
        // A file that is given twice is read twice.
        let mut places: HashMap<_, VecDeque<usize>> = HashMap::with_capacity(before.len());
        for (place, file) in before.iter().enumerate() {
            places.entry(&file.key).or_default().push_back(place);
        }
        let mut place_of = |file: &Noted| {
            let place = places.get_mut(&file.key)?.pop_front()?;
            before[place].fingerprint.is_untouched(&file.fingerprint).then_some(place)
        };
        let found: Vec<_> = now.iter().map(&mut place_of).collect();
        let mut gone: Vec<_> = before.iter().map(Some).collect();
        let untouched = found.iter().map(|place| gone[(*place)?].take()).collect();
        Self {
            untouched,
            gone: gone.into_iter().flatten().collect(),
            are_reordered: !found.iter().flatten().is_sorted(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.gone.is_empty() && self.untouched.iter().all(Option::is_some)
    }
}
