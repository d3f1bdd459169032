//! The rules, one row at a time, with every window recomputed from its rows. It shares no code with the engine.

use std::collections::{BTreeMap, BTreeSet};

use crate::definitions::Definition;
use crate::held::{Held, Seen};

/// Far beyond any time in a test.
pub const FAR: i64 = 1 << 40;

#[derive(Clone, Copy, Debug)]
pub struct Row {
    pub t: i64,
    pub k: Option<u8>,
    pub x: Option<f64>,
    pub n: Option<i64>,
    pub s: Option<u8>,
}

#[derive(Clone, Copy, Debug)]
pub enum Shape {
    Grid { size: i64, step: i64, offset: i64, cumulative: bool },
    Sessions(i64),
    Bars(i64),
}

#[derive(Clone, Debug)]
pub struct Rules {
    pub shape: Shape,
    pub right: bool,
    pub stream_clock: bool,
    pub lateness: i64,
    pub by_row: bool,
    pub force_trigger: Option<i64>,
    pub early: i64,
    pub update: Option<i64>,
    /// Forward fill, up to this many windows.
    pub fill: Option<i64>,
    /// Each metric and its own size.
    pub metrics: Vec<(Definition, Option<i64>)>,
    /// Whether the last of them is filled on a line instead.
    pub linear: bool,
    /// These follow the others.
    pub held: Vec<(Held, Option<i64>)>,
    pub hold: i64,
}

#[derive(Clone, Debug)]
pub struct Out {
    /// The closing row, whether it is provisional, and its end.
    pub order: (usize, bool, i64),
    pub start: i64,
    is_filled: bool,
    pub values: Vec<Option<f64>>,
}

#[derive(Default)]
struct Key {
    clock: Option<i64>,
    rows: Vec<Row>,
    /// By end, then start.
    open: BTreeSet<(i64, i64)>,
    changed: BTreeSet<(i64, i64)>,
    /// The last full window's values, the last window output, and the empty ones since.
    last: Option<(Vec<Option<f64>>, i64, i64)>,
    out: Vec<Out>,
}

impl Rules {
    fn instant(&self, t: i64) -> i64 {
        t - i64::from(self.right)
    }

    fn window_ending(&self, end: i64) -> (i64, i64) {
        match self.shape {
            Shape::Grid { size, offset, cumulative: true, .. } => {
                (end, (end - 1 - offset).div_euclid(size) * size + offset)
            }
            Shape::Grid { size, .. } => (end, end - size),
            _ => unreachable!(),
        }
    }

    fn mark(&self, key: &Key, stream: i64) -> i64 {
        let clock = if self.stream_clock { stream } else { key.clock.unwrap_or(-FAR) };
        (clock - self.lateness).max(stream - self.force_trigger.unwrap_or(2 * FAR)) + self.early
    }

    fn compute(&self, rows: &[Row], (end, start): (i64, i64), order: (usize, bool)) -> Out {
        let mut rows = rows.to_vec();
        rows.sort_by_key(|row| row.t);
        let value = |(definition, size): &(Definition, Option<i64>)| {
            let span =
                size.map_or(start, |size| start.max(end - size))..end + i64::from(matches!(self.shape, Shape::Bars(_)));
            definition(&rows.iter().filter(|row| span.contains(&self.instant(row.t))).copied().collect::<Vec<_>>())
        };
        let held = |(held, size): &(Held, Option<i64>)| {
            let start = size.map_or(start, |size| start.max(end - size));
            let [first, after] = [start, end].map(|edge| rows.partition_point(|row| self.instant(row.t) < edge));
            held(&Seen { before: &rows[..first], inside: &rows[first..after], start, end, hold: self.hold })
        };
        let values = self.metrics.iter().map(value).chain(self.held.iter().map(held)).collect();
        Out { order: (order.0, order.1, end), start, is_filled: false, values }
    }

    /// Whether the row is late.
    fn add(&self, key: &mut Key, row: Row, mark: i64) -> bool {
        let is_behind = self.by_row && row.t < mark - self.early;
        match self.shape {
            Shape::Grid { size, step, offset, cumulative } => {
                let (at, phase) = (self.instant(row.t), if cumulative { offset } else { offset + size });
                let ends = (at + 1..=at + size).filter(|end| (end - phase) % step == 0);
                let windows: Vec<_> =
                    ends.map(|end| self.window_ending(end)).filter(|(_, start)| *start <= at).collect();
                let Some(first) = windows.first() else {
                    // It is in no window, but its values are held.
                    key.rows.push(row);
                    return false;
                };
                if is_behind || first.0 <= self.instant(mark) {
                    return true;
                }
                key.changed.insert(*first);
                key.open.extend(windows);
            }
            Shape::Sessions(gap) => {
                if is_behind || (row.t < mark && !key.open.iter().any(|(end, start)| (*start..*end).contains(&row.t))) {
                    return true;
                }
                let joined: Vec<_> =
                    key.open.extract_if(.., |(end, start)| *start < row.t + gap && row.t < *end).collect();
                key.open.insert(joined.into_iter().fold((row.t + gap, row.t), |a, b| (a.0.max(b.0), a.1.min(b.1))));
            }
            Shape::Bars(_) => {
                key.open = [key.open.iter().fold((row.t, row.t), |a, b| (a.0.max(b.0), a.1.min(b.1)))].into()
            }
        }
        key.rows.push(row);
        false
    }

    fn close(&self, key: &mut Key, row: usize, mark: i64, begun: i64) {
        if let Shape::Bars(threshold) = self.shape {
            if mark == FAR || key.rows.iter().filter_map(|row| row.n).sum::<i64>() >= threshold {
                let rows = std::mem::take(&mut key.rows);
                key.out.extend(key.open.pop_first().map(|bar| self.compute(&rows, bar, (row, false))));
            }
            return;
        }
        loop {
            let filled = match (self.shape, &key.last, self.fill) {
                (Shape::Grid { step, .. }, Some((_, end, empty)), Some(limit)) if *empty < limit => {
                    Some(self.window_ending(end + step))
                }
                _ => None,
            };
            let next = filled.filter(|(_, start)| *start <= self.instant(begun)).or(key.open.first().copied());
            let Some(window) = next.filter(|(end, _)| *end <= self.instant(mark)) else { return };
            let mut out = self.compute(&key.rows, window, (row, false));
            match key.last.take().filter(|_| !key.open.remove(&window)) {
                Some((values, _, empty)) => {
                    out.values[..self.metrics.len()].copy_from_slice(&values[..self.metrics.len()]);
                    out.is_filled = true;
                    key.last = Some((values, window.0, empty + 1));
                }
                None => key.last = Some((out.values.clone(), window.0, 0)),
            }
            key.open.remove(&window);
            key.out.push(out);
        }
    }

    fn report(&self, key: &mut Key, row: usize) -> Vec<Out> {
        std::mem::take(&mut key.changed)
            .into_iter()
            .map(|window| self.compute(&key.rows, window, (row, true)))
            .collect()
    }

    /// Puts each final window that lacks the last metric on its line. It waits for the next that has one, or for
    /// the row `last`, and so do the final ones behind it.
    fn draw_lines(&self, outs: &mut [Out], last: usize) {
        let (metric, as_closed) = (self.metrics.len() - 1, outs.to_vec());
        let has_value = |out: &&Out| !out.is_filled && !out.order.1 && out.values[metric].is_some();
        let is_full = |out: &&Out| !out.is_filled && !out.order.1;
        for (index, out) in outs.iter_mut().enumerate().filter(|(_, out)| !out.order.1 && !has_value(&&**out)) {
            let from = as_closed[..index].iter().rfind(has_value);
            let to = as_closed[index..].iter().find(has_value);
            let awaited = if from.is_some() { to } else { as_closed[index..].iter().find(is_full) };
            out.order.0 = awaited.map_or(last, |awaited| awaited.order.0);
            out.values[metric] = from.zip(to).and_then(|(from, to)| {
                let share = (out.order.2 - from.order.2) as f64 / (to.order.2 - from.order.2) as f64;
                Some(from.values[metric]? * (1.0 - share) + to.values[metric]? * share)
            });
        }
        outs.sort_by_key(|out| out.order);
    }

    /// Each key's output, and the numbers of the late rows.
    pub fn run(&self, rows: &[Row]) -> (BTreeMap<Option<u8>, Vec<Out>>, Vec<usize>) {
        let (mut keys, mut late, mut stream) = (BTreeMap::<_, Key>::new(), vec![], -FAR);
        let mut rows = rows.to_vec();
        if matches!(self.shape, Shape::Bars(_)) && self.lateness == FAR {
            rows.sort_by_key(|row| row.t);
        }
        for (number, &row) in rows.iter().enumerate() {
            let (key, mut reports) = (keys.entry(row.k).or_default(), vec![]);
            if let (Some(every @ 1..), Some(clock), Shape::Grid { offset, .. }) = (self.update, key.clock, self.shape)
                && (self.instant(row.t) - offset).div_euclid(every) > (self.instant(clock) - offset).div_euclid(every)
            {
                reports = self.report(key, number);
            }
            late.extend(self.add(key, row, self.mark(key, stream)).then_some(number));
            if self.update == Some(0) {
                reports = self.report(key, number);
            }
            (key.clock, stream) = (key.clock.max(Some(row.t)), stream.max(row.t));
            keys.values_mut().for_each(|key| self.close(key, number, self.mark(key, stream), FAR));
            let key = keys.get_mut(&row.k).unwrap();
            key.out.extend(reports.into_iter().filter(|out| key.open.contains(&(out.order.2, out.start))));
        }
        for key in keys.values_mut() {
            let begun = if self.stream_clock || self.force_trigger.is_some() { stream } else { key.clock.unwrap() };
            self.close(key, rows.len(), FAR, begun);
            if self.linear {
                self.draw_lines(&mut key.out, rows.len());
            }
        }
        (keys.into_iter().map(|(name, key)| (name, key.out)).collect(), late)
    }
}
