//! Where `--origin first-row` puts the grid: DolphinDB's alignment.

use crate::job::duration::SECOND;

const FINE: &[i64] = &[2, 5, 10, 20, 25, 50, 100, 200, 250, 500, 1000];
const COARSE: &[i64] = &[2, 3, 5, 10, 15, 20, 30, 60];

/// The number of ticks that the first time is rounded down to a multiple of.
pub(super) fn alignment(tick: i64, step: i64, round_time: bool) -> i64 {
    let times = |sizes: &[i64], factor: i64| sizes.iter().map(|size| size * factor).collect::<Vec<_>>();
    let (always, rounded) = match tick {
        1_000 if step % 1000 == 0 => return alignment(1_000_000, step / 1000, round_time) * 1000,
        1_000 => return alignment(1, step.saturating_mul(1000), round_time) / 1000,
        1 => (FINE.to_vec(), [times(&[1, 10, 100, 1000], 1_000_000), times(COARSE, SECOND)].concat()),
        1_000_000 => ([FINE, &times(COARSE, 1000)].concat(), times(&[2, 5, 10, 15, 20, 30, 60], 60_000)),
        _ if tick > 60 * SECOND => return 1,
        _ => (COARSE.to_vec(), times(COARSE, 60)),
    };
    let sizes = if round_time { [always, rounded].concat() } else { always };
    sizes.iter().find(|&&size| size >= step).or(sizes.last()).copied().unwrap_or(1)
}
