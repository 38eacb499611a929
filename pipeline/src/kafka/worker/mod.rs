//! Drives one role with exactly-once semantics.
//!
//! ```text
//! join the group ─▶ fence predecessors ─▶ load state ─▶ read ─▶ work ─▶ commit ─┐
//!       ▲                                                 ▲─────────────────────┤
//!       └───────────────────── a rebalance, or any failure ─────────────────────┘
//! ```
//!
//! A commit holds the outputs, the state changes and the input offsets. After a failure nothing in
//! memory is trusted, since the commit may or may not have happened: the state topic says which.

mod input;
mod member;
mod role;
mod settings;
mod term;

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rdkafka::consumer::Consumer;
use tracing::{info, warn};

pub use self::input::Input;
use self::member::Member;
pub use self::role::{Outbox, Role, Wiring, Work};
pub use self::settings::{Stamp, StoredSettings};
use self::term::Term;
use super::failure::Failure;
use super::topics::partition_count;
use super::{Cluster, REQUEST_TIMEOUT};
use crate::service::Service;
use crate::service::metrics::METRICS;

/// How often a worker asks the broker how things stand, and how long it waits for the answer.
const CHECK_INTERVAL: Duration = Duration::from_secs(2);

pub struct Worker<'a> {
    pub cluster: &'a Cluster,
    pub service: &'a Service,
    pub settings: StoredSettings,
}

impl Worker<'_> {
    /// Returns at shutdown, or with a failure that starting over cannot mend.
    pub fn run(&self, role: &mut dyn Role) -> Result<()> {
        let Wiring { name, input, .. } = role.wiring();
        while !self.service.shutdown.requested() {
            self.service.health.report(name, false);
            let member = Member::join(self.cluster, name, &self.cluster.config.topic(input))?;
            let Err(error) = self.serve(&member, role) else { break };
            self.service.health.report(name, false);
            match Failure::of(&error) {
                Failure::Permanent => return Err(error).context(name),
                failure => {
                    warn!("{name}: {error:#} ({}); starting over from the last commit", failure.name());
                    METRICS.failures.with_label_values(&[name, failure.name()]).inc();
                }
            }
            drop(member);
            self.service.shutdown.sleep(Duration::from_secs(1));
        }
        Ok(())
    }

    fn serve(&self, member: &Member, role: &mut dyn Role) -> Result<()> {
        let (wiring, mut checked, mut announced) = (role.wiring(), Instant::now(), false);
        let count_partitions =
            |timeout| partition_count(member.client(), &self.cluster.config.topic(wiring.input), timeout);
        while !self.service.shutdown.requested() {
            let mut owned = member.take_assignment()?;
            if !wiring.shares_input && !owned.is_empty() {
                owned = if owned.contains(&0) {
                    (0..count_partitions(REQUEST_TIMEOUT)?).collect()
                } else {
                    Vec::new()
                };
            }
            if !owned.is_empty() {
                METRICS.owned_partitions.with_label_values(&[wiring.name]).set(owned.len() as f64);
                let outcome = Term::serve(self, member, role, &owned);
                METRICS.forget_role(wiring.name, &owned);
                // A worker that stands by has no use for state, which may be large.
                role.restore(&Default::default(), &[], 0)?;
                (announced, _) = (false, outcome?);
                continue;
            }
            member.poll(Duration::from_millis(100))?;
            if checked.elapsed() > CHECK_INTERVAL {
                let ready = member.has_joined() && count_partitions(CHECK_INTERVAL).is_ok();
                self.service.health.report(wiring.name, ready);
                METRICS.owned_partitions.with_label_values(&[wiring.name]).set(0.0);
                if ready && !std::mem::replace(&mut announced, true) {
                    info!("{}: standing by", wiring.name);
                }
                checked = Instant::now();
            }
        }
        Ok(())
    }
}
