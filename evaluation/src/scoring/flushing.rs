//! Finds out whether a stream is mostly its exporters' periodic flushing: its changes then repeat at one interval.

const BLOCK_SECONDS: usize = 1_200;
const LONGEST_PERIOD: usize = 300;
/// The autocorrelation from which flushing is taken to dominate. Noise has none beyond one second.
const DOMINANT: f64 = 0.5;

pub struct Flushing {
    changes: Vec<f32>,
    last: f64,
    /// By lag: the sum of the products of changes that far apart.
    products: Vec<f64>,
}

impl Default for Flushing {
    fn default() -> Self {
        Self { changes: Vec::new(), last: 0.0, products: vec![0.0; LONGEST_PERIOD + 1] }
    }
}

impl Flushing {
    pub fn add(&mut self, flows: f64, follows_last: bool) {
        let last = std::mem::replace(&mut self.last, flows);
        self.changes.extend(follows_last.then_some((flows - last) as f32));
        if !follows_last || self.changes.len() == BLOCK_SECONDS {
            self.fold();
        }
    }

    fn fold(&mut self) {
        let mut products = [0.0_f32; LONGEST_PERIOD + 1];
        for (at, change) in self.changes.iter().enumerate() {
            products.iter_mut().zip(&self.changes[at..]).for_each(|(sum, later)| *sum += change * later);
        }
        self.products.iter_mut().zip(products).for_each(|(all, block)| *all += f64::from(block));
        self.changes.clear();
    }

    /// In seconds. Its multiples repeat as well, so it is the shortest that comes near the best.
    pub fn period(mut self) -> Option<usize> {
        self.fold();
        let best = self.products[2..].iter().copied().fold(0.0, f64::max);
        (2..=LONGEST_PERIOD)
            .find(|&lag| self.products[lag] >= 0.9 * best)
            .filter(|_| best > DOMINANT * self.products[0])
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    #[test]
    fn a_flush_dominates_only_if_it_stands_out_of_the_noise() {
        let period = |flush: f64| {
            let mut rng = ChaCha8Rng::seed_from_u64(1);
            let mut flushing = Flushing::default();
            for second in 0..5_000 {
                let flows =
                    1_000.0 + rng.random_range(-20.0..20.0) + if second % 30 == 0 { flush } else { 0.0 };
                flushing.add(flows, second > 0);
            }
            flushing.period()
        };
        assert_eq!([0.0, 30.0, 300.0].map(period), [None, None, Some(30)]);
    }
}
