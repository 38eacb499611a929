//! Says what an anomaly is made of, by holding a sample of its flows against one from just before.

use std::collections::BTreeMap;

use flowseer_schemas::Address;
use flowseer_schemas::messages::{AnomalyKind, Cause, CauseField};
use flowseer_state::sums::{FlowIdentity, SecondSample};

/// Of one stream in one second.
pub const SECOND_SAMPLE_SIZE: usize = 48;
const MAX_CAUSES: usize = 5;
/// What a share has to have moved by, beyond what chance could do.
const MIN_GAIN: f64 = 0.02;
/// A value needs so many sampled flows, or else such a share. One giant transfer is a cause too.
const MIN_FLOWS: u32 = 3;
const MIN_SHARE_OF_FEW: f64 = 0.2;

/// Cuts a sample down to its size. The result depends on the set of flows alone, and not on their order.
pub fn keep_lowest(sample: &mut SecondSample) {
    sample.sort_unstable();
    sample.truncate(SECOND_SAMPLE_SIZE);
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Value {
    Address(Address),
    Number(u16),
}

/// How much of a sample has each value of each field.
#[derive(Default)]
pub struct Mix {
    /// The weight, and the number of flows.
    values: BTreeMap<(CauseField, Value), (f64, u32)>,
    weight: f64,
    flows: u32,
}

/// Each flow comes with what it stands for, in flows or in bytes.
impl FromIterator<(FlowIdentity, f64)> for Mix {
    fn from_iter<Flows: IntoIterator<Item = (FlowIdentity, f64)>>(flows: Flows) -> Self {
        let mut mix = Self::default();
        for (flow, weight) in flows {
            let address = |address: Address| address.specified().map(Value::Address);
            let number = |number: u16| (number > 0).then_some(Value::Number(number));
            let fields = [
                (CauseField::SrcAddr, address(flow.src_addr)),
                (CauseField::DstAddr, address(flow.dst_addr)),
                (CauseField::DstPort, number(flow.dst_port)),
                (CauseField::SrcPort, number(flow.src_port)),
                (CauseField::Protocol, number(flow.protocol.into())),
                (CauseField::Exporter, address(flow.exporter)),
            ];
            for key in fields.into_iter().filter_map(|(field, value)| Some((field, value?))) {
                let (own_weight, own_flows) = mix.values.entry(key).or_default();
                *own_weight += weight;
                *own_flows += 1;
            }
            mix.weight += weight;
            mix.flows += 1;
        }
        mix
    }
}

impl Mix {
    fn share(&self, key: &(CauseField, Value)) -> f64 {
        self.values.get(key).map_or(0.0, |(weight, _)| (weight / self.weight).min(1.0))
    }
}

/// The values whose share has risen most in a surge, or fallen most in a drop. Of two that tie, an address comes first.
pub fn causes(kind: AnomalyKind, before: &Mix, during: &Mix) -> Vec<Cause> {
    let (more, less) = match kind {
        AnomalyKind::Surge => (during, before),
        // When all has stopped, nothing stands out.
        AnomalyKind::Drop if during.flows == 0 => return Vec::new(),
        AnomalyKind::Drop => (before, during),
    };
    let fewest_flows = f64::from(more.flows.min(less.flows).max(1));
    let mut found = Vec::new();
    for (key, &(_, flows)) in &more.values {
        // A value that is common anyway varies most by chance, so this also favours the one that is new.
        let chance = 2.0 * (less.share(key) * (1.0 - less.share(key)) / fewest_flows).sqrt();
        let gain = more.share(key) - less.share(key) - chance;
        if gain >= MIN_GAIN && (flows >= MIN_FLOWS || more.share(key) >= MIN_SHARE_OF_FEW) {
            found.push((gain, key));
        }
    }
    found.sort_by(|a, b| b.0.total_cmp(&a.0));
    let cause = |(_, key @ (field, value)): (f64, &(CauseField, Value))| Cause {
        field: *field,
        value: match value {
            Value::Address(address) => address.to_string(),
            Value::Number(number) => number.to_string(),
        },
        share_before: before.share(key) as f32,
        share: during.share(key) as f32,
    };
    found.into_iter().take(MAX_CAUSES).map(cause).collect()
}
