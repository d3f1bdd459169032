//! A lock on S3: an object that is only ever written on the condition that nobody else has written it.
//!
//! Its holder rewrites it every few seconds. A run that finds it watches it, and takes it over only if it stays the
//! same for long. So no two clocks are compared. A commit is a write of this same object, and so a run that has
//! lost its lease cannot commit.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use panewise_core::internal::Task;
use serde::{Deserialize, Serialize};

use crate::error::InUse;
use crate::remote::Bucket;

pub(crate) fn random_id() -> String {
    format!("{:016x}", RandomState::new().hash_one(SystemTime::now()))
}

#[derive(Clone, Copy)]
pub(super) struct Timing {
    /// The time between renewals. Without any, a lease is renewed before each use.
    pub renewal: Duration,
    /// How many such times a lease must stay the same before it is taken over.
    pub missed_renewals: u32,
}

impl Timing {
    pub const REAL: Self = Self { renewal: Duration::from_secs(3), missed_renewals: 5 };
}

/// What the object says.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Note {
    /// `None` if it has been released.
    holder: Option<String>,
    /// An ETag is a hash of the content, so each write must differ.
    writes: u64,
    /// The id of the change that is committed and not finished.
    committed: Option<String>,
}

/// The note at `key`, and its ETag.
fn read(bucket: &dyn Bucket, key: &str) -> io::Result<Option<(Note, String)>> {
    let Some((bytes, tag)) = bucket.get(key)? else { return Ok(None) };
    let damaged = |_| io::Error::other(format!("{key} is not a lock of Panewise; remove it"));
    Ok(Some((serde_json::from_slice(&bytes).map_err(damaged)?, tag)))
}

pub(super) fn has_commit(bucket: &dyn Bucket, key: &str) -> io::Result<bool> {
    Ok(read(bucket, key)?.is_some_and(|(note, _)| note.committed.is_some()))
}

struct State {
    bucket: Arc<dyn Bucket>,
    key: String,
    id: String,
    note: Note,
    /// The ETag that the object must have, or `None` if it must not exist.
    tag: Option<String>,
    /// When the last write that is known to have worked was sent.
    renewed: Option<Instant>,
}

impl State {
    /// Writes the note. It fails as [`InUse`] if another run has written the object.
    fn write(&mut self) -> io::Result<()> {
        self.renewed = None;
        loop {
            self.note.writes += 1;
            let sent = Instant::now();
            let bytes = serde_json::to_vec(&self.note)?;
            if let Some(tag) = self.bucket.put_if(&self.key, bytes.into(), self.tag.as_deref())? {
                self.tag = Some(tag);
                self.renewed = Some(sent);
                return Ok(());
            }
            // A write of this run may have worked though its answer was lost.
            match read(&*self.bucket, &self.key)? {
                Some((note, tag)) if note.holder.as_ref() == Some(&self.id) && self.tag.as_ref() != Some(&tag) => {
                    self.tag = Some(tag);
                }
                _ => return Err(InUse::error()),
            }
        }
    }

    /// Takes over from a holder that has gone.
    fn take_over(&mut self, timing: Timing) -> io::Result<()> {
        let (found, tag) = read(&*self.bucket, &self.key)?.ok_or_else(InUse::error)?;
        let renewals = if found.holder.is_some() { timing.missed_renewals } else { 0 };
        for _ in 0..renewals {
            std::thread::sleep(timing.renewal);
            if read(&*self.bucket, &self.key)?.is_none_or(|(_, now)| now != tag) {
                return Err(InUse::error());
            }
        }
        self.note = Note { holder: Some(self.id.clone()), ..found };
        self.tag = Some(tag);
        self.write()
    }
}

pub(super) struct Lease {
    state: Arc<Mutex<State>>,
    timing: Timing,
    /// The thread that renews it, which ends when the sender is dropped.
    renewer: Option<(Sender<()>, Task<()>)>,
}

fn locked(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Lease {
    pub fn take(bucket: Arc<dyn Bucket>, key: String, timing: Timing) -> io::Result<Self> {
        let id = random_id();
        let note = Note { holder: Some(id.clone()), ..Note::default() };
        let mut state = State { bucket, key, id, note, tag: None, renewed: None };
        match state.write() {
            Err(error) if InUse::is(&error) => state.take_over(timing)?,
            written => written?,
        }
        let mut lease = Self { state: Arc::new(Mutex::new(state)), timing, renewer: None };
        if !timing.renewal.is_zero() {
            lease.start_renewing()?;
        }
        Ok(lease)
    }

    fn start_renewing(&mut self) -> io::Result<()> {
        let (sender, stop) = channel();
        let state = self.state.clone();
        let renewal = self.timing.renewal;
        let renew = move || {
            while stop.recv_timeout(renewal) == Err(RecvTimeoutError::Timeout) {
                // Any other failure may pass, and `check` finds out in time if it has not.
                if locked(&state).write().is_err_and(|error| InUse::is(&error)) {
                    return;
                }
            }
        };
        self.renewer = Some((sender, Task::spawn("panewise-lease", renew)?));
        Ok(())
    }

    fn stop_renewing(&mut self) {
        if let Some((sender, thread)) = self.renewer.take() {
            drop(sender);
            thread.join();
        }
    }

    /// Fails unless no other run can take over for some seconds yet.
    pub fn check(&self) -> io::Result<()> {
        let mut state = locked(&self.state);
        let is_fresh = state.renewed.is_some_and(|renewed| renewed.elapsed() < 2 * self.timing.renewal);
        if is_fresh { Ok(()) } else { state.write() }
    }

    pub fn committed(&self) -> Option<String> {
        locked(&self.state).note.committed.clone()
    }

    /// After a failure it is not known what the object says, and the next write puts back what it said before.
    pub fn set_committed(&self, id: Option<&str>) -> io::Result<()> {
        let mut state = locked(&self.state);
        let before = std::mem::replace(&mut state.note.committed, id.map(Into::into));
        state.write().inspect_err(|_| state.note.committed = before)
    }

    pub fn release(&mut self) -> io::Result<()> {
        self.stop_renewing();
        self.check()?;
        let mut state = locked(&self.state);
        if state.note.committed.is_none() && state.bucket.delete(std::slice::from_ref(&state.key)).is_ok() {
            return Ok(());
        }
        // It has to stay, but the next run need not wait.
        state.note.holder = None;
        state.write()
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.stop_renewing();
    }
}
