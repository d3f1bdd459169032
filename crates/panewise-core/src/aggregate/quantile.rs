//! Where a quantile lies among sorted values.

use std::hint::select_unpredictable;

use crate::Result;
use crate::error::refuse;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Interpolation {
    Linear,
    Lower,
    Higher,
    Midpoint,
    Nearest,
}

/// A quantile as an exact fraction: 7% of 100 steps must be step 7, which floats do not give.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Quantile {
    pub numerator: u64,
    pub denominator: u64,
    pub how: Interpolation,
}

impl Quantile {
    /// `text` is a decimal from 0 to `whole`.
    pub fn parse(text: &str, whole: u64, how: Option<String>) -> Result<Self> {
        let how = match how.map(|how| how.to_lowercase()).as_deref() {
            None | Some("linear") => Interpolation::Linear,
            Some("lower") => Interpolation::Lower,
            Some("higher") => Interpolation::Higher,
            Some("midpoint") => Interpolation::Midpoint,
            Some("nearest") => Interpolation::Nearest,
            Some(other) => {
                refuse!("{other:?} is not an interpolation; use 'linear', 'lower', 'higher', 'midpoint' or 'nearest'")
            }
        };
        let (units, fraction) = text.split_once('.').unwrap_or((text, ""));
        let fraction: String = fraction.chars().take(19 - whole.ilog10() as usize).collect();
        let denominator = whole * 10_u64.pow(fraction.chars().count() as u32);
        match format!("{units}{fraction}").parse() {
            Ok(numerator) if numerator <= denominator => Ok(Self { numerator, denominator, how }),
            _ => refuse!("the quantile must be a constant from 0 to {whole}"),
        }
    }

    /// The rank, from 0, at or below the quantile of `n` values.
    #[inline]
    pub fn rank(self, n: usize) -> usize {
        self.position(n).0
    }

    /// The rank at or below the quantile of `n` values, and the remainder over the denominator.
    #[inline]
    fn position(self, n: usize) -> (usize, u64) {
        let position = u128::from(self.numerator) * (n as u128 - 1);
        let rank = match (u64::try_from(position), self.denominator) {
            // Nearly all quantiles have one or two decimals, and division by a constant is several times as quick.
            (Ok(small), 10) => small / 10,
            (Ok(small), 100) => small / 100,
            (Ok(small), denominator) => small / denominator,
            (Err(_), denominator) => (position / u128::from(denominator)) as u64,
        };
        (rank as usize, (position - u128::from(rank) * u128::from(self.denominator)) as u64)
    }

    /// The result for `n` values, given those at its rank and the next.
    #[inline]
    pub fn value(self, n: usize, low: f64, high: f64) -> f64 {
        let (_, remainder) = self.position(n);
        let between = |part: f64| {
            if (high - low).is_finite() { low + (high - low) * part } else { low * (1.0 - part) + high * part }
        };
        let inexact = match self.how {
            Interpolation::Lower => low,
            Interpolation::Nearest if remainder <= self.denominator - remainder => low,
            Interpolation::Higher | Interpolation::Nearest => high,
            Interpolation::Midpoint => low.midpoint(high),
            Interpolation::Linear => between(remainder as f64 / self.denominator as f64),
        };
        // Half of all medians lie on a value, and which those are cannot be predicted.
        f64::from_bits(select_unpredictable(remainder == 0, low.to_bits(), inexact.to_bits()))
    }
}
