//! Every aggregate, computed from its definition.

use crate::oracle::Row;

pub type Definition = fn(&[Row]) -> Option<f64>;

fn xs(rows: &[Row]) -> Vec<f64> {
    rows.iter().filter_map(|row| row.x).collect()
}

fn sorted(rows: &[Row]) -> Vec<f64> {
    let mut values = xs(rows);
    values.sort_by(f64::total_cmp);
    values
}

fn letters(rows: &[Row]) -> Vec<f64> {
    rows.iter().filter_map(|row| row.s.map(f64::from)).collect()
}

fn pairs(rows: &[Row]) -> (Vec<f64>, Vec<f64>) {
    rows.iter().filter_map(|row| Some((row.x?, row.n? as f64))).unzip()
}

fn sum(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    values.into_iter().reduce(|a, b| a + b)
}

fn mean(values: &[f64]) -> Option<f64> {
    Some(sum(values.iter().copied())? / values.len() as f64)
}

fn moment(values: &[f64], power: i32) -> Option<f64> {
    let centre = mean(values)?;
    mean(&values.iter().map(|x| (x - centre).powi(power)).collect::<Vec<_>>())
}

fn covariance(x: &[f64], y: &[f64], lost: usize) -> Option<f64> {
    let (mx, my) = (mean(x)?, mean(y)?);
    Some(sum(x.iter().zip(y).map(|(x, y)| (x - mx) * (y - my)))? / x.len().checked_sub(lost).filter(|n| *n > 0)? as f64)
}

fn variance(rows: &[Row], lost: usize) -> Option<f64> {
    covariance(&xs(rows), &xs(rows), lost)
}

fn ratio(top: Option<f64>, bottom: Option<f64>) -> Option<f64> {
    Some(top? / bottom.filter(|bottom| bottom.abs() > 1e-14)?)
}

/// The values around `hundredths` of the way, and how far between them it lies.
fn around(rows: &[Row], hundredths: usize) -> Option<(f64, f64, f64)> {
    let values = sorted(rows);
    let at = values.len().checked_sub(1)? * hundredths;
    Some((values[at / 100], values[at.div_ceil(100)], (at % 100) as f64 / 100.0))
}

fn linear(rows: &[Row], hundredths: usize) -> Option<f64> {
    around(rows, hundredths).map(|(low, high, part)| low + (high - low) * part)
}

fn mode(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    values.iter().rev().copied().max_by_key(|value| values.iter().filter(|other| *other == value).count())
}

fn distinct(rows: &[Row]) -> Vec<f64> {
    let mut values = sorted(rows);
    values.dedup();
    values
}

fn place(rows: &[Row], value: Option<&f64>) -> Option<usize> {
    rows.iter().position(|row| row.x.is_some() && row.x.as_ref() == value)
}

fn index(place: Option<usize>) -> Option<f64> {
    Some(place.map_or(-1.0, |place| place as f64))
}

fn steps(rows: &[Row]) -> Vec<f64> {
    rows.windows(2).filter_map(|pair| Some(pair[1].x? - pair[0].x?)).collect()
}

pub const METRICS: &[(&str, Definition)] = &[
    ("count(x)", |r| Some(xs(r).len() as f64)),
    ("count(s)", |r| Some(letters(r).len() as f64)),
    ("sum(x)", |r| sum(xs(r))),
    ("sum(n)", |r| sum(r.iter().filter_map(|row| row.n).map(|n| n as f64))),
    ("sum(cast(x as decimal(10, 2)))", |r| sum(xs(r))),
    ("sum(x * 0.1)", |r| sum(xs(r).iter().map(|x| x * 0.1))),
    ("avg(x)", |r| mean(&xs(r))),
    ("sum2(x)", |r| sum(xs(r).iter().map(|x| x.powi(2)))),
    ("sum3(x)", |r| sum(xs(r).iter().map(|x| x.powi(3)))),
    ("sum4(x)", |r| sum(xs(r).iter().map(|x| x.powi(4)))),
    ("prod(x)", |r| xs(r).into_iter().reduce(|a, b| a * b)),
    ("min(x)", |r| sorted(r).first().copied()),
    ("max(x) - min(x)", |r| Some(sorted(r).last()? - sorted(r).first()?)),
    ("ascii(max(s))", |r| letters(r).into_iter().reduce(f64::max)),
    ("first(x)", |r| r.first()?.x),
    ("ascii(last(s))", |r| r.last()?.s.map(f64::from)),
    ("firstNot(x)", |r| xs(r).first().copied()),
    ("lastNot(x, 1)", |r| xs(r).into_iter().rfind(|x| *x != 1.0)),
    ("ifirstNot(x)", |r| index(r.iter().position(|row| row.x.is_some()))),
    ("ilastNot(s)", |r| index(r.iter().rposition(|row| row.s.is_some()))),
    ("imax(x)", |r| index(place(r, sorted(r).last()))),
    ("imin(x)", |r| index(place(r, sorted(r).first()))),
    ("ascii(atImax(x, s))", |r| r[place(r, sorted(r).last())?].s.map(f64::from)),
    ("atImin(x, n)", |r| r[place(r, sorted(r).first())?].n.map(|n| n as f64)),
    ("var(x)", |r| variance(r, 1)),
    ("varp(x)", |r| variance(r, 0)),
    ("stddev(x)", |r| variance(r, 1).map(f64::sqrt)),
    ("stdp(x)", |r| variance(r, 0).map(f64::sqrt)),
    ("sem(x)", |r| Some((variance(r, 1)? / xs(r).len() as f64).sqrt())),
    ("covar(x, n)", |r| covariance(&pairs(r).0, &pairs(r).1, 1)),
    ("covarp(x, n)", |r| covariance(&pairs(r).0, &pairs(r).1, 0)),
    ("corr(x, n)", |r| {
        ratio(covariance(&pairs(r).0, &pairs(r).1, 0), Some((moment(&pairs(r).0, 2)? * moment(&pairs(r).1, 2)?).sqrt()))
    }),
    ("beta(x, n)", |r| ratio(covariance(&pairs(r).0, &pairs(r).1, 0), moment(&pairs(r).1, 2))),
    ("skew(x)", |r| ratio(moment(&xs(r), 3), Some(moment(&xs(r), 2)?.powf(1.5)))),
    ("kurtosis(x)", |r| ratio(moment(&xs(r), 4), Some(moment(&xs(r), 2)?.powi(2)))),
    ("wsum(x, n)", |r| sum(r.iter().filter_map(|row| Some(row.x? * row.n? as f64)))),
    ("wavg(x, n)", |r| ratio(sum(r.iter().filter_map(|row| Some(row.x? * row.n? as f64))), sum(pairs(r).1))),
    ("ema(x, 4)", |r| xs(r).into_iter().reduce(|level, x| level + 0.4 * (x - level))),
    ("median(x)", |r| linear(r, 50)),
    ("quantile(x, 0.9)", |r| linear(r, 90)),
    ("quantile(x, 0.25, 'nearest')", |r| around(r, 25).map(|(low, high, part)| if part <= 0.5 { low } else { high })),
    ("percentile(x, 7, 'higher')", |r| around(r, 7).map(|(_, high, _)| high)),
    ("percentile(x, 60, 'lower')", |r| around(r, 60).map(|(low, ..)| low)),
    ("percentile(x, 30, 'midpoint')", |r| around(r, 30).map(|(low, high, _)| (low + high) / 2.0)),
    ("searchK(x, 3)", |r| sorted(r).get(2).copied()),
    ("mode(x)", |r| mode(xs(r))),
    ("ascii(mode(s))", |r| mode(letters(r))),
    ("nunique(x)", |r| Some((distinct(r).len() + usize::from(xs(r).len() < r.len())) as f64)),
    ("count(distinct x)", |r| Some(distinct(r).len() as f64)),
    ("sum(distinct x)", |r| sum(distinct(r))),
    ("sum(x) filter (where n > 1)", |r| sum(r.iter().filter(|row| row.n > Some(1)).filter_map(|row| row.x))),
    ("first(n order by x desc nulls last)", |r| r.get(place(r, sorted(r).last()).unwrap_or(0))?.n.map(|n| n as f64)),
    ("bit_xor(n)", |r| r.iter().filter_map(|row| row.n).reduce(|a, b| a ^ b).map(|n| n as f64)),
    ("sum2(deltas(x))", |r| sum(steps(r).iter().map(|step| step * step))),
    ("last(prev(x))", |r| r[r.len().checked_sub(2)?].x),
    ("last(ratios(x + 3))", |r| Some((r.last()?.x? + 3.0) / (r[r.len().checked_sub(2)?].x? + 3.0))),
    ("max(cumsum(x))", |r| (1..=r.len()).filter_map(|rows| sum(xs(&r[..rows]))).reduce(f64::max)),
    ("sum(cummax(x) - cummin(x))", |r| {
        sum((1..=r.len()).filter_map(|rows| Some(sorted(&r[..rows]).last()? - sorted(&r[..rows]).first()?)))
    }),
];
