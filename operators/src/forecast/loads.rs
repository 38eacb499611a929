//! From a load model's outputs to the steps of a forecast.

use flowseer_schemas::messages::LoadStep;

/// The log-odds of 10%, 50%, 90% and 99%.
const LOG_ODDS: [f64; 4] = [-2.197_224_6, 0.0, 2.197_224_6, 4.595_12];

/// Between two quantiles, and beyond the outer ones, the log-odds are taken to follow the logarithm of the load.
fn chance_above(quantiles: [u64; 4], capacity: u64) -> f32 {
    let lower = quantiles[1..3].iter().filter(|&&quantile| quantile <= capacity).count();
    let [from, to, at] =
        [quantiles[lower], quantiles[lower + 1], capacity].map(|bytes| (bytes as f64).ln_1p());
    if from == to {
        return f32::from(at < from);
    }
    let log_odds = LOG_ODDS[lower] + (LOG_ODDS[lower + 1] - LOG_ODDS[lower]) * (at - from) / (to - from);
    // Further digits would claim more than four quantiles can know.
    ((1e4 / (1.0 + log_odds.exp())).round() / 1e4) as f32
}

/// `outputs` has, for each step, the mean and the four quantiles.
pub fn load_steps(outputs: &[[f32; 5]], capacity: Option<u64>) -> Vec<LoadStep> {
    let step = |(step, outputs): (u16, &[f32; 5])| {
        let [bytes_mean, mut quantiles @ ..] = outputs.map(|bytes| (bytes.round() as i64).max(0) as u64);
        // A model of the user's own may let them cross.
        quantiles.sort_unstable();
        let [bytes_p10, bytes_p50, bytes_p90, bytes_p99] = quantiles;
        let p_over_capacity = capacity.map(|capacity| chance_above(quantiles, capacity));
        LoadStep { step, bytes_mean, bytes_p10, bytes_p50, bytes_p90, bytes_p99, p_over_capacity }
    };
    (1..).zip(outputs).map(step).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_chance_agrees_with_the_quantiles_and_falls_with_the_capacity() {
        let quantiles = [1_000, 2_000, 5_000, 20_000];
        assert_eq!(quantiles.map(|capacity| chance_above(quantiles, capacity)), [0.9, 0.5, 0.1, 0.01]);
        let chances = Vec::from_iter((1..30).map(|power| chance_above(quantiles, 1 << power)));
        assert!(chances.is_sorted_by(|a, b| a >= b) && chances[0] == 1.0 && chances[28] == 0.0);
        assert_eq!([6, 7, 8].map(|capacity| chance_above([7; 4], capacity)), [1.0, 0.0, 0.0]);
    }
}
