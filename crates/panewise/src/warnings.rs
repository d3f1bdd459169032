//! What a user should be told about a result that may not be what they meant.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

#[derive(Debug)]
struct Note {
    /// Where it was seen. The earliest is kept, whichever thread came first.
    place: i64,
    message: String,
}

/// One message for each topic. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct Warnings(Arc<Mutex<BTreeMap<String, Note>>>);

impl Warnings {
    fn notes(&self) -> MutexGuard<'_, BTreeMap<String, Note>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Notes a message, unless its topic has one.
    pub fn note(&self, topic: &str, message: impl FnOnce() -> String) {
        self.note_at(topic, i64::MIN, message);
    }

    /// Notes a message, unless its topic has one from `place` or before.
    pub fn note_at(&self, topic: &str, place: i64, message: impl FnOnce() -> String) {
        let mut notes = self.notes();
        if notes.get(topic).is_none_or(|earlier| place < earlier.place) {
            notes.insert(topic.into(), Note { place, message: message() });
        }
    }

    /// Whether a topic has a message, so that one need not look for more.
    pub fn has(&self, topic: &str) -> bool {
        self.notes().contains_key(topic)
    }

    /// The messages, in order of topic.
    pub fn messages(&self) -> Vec<String> {
        self.notes().values().map(|note| note.message.clone()).collect()
    }
}
