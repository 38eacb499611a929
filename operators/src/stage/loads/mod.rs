//! The load stage: closes five-minute windows, and forecasts each group's loads.
//!
//! ```text
//! window ▶ ledger ▶ counting ▶ catalogue ▶ history ▶ lateness ▶ model ▶ anomaly
//!          by point   once      by group
//! ```

mod anomaly;
mod catalogue;
mod close;
mod counting;
mod cut_off;
mod forecast;
mod history;
mod lateness;
mod ledger;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use flowseer_schemas::FiveMinutes;
use flowseer_schemas::contract::MAX_CONTEXT_LOADS;
use flowseer_schemas::messages::{Anomaly, Gap, Load, LoadForecast};
use flowseer_state::loads::{AGES, CutOffGroups, Detectors, GroupTable, LoadSums, PastLoad, WaitingLoads};
use flowseer_state::{Changes, State, Waiting};

use self::catalogue::Catalogue;
use self::counting::Counting;
use self::history::History;
use self::lateness::Lateness;
use self::ledger::Ledger;
use super::Stage;
use crate::Result;
use crate::inference::Model;
use crate::settings::Settings;
use crate::table::watermark_after;
use crate::tally::Tally;
use crate::window::LoadWindows;

/// Of history that waits for a close. Two weeks of 1,000 groups fit.
pub const MAX_WAITING_LOADS: usize = 10_000_000;
/// An event can depend on one before it, and on the quiet time after that.
const ANOMALY_LOOK_BACK: i64 = 4 * (anomaly::SUSTAINED as i64 + anomaly::MAX_EVENT_WINDOWS);

#[derive(Default)]
pub struct LoadOutput {
    pub origin: FiveMinutes,
    pub loads: Vec<Load>,
    pub forecasts: Vec<LoadForecast>,
    pub anomalies: Vec<Anomaly>,
    pub gaps: Vec<Gap>,
    /// Series that are no longer forecast.
    pub dropped: Vec<Arc<str>>,
    pub tally: Tally,
}

/// All that is stored.
struct Memory {
    windows: LoadWindows,
    ledger: Ledger,
    counting: Counting,
    catalogue: Catalogue,
    history: History,
    cut_off: CutOffGroups,
    lateness: Lateness,
    detectors: Detectors,
    are_detectors_saved: bool,
    waiting: Waiting<WaitingLoads>,
    /// Of closes that have ended.
    unsaved: Changes,
}

impl Memory {
    fn restore(settings: &Settings, state: &mut State) -> Result<Self> {
        let counting = Counting::new(settings)?;
        let windows = LoadWindows::restore(settings, &counting.prefix_groups.names, state)?;
        let GroupTable { next_id, ids, cut_off, names } = flowseer_state::get(state, "groups")?;
        let mut history =
            History { next_id, newest: windows.next.unwrap_or_default() - 1, ..History::default() };
        ids.iter().for_each(|(name, &id)| history.add_group(name.clone(), id));
        let by_id = BTreeMap::from_iter(ids.iter().map(|(name, &id)| (id, name)));
        let revisable_windows = i64::from(settings.devices.revision_hours) * FiveMinutes::PER_HOUR;
        let ledger =
            Ledger::restore(state, revisable_windows, windows.next, |window, (id, direction), value| {
                by_id.get(&id).into_iter().for_each(|name| _ = history.set(name, direction, window, value));
            })?;
        let mut catalogue = Catalogue::new(settings);
        catalogue.names = names;
        Ok(Self {
            windows,
            ledger,
            counting,
            catalogue,
            history,
            cut_off,
            lateness: Lateness::restore(state)?,
            detectors: flowseer_state::get(state, "detectors")?,
            are_detectors_saved: true,
            waiting: Waiting::restore(state, "history/".to_owned())?,
            unsaved: Changes::default(),
        })
    }
}

pub struct LoadStage {
    pub model: Model,
    settings: Settings,
    memory: Memory,
    /// The origins that are forecast.
    origins: Range<FiveMinutes>,
    /// Its input is a table, whose groups are whatever that names.
    is_table: bool,
    has_ended: bool,
}

impl LoadStage {
    /// With no history.
    pub fn new(settings: &Settings, model: Model) -> Result<Self> {
        Ok(Self {
            model,
            settings: settings.clone(),
            memory: Memory::restore(settings, &mut State::new())?,
            origins: FiveMinutes::ALL,
            is_table: false,
            has_ended: false,
        })
    }

    /// Forgets everything, and carries on from `state`. The large entries are moved out of it.
    pub fn restore(&mut self, state: &mut State) -> Result<()> {
        self.memory.history = History::default();
        self.memory = Memory::restore(&self.settings, state)?;
        Ok(())
    }

    pub fn accept(&mut self, sums: LoadSums) {
        self.memory.windows.accept(sums);
    }

    /// Sums were deleted unread.
    pub fn lose(&mut self) {
        self.memory.windows.lose();
    }

    /// Takes history for the next close, at which it fills the windows that have no load. Returns false if too much is
    /// waiting already.
    pub fn backfill(&mut self, loads: Vec<PastLoad>) -> Result<bool> {
        let Memory { windows, waiting, unsaved, .. } = &mut self.memory;
        if waiting.iter().map(|waiting| waiting.1.len()).sum::<usize>() + loads.len() > MAX_WAITING_LOADS {
            return Ok(false);
        }
        // A window that has yet to close may still get flows, and those come first.
        let first_open = windows.first_open().unwrap_or(FiveMinutes::ALL.start);
        let due = |load: &PastLoad| load.window.max(first_open);
        for together in loads.chunk_by(|a, b| due(a) == due(b)) {
            waiting.push(WaitingLoads(due(&together[0]), together.to_vec()), unsaved)?;
        }
        Ok(true)
    }

    /// Takes one window of a table, in place of sums. The windows come in order.
    pub fn accept_table(&mut self, window: FiveMinutes, loads: Vec<PastLoad>) -> Result<()> {
        self.is_table = true;
        let Memory { windows, waiting, unsaved, .. } = &mut self.memory;
        waiting.push(WaitingLoads(window, loads), unsaved)?;
        let update = watermark_after(window.first_second()..(window + 1).first_second());
        windows.accept(LoadSums { updates: vec![update], ..LoadSums::default() });
        Ok(())
    }

    /// For a replay that begins at `first`: takes loads from before, as they were published, and publishes none again.
    /// It may be called several times before any sums, and of two loads the later one counts.
    pub fn warm_up(&mut self, first: FiveMinutes, loads: &[PastLoad]) {
        let Memory { windows, history, catalogue, .. } = &mut self.memory;
        windows.start_at(first);
        history.advance(first - 1);
        for load in loads.iter().filter(|load| catalogue.knows(&load.group)) {
            history.set(&load.group, load.direction, load.window, load.value);
        }
    }

    /// A sentence for each interface in the settings that no exporter has told of.
    pub fn unmatched_interfaces(&self) -> Vec<String> {
        let Memory { catalogue, history, .. } = &self.memory;
        match self.is_table {
            true => Vec::new(),
            false => catalogue.unmatched(|group| history.groups.contains_key(group)),
        }
    }

    /// The origin of the latest forecasts.
    pub fn origin(&self) -> Option<FiveMinutes> {
        self.memory.windows.next
    }

    /// Spares the model all origins that the output at these does not depend on.
    pub fn limit_to(&mut self, origins: Range<FiveMinutes>) -> LoadNeeds {
        let revisable = i64::from(self.settings.devices.revision_hours) * FiveMinutes::PER_HOUR;
        self.origins = origins.start - ANOMALY_LOOK_BACK..origins.end + anomaly::MAX_EVENT_WINDOWS;
        let unsettled = revisable.max((lateness::MEMORY_HOURS + 1) * FiveMinutes::PER_HOUR + AGES as i64);
        LoadNeeds {
            windows: self.origins.start - MAX_CONTEXT_LOADS as i64..self.origins.end + revisable,
            flows_from: self.origins.start - unsettled,
        }
    }

    pub fn save(&mut self, changes: &mut Changes) -> Result<()> {
        let Memory { windows, history, catalogue, cut_off, detectors, are_detectors_saved, unsaved, .. } =
            &mut self.memory;
        if std::mem::take(&mut history.has_changed) {
            let ids = history.groups.iter().map(|(name, group)| (name.clone(), group.id)).collect();
            changes.put(
                "groups",
                &GroupTable {
                    next_id: history.next_id,
                    ids,
                    cut_off: cut_off.clone(),
                    names: catalogue.names.clone(),
                },
            )?;
        }
        changes.0.append(&mut unsaved.0);
        if !std::mem::replace(are_detectors_saved, true) {
            changes.put("detectors", detectors)?;
        }
        windows.save(changes)
    }

    /// For a driver that keeps no state, in place of [`Self::save`].
    pub fn discard_changes(&mut self) {
        self.memory.unsaved.0.clear();
    }
}

/// What a replay has to see for some origins.
pub struct LoadNeeds {
    /// The windows that their forecasts depend on, and those in which their own loads are revised.
    pub windows: Range<FiveMinutes>,
    /// From here on, the published loads cannot stand in for the flows.
    pub flows_from: FiveMinutes,
}

impl Stage for LoadStage {
    type Output = LoadOutput;

    fn close_next(&mut self) -> Result<Option<LoadOutput>> {
        let Memory { windows, history, ledger, .. } = &mut self.memory;
        let is_blank = history.groups.is_empty() && ledger.is_empty();
        match windows.close_next(self.has_ended, is_blank) {
            Some((input, missing_seconds)) => self.close(input, missing_seconds).map(Some),
            None => Ok(self.has_ended.then(|| self.end_events()).flatten()),
        }
    }

    fn end_input(&mut self) {
        self.has_ended = true;
    }
}
