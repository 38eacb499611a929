//! Which export process has sent a datagram, and whether it has rebooted.
//!
//! Several can be behind one address: hypervisors that share their switch's, or routers behind a load balancer. Their
//! source ports tell them apart. But a process can also change its port, and then its sequence numbers go on.

use flowseer_schemas::{Millis, Second};
use flowseer_state::Journal;
use flowseer_state::decoder::{DomainId, DomainState, Protocol, Sequence};

type Domains = Journal<DomainId, DomainState>;

const REMEMBERED_PORTS: usize = 8;
/// What may have been lost while a process changed its port.
const MAX_LOST_DATAGRAMS: u32 = 16;
const MAX_LOST_RECORDS: u32 = 512;
/// No router reboots faster.
const MIN_REBOOT_MILLIS: i64 = 30 * Second::MILLIS;
/// The highest sequence number that is taken for one of the first after a reboot.
const FIRST_NUMBERS: u32 = 4_096;

/// All processes that use this domain's number behind its address.
pub fn behind(
    domains: &Domains,
    domain: DomainId,
) -> impl Iterator<Item = (&DomainId, &DomainState)> + Clone {
    domains.range(DomainId { process: 0, ..domain }..=DomainId { process: u8::MAX, ..domain })
}

/// Fills in the domain's process. One that is not known yet gets a free number, or that of the longest silent one.
pub fn identify(domains: &Domains, domain: DomainId, port: u16, sequence: u32) -> DomainId {
    if port == 0 {
        return domain;
    }
    let mut known = behind(domains, domain);
    if let Some((&same, _)) =
        known.clone().find(|(_, state)| state.ports.is_empty() || sends_from(state, port))
    {
        return same;
    }
    // Every process starts at zero, so that continues none.
    let goes_on_exactly = |state: &DomainState| sequence > 0 && state.sequence.expected == Some(sequence);
    let max_lost = if domain.protocol == Protocol::V9 { MAX_LOST_DATAGRAMS } else { MAX_LOST_RECORDS };
    // A port that comes back is that of a process which has been there all along.
    let goes_on = |state: &DomainState| {
        (1..=max_lost).contains(&sequence.wrapping_sub(state.sequence.last)) && !state.ports.contains(&port)
    };
    let moved = known
        .clone()
        .find(|(_, state)| goes_on_exactly(state))
        .or_else(|| known.clone().find(|(_, state)| goes_on(state)));
    let free = || {
        (0..=u8::MAX).map(|process| DomainId { process, ..domain }).find(|free| !domains.contains_key(free))
    };
    let longest_silent = || known.by_ref().min_by_key(|(_, state)| state.last_heard).map(|(&id, _)| id);
    moved.map(|(&id, _)| id).or_else(free).or_else(longest_silent).unwrap_or(domain)
}

fn sends_from(state: &DomainState, port: u16) -> bool {
    state.ports.last() == Some(&port) || state.copy_ports.contains(&port)
}

/// The same datagram has come from both ports, as from a router that has a socket for each collector. From now on they
/// stand for one process, which is the older of the two.
pub fn join_ports(domains: &mut Domains, domain: DomainId, ports: [u16; 2]) {
    let owner = |port| behind(domains, domain).find(|(_, state)| sends_from(state, port)).map(|(&id, _)| id);
    let owners = ports.map(owner);
    let Some(&kept) = owners.iter().flatten().min().filter(|_| owners[0] != owners[1] && !ports.contains(&0))
    else {
        return;
    };
    for (port, owner) in ports.into_iter().zip(owners).filter(|&(_, owner)| owner != Some(kept)) {
        if let Some(dropped) = owner.and_then(|owner| domains.get_mut(&owner)) {
            // No datagram comes from port zero, so nothing will be taken for this process any more.
            *dropped =
                DomainState { last_heard: dropped.last_heard, ports: vec![0], ..DomainState::default() };
        }
        let copy_ports = &mut domains.get_or_default(kept).copy_ports;
        copy_ports.drain(..copy_ports.len().saturating_sub(REMEMBERED_PORTS - 1));
        copy_ports.push(port);
    }
}

pub fn note_port(state: &mut DomainState, port: u16) {
    if port != 0 && !sends_from(state, port) {
        state.ports.retain(|&former| former != port);
        state.ports.drain(..state.ports.len().saturating_sub(REMEMBERED_PORTS - 1));
        state.ports.push(port);
    }
}

/// Whether the sequence has begun anew, in a process that was started after this one was last heard.
pub fn has_rebooted(before: &DomainState, sequence: u32, uptime: Option<u32>, received: Millis) -> bool {
    let silence = received - before.last_heard;
    let Sequence { last, expected, is_erratic, .. } = before.sequence;
    // A number near the end of its range has only wrapped.
    if is_erratic || last > u32::MAX - FIRST_NUMBERS {
        return false;
    }
    match uptime.filter(|&uptime| uptime > 0) {
        Some(uptime) => {
            let is_younger = uptime < before.uptime && i64::from(uptime) <= silence + Second::MILLIS;
            sequence < expected.unwrap_or(last) && is_younger && silence > Second::MILLIS
        }
        None => sequence < last && sequence <= FIRST_NUMBERS && silence >= MIN_REBOOT_MILLIS,
    }
}
