//! What one input partition remembers of single flows.

use flowseer_schemas::Address;
use flowseer_state::{Changes, State};

use super::long_flows::LongFlows;
use super::running_totals::RunningTotals;
use crate::Result;

#[derive(Default)]
pub struct FlowMemory {
    pub running_totals: RunningTotals,
    pub long_flows: LongFlows,
}

impl FlowMemory {
    /// Takes over what another partition knows of an exporter that has moved here.
    pub fn inherit(&mut self, other: &Self, exporter: Address) {
        self.running_totals.inherit(&other.running_totals, exporter);
        self.long_flows.inherit(&other.long_flows, exporter);
    }

    pub fn save(&mut self, partition: u32, changes: &mut Changes) -> Result<()> {
        self.running_totals.save(&format!("{partition}/totals/"), changes)?;
        self.long_flows.save(&format!("{partition}/long-flows/"), changes)
    }

    pub fn restore(state: &State, partition: u32) -> Result<Self> {
        Ok(Self {
            running_totals: RunningTotals::restore(state, &format!("{partition}/totals/"))?,
            long_flows: LongFlows::restore(state, &format!("{partition}/long-flows/"))?,
        })
    }
}
