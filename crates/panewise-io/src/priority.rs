//! What a run saves, where it cannot save both time and memory.

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Priority {
    Speed,
    /// Under a memory limit, large pieces of input and output are not worked on side by side.
    Memory,
}
