//! How many flows start in a second. Each seed draws its own mix of drift, bursts, timers and clustering.

use std::f64::consts::TAU;

use flowseer_schemas::Second;
use rand::Rng;
use rand::seq::IndexedRandom;
use rand_distr::{Distribution, Gamma, Poisson, StandardNormal};

/// A level that wanders around zero and forgets its past.
struct Drift {
    level: f64,
    memory: f64,
    spread: f64,
}

impl Drift {
    fn new(seconds: f64, spread: f64) -> Self {
        Self { level: 0.0, memory: (-1.0 / seconds).exp(), spread }
    }

    fn step(&mut self, rng: &mut impl Rng) -> f64 {
        let noise: f64 = StandardNormal.sample(rng);
        self.level =
            self.memory * self.level + self.spread * (1.0 - self.memory * self.memory).sqrt() * noise;
        self.level
    }
}

/// Extra flows that scheduled jobs start in step with the clock.
struct Timer {
    period: i64,
    phase: i64,
    height: f64,
    decay_seconds: f64,
}

pub struct Arrivals {
    rate: f64,
    drifts: [Drift; 3],
    timers: Vec<Timer>,
    /// How much more the counts vary than Poisson's would, since flows start in clusters.
    clustering: f64,
    burst_chance: f64,
    burst: f64,
    burst_memory: f64,
}

/// Often small, sometimes close to `max`.
fn skewed(max: f64, rng: &mut impl Rng) -> f64 {
    max * rng.random::<f64>().powi(3)
}

impl Arrivals {
    pub fn new(rate: f64, rng: &mut impl Rng) -> Self {
        // Real traffic nearly always wanders over minutes, and less often from one second to the next.
        let drifts = [
            (1.0..5.0, skewed(0.25, rng)),
            (10.0..60.0, skewed(0.4, rng)),
            (100.0..900.0, rng.random_range(0.0..0.6)),
        ]
        .map(|(seconds, spread)| Drift::new(rng.random_range(seconds), spread));
        let timers = (0..rng.random_range(0..=3))
            .map(|_| {
                let period = [5, 10, 15, 20, 30, 60, 60, 60].choose(rng).copied().unwrap_or(60);
                let phase = rng.random_range(0..period);
                let height = skewed(1.5, rng);
                Timer { period, phase, height, decay_seconds: rng.random_range(0.3..(period as f64).sqrt()) }
            })
            .collect();
        let clustering = skewed(3.0, rng);
        let burst_chance = skewed(1.0 / 200.0, rng);
        Self { rate, drifts, timers, clustering, burst_chance, burst: 0.0, burst_memory: 0.0 }
    }

    /// `load` is the population's activity, about 1 on average.
    pub fn count(&mut self, second: Second, load: f64, rng: &mut impl Rng) -> u64 {
        self.burst *= self.burst_memory;
        if rng.random_bool(self.burst_chance) {
            self.burst += 0.3 + skewed(3.0, rng);
            self.burst_memory = (-1.0 / 200.0_f64.powf(rng.random())).exp();
        }
        let since_due = |timer: &Timer| (second.0 - timer.phase).rem_euclid(timer.period) as f64;
        let timers: f64 = self
            .timers
            .iter()
            .map(|timer| timer.height * (-since_due(timer) / timer.decay_seconds).exp())
            .sum();
        let drift: f64 = self.drifts.iter_mut().map(|drift| drift.step(rng)).sum();
        let mean = self.rate * load * drift.exp() * (1.0 + self.burst + timers);
        let clustered =
            Gamma::new(mean / self.clustering, self.clustering).map_or(mean, |gamma| gamma.sample(rng));
        Poisson::new(clustered).map_or(0, |poisson| poisson.sample(rng) as u64)
    }
}

/// 1 at `peak_hour` of the day, falling to 0 twelve hours from it.
pub fn daily_wave(hour_of_day: f64, peak_hour: f64) -> f64 {
    0.5 + 0.5 * (TAU * (hour_of_day - peak_hour) / 24.0).cos()
}
