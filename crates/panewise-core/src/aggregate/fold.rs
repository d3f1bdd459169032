//! Aggregates whose state is small and can be merged, which is most of them.

use arrow_array::ArrayRef;

use super::function::Stat;
use super::records::States;
use super::state::{Rows, Saved};
use crate::Result;

/// A family says how to add rows, merge two states, and read the result. The default state is empty.
pub(super) trait Fold: Send + 'static {
    type State: Clone + Default + Send;

    /// Adds the rows with [`States::update`].
    fn add(&self, states: States<'_, Self::State>, rows: &Rows<'_>);
    /// All rows of `earlier` come before those of `later`. An empty side must change nothing.
    fn merge(&self, earlier: &Self::State, later: &Self::State) -> Self::State;
    fn finish(&self, stat: Stat, windows: &[Self::State]) -> Result<ArrayRef>;
    fn save(&self, states: &[Self::State]) -> Result<Saved>;
    fn load(&self, columns: &[ArrayRef]) -> Result<Vec<Self::State>>;

    /// Like `merge`, for a state that will take more rows.
    fn join(&self, earlier: Self::State, later: Self::State) -> Self::State {
        self.merge(&earlier, &later)
    }

    /// Does now what every `merge` of this pane would otherwise do again.
    fn settle(&self, _pane: &mut Self::State) {}

    /// Like `save`, for states that take no more rows and may have been merged.
    fn save_merged(&self, states: &[Self::State]) -> Result<Saved> {
        self.save(states)
    }

    fn load_merged(&self, columns: &[ArrayRef]) -> Result<Vec<Self::State>> {
        self.load(columns)
    }

    fn heap_bytes(_state: &Self::State) -> usize {
        0
    }
}

/// Writes `save` and `load` for a state of plain numbers: a column for each field, under the name given.
macro_rules! plain_columns {
    ($($name:literal => $($field:ident).+ $([$index:literal])? : $kind:ty),+) => {
        fn save(&self, states: &[Self::State]) -> crate::Result<super::state::Saved> {
            Ok(vec![$((
                $name,
                std::sync::Arc::new(arrow_array::PrimitiveArray::<$kind>::from_iter_values(
                    states.iter().map(|state| state.$($field).+ $([$index])?),
                )) as ArrayRef,
            )),+])
        }

        fn load(&self, columns: &[ArrayRef]) -> crate::Result<Vec<Self::State>> {
            let mut states = vec![Self::State::default(); columns[0].len()];
            let mut columns = columns.iter();
            $(
                let column = columns.next().map(arrow_array::cast::AsArray::as_primitive::<$kind>);
                for (state, value) in states.iter_mut().zip(column.into_iter().flat_map(|column| column.values())) {
                    state.$($field).+ $([$index])? = *value;
                }
            )+
            Ok(states)
        }
    };
}
pub(super) use plain_columns;
