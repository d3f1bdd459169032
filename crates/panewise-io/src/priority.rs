//! What a run saves where it cannot save both time and memory, and the sizes that follow from that.

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Priority {
    Speed,
    /// Under a memory limit. Rows of a few columns are hardly affected, since they reach other bounds first.
    Memory {
        limit: usize,
    },
}

impl Priority {
    /// How many of the pool's `threads` get rows in flight to keep them busy. Those must not dwarf a limit.
    pub fn fed_threads(self, threads: usize) -> usize {
        match self {
            Self::Speed => threads,
            Self::Memory { limit } => threads.min(2 + limit / (256 * MIB)),
        }
    }

    /// What a batch is meant to take. Each column costs time however short it is, so many get more room.
    pub fn batch_bytes(self, columns: usize) -> usize {
        match self {
            Self::Speed => (16 * MIB).max(columns * 256 * KIB),
            Self::Memory { .. } => (2 * MIB).max(columns * 16 * KIB),
        }
    }

    /// What the stretches that are open at once may decode to, if that is bounded. A decoder can hold much of its
    /// stretch: a Parquet page may be a whole column, and an Arrow batch is one message.
    pub fn open_bytes(self, threads: usize) -> Option<usize> {
        match self {
            Self::Speed => None,
            Self::Memory { .. } => Some(self.fed_threads(threads) * 64 * MIB),
        }
    }

    /// The windows that go to the writer in one message.
    pub fn message_bytes(self) -> usize {
        match self {
            Self::Speed => 4 * MIB,
            Self::Memory { .. } => MIB,
        }
    }

    /// The rows that may wait for one another, to be encoded as Parquet together.
    pub fn waiting_bytes(self, threads: usize) -> usize {
        match self {
            Self::Speed => 256 * MIB,
            Self::Memory { .. } => (self.fed_threads(threads) * 2 * MIB).min(256 * MIB),
        }
    }
}
