//! The windows that are open, as a host sees them.

use std::collections::BTreeMap;

use super::halves::Ledger;
use crate::window::Window;

/// A window that holds rows and has not closed for every key.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OpenWindow {
    /// Its bounds.
    pub window: Window,
    /// The shards, each a range of the keys' hashes, in which it is open.
    pub slots: Vec<usize>,
}

impl OpenWindow {
    /// Its units of state: the window in each of its slots.
    pub fn partitions(&self) -> impl Iterator<Item = (Window, usize)> {
        self.slots.iter().map(|&slot| (self.window, slot))
    }
}

/// The open windows of all shards, in order of start.
pub(super) fn open_windows<'a>(routers: impl Iterator<Item = &'a mut dyn Ledger>) -> Vec<OpenWindow> {
    let mut found = BTreeMap::<Window, Vec<usize>>::new();
    for (slot, router) in routers.enumerate() {
        router.for_each_open_window(&mut |window| match found.entry(window).or_default() {
            slots if slots.last() == Some(&slot) => {}
            slots => slots.push(slot),
        });
    }
    found.into_iter().map(|(window, slots)| OpenWindow { window, slots }).collect()
}
