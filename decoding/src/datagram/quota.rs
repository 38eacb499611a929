//! A limit for each exporter and one for all together. What is past either is refused, so nothing that one
//! exporter sends takes away what another already has.

use std::collections::BTreeMap;

use crate::{Address, Fault};

pub struct Quota {
    each: (usize, &'static str),
    all: (usize, &'static str),
    used: BTreeMap<Address, usize>,
    total: usize,
}

impl Quota {
    pub const fn new(each: usize, of_each: &'static str, all: usize, of_all: &'static str) -> Self {
        Self { each: (each, of_each), all: (all, of_all), used: BTreeMap::new(), total: 0 }
    }

    pub fn with_usage(mut self, usage: impl Iterator<Item = (Address, usize)>) -> Self {
        usage.for_each(|(exporter, amount)| self.add(exporter, amount));
        self
    }

    pub fn take(&mut self, exporter: Address, amount: usize) -> Result<(), Fault> {
        Fault::if_over(self.used.get(&exporter).unwrap_or(&0) + amount, self.each.0, self.each.1)?;
        Fault::if_over(self.total + amount, self.all.0, self.all.1)?;
        self.add(exporter, amount);
        Ok(())
    }

    fn add(&mut self, exporter: Address, amount: usize) {
        *self.used.entry(exporter).or_default() += amount;
        self.total += amount;
    }

    pub fn give_back(&mut self, exporter: Address, amount: usize) {
        self.total -= amount;
        if let Some(left @ 1..) = self.used.remove(&exporter).map(|used| used - amount) {
            self.used.insert(exporter, left);
        }
    }

    pub fn is_half_full(&self) -> bool {
        self.total > self.all.0 / 2
    }
}
