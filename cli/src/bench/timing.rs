//! Timing a step that may be shorter than a reading of the clock.

use std::time::{Duration, Instant};

/// A sample is of as many steps as last this long, so that the clock adds about 1%.
const SHORTEST_SAMPLE: Duration = Duration::from_micros(3);
const FEWEST_SAMPLES: usize = 5;

/// Of one step, in seconds.
#[derive(Clone, Copy)]
pub struct Latency {
    pub median: f64,
    pub p99: f64,
}

/// Repeats `step` for about `time`, after a tenth of that to warm up.
#[inline]
pub fn latency<E>(time: Duration, mut step: impl FnMut() -> Result<(), E>) -> Result<Latency, E> {
    let mut sample = |steps: u32| {
        let start = Instant::now();
        (0..steps).try_for_each(|_| step()).map(|()| start.elapsed())
    };
    sample(1)?;
    let (start, mut steps) = (Instant::now(), 1);
    while start.elapsed() < time / 10 {
        steps *= if sample(steps)? < SHORTEST_SAMPLE { 2 } else { 1 };
    }
    let (start, mut samples) = (Instant::now(), Vec::new());
    while samples.len() < FEWEST_SAMPLES || start.elapsed() < time {
        samples.push(sample(steps)?.as_secs_f64() / f64::from(steps));
    }
    Ok(Latency::of(samples))
}

impl Latency {
    fn of(mut samples: Vec<f64>) -> Self {
        samples.sort_by(f64::total_cmp);
        let percentile = |percent: usize| samples[(samples.len() * percent).div_ceil(100) - 1];
        Self { median: percentile(50), p99: percentile(99) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_by_nearest_rank() {
        for (count, expected) in [(1, (1.0, 1.0)), (5, (3.0, 5.0)), (200, (100.0, 198.0))] {
            let Latency { median, p99 } = Latency::of((1..=count).rev().map(f64::from).collect());
            assert_eq!((median, p99), expected);
        }
    }
}
