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

mod assignment;
mod broadcast;
mod host;
mod input;
mod member;
mod migration;
mod role;

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rdkafka::consumer::Consumer;
use tracing::{info, warn};

use self::assignment::Assignment;
pub use self::host::{Event, Host, Observations};
pub use self::input::Input;
use self::member::Member;
pub use self::migration::FormerState;
pub use self::role::{Outbox, Role, Wiring, Work};
use crate::failure::Failure;
use crate::{Cluster, REQUEST_TIMEOUT, partition_count};

/// How often a worker asks the broker how things stand, and how long it waits for the answer.
const CHECK_INTERVAL: Duration = Duration::from_secs(2);

/// `O` is what the roles observe in their input.
pub struct Worker<'a, O> {
    pub cluster: &'a Cluster,
    pub host: &'a dyn Host<O>,
}

impl<O: Observations> Worker<'_, O> {
    /// Returns at shutdown, or with a failure that starting over cannot mend.
    pub fn run(&self, role: &mut dyn Role<O>) -> Result<()> {
        let wiring = role.wiring();
        let name = wiring.name;
        while !self.host.is_stopping() {
            self.host.tell(name, Event::Ready(false));
            let member = Member::join(self.cluster, &wiring)?;
            let Err(error) = self.serve(&member, role) else { break };
            self.host.tell(name, Event::Ready(false));
            match Failure::of(&error) {
                Failure::Permanent => return Err(error).context(name),
                failure => {
                    warn!("{name}: {error:#} ({}); starting over from the last commit", failure.name());
                    self.host.tell(name, Event::Failed(failure));
                }
            }
            drop(member);
            self.host.sleep(Duration::from_secs(1));
        }
        Ok(())
    }

    fn serve(&self, member: &Member, role: &mut dyn Role<O>) -> Result<()> {
        let wiring = role.wiring();
        let name = wiring.name;
        let mut checked = Instant::now();
        let mut announced = "";
        let count_partitions =
            |timeout| partition_count(member.client(), &self.cluster.config.topic(wiring.input), timeout);
        while !self.host.is_stopping() {
            let mut owned = member.take_assignment()?;
            if !wiring.shares_input && !owned.is_empty() {
                owned = if owned.contains(&0) {
                    (0..count_partitions(REQUEST_TIMEOUT)?).collect()
                } else {
                    Vec::new()
                };
            }
            if !owned.is_empty() {
                self.host.tell(name, Event::Assigned(&owned));
                let outcome = Assignment::serve(self, member, role, &owned);
                self.host.tell(name, Event::Revoked(&owned));
                // A worker that stands by has no use for state, which may be large.
                role.restore(Default::default(), &[])?;
                outcome?;
                announced = "";
                continue;
            }
            member.poll(Duration::from_millis(100))?;
            if checked.elapsed() > CHECK_INTERVAL {
                // A rolling upgrade stops the old workers only once the new ones are ready.
                let status = match (member.has_joined(), member.is_kept_out()) {
                    (true, _) => "standing by",
                    (false, true) => "waiting for the workers of an earlier release to stop",
                    (false, false) => "",
                };
                let ready = !status.is_empty() && count_partitions(CHECK_INTERVAL).is_ok();
                self.host.tell(name, Event::Ready(ready));
                self.host.tell(name, Event::Assigned(&[]));
                if ready && std::mem::replace(&mut announced, status) != status {
                    info!("{name}: {status}");
                }
                checked = Instant::now();
            }
        }
        Ok(())
    }
}
