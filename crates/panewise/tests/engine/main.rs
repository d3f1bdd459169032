//! The engine's tests, in one binary so that they link once.
#![allow(clippy::unwrap_used)]

mod calendars;
mod changes;
mod dedupe;
mod definitions;
mod dolphindb;
mod expressions;
mod held;
mod history;
mod joins;
mod lookups;
mod metrics;
mod oracle;
mod random;
mod released;
mod rolling;
mod shapes;
mod snapshots;
mod spill;
mod stages;
mod streaming;
mod support;
mod zones;
