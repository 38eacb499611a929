//! Which points share traffic, by the settings or else by the first pass, and in which order a device's points count.

use std::cmp::Reverse;

use flowseer_schemas::Address;
use flowseer_state::devices::{Channel, MatchTable};
use flowseer_state::sums::Point;
use foldhash::HashMap;

use super::matching::Shared;
use super::view::View;
use crate::exporters::Rules;

/// A device's points are compared with this many of its largest, and with the others of their exporter.
pub const LARGEST: usize = 16;

pub fn pair(channel: Channel, one: Point, other: Point) -> (Channel, Point, Point) {
    (channel, one.min(other), one.max(other))
}

pub struct Layout {
    /// Of the exporters that the settings give one.
    layers: HashMap<Address, String>,
    /// For each point, those that were found to share traffic with it.
    sharing: HashMap<(Channel, Point), Vec<Point>>,
}

impl Layout {
    /// `pairs` is the outcome of the first pass.
    pub fn new(rules: &mut Rules, pairs: &MatchTable) -> Self {
        let mut sharing = HashMap::<_, Vec<_>>::default();
        for (channel, one, other) in Shared::of_all(pairs).into_keys() {
            sharing.entry((channel, one)).or_default().push(other);
            sharing.entry((channel, other)).or_default().push(one);
        }
        sharing.values_mut().for_each(|points| points.sort_unstable());
        let exporters = pairs.keys().flat_map(|(_, one, other)| [one.exporter, other.exporter]);
        let layers =
            exporters.filter_map(|exporter| Some((exporter, rules.of(exporter).layer.clone()?))).collect();
        Self { layers, sharing }
    }

    /// Whether the settings put two points in series. Layers say nothing of one exporter's two sides.
    pub(super) fn declared(&self, one: Point, other: Point) -> Option<bool> {
        if self.layers.is_empty() || one.exporter == other.exporter {
            return None;
        }
        Some(self.layers.get(&one.exporter)? != self.layers.get(&other.exporter)?)
    }

    /// Whether all points simply add up.
    pub fn shares_nothing(&self) -> bool {
        self.sharing.is_empty() && self.layers.is_empty()
    }

    fn found_with(&self, channel: Channel, point: Point) -> &[Point] {
        self.sharing.get(&(channel, point)).map_or(&[], Vec::as_slice)
    }

    pub fn share_traffic(&self, channel: Channel, one: Point, other: Point) -> bool {
        self.declared(one, other)
            .unwrap_or_else(|| self.found_with(channel, one).binary_search(&other).is_ok())
    }

    /// For each of the views, the places of those that it shares traffic with.
    fn neighbours(&self, channel: Channel, views: &[View]) -> Vec<Vec<usize>> {
        let smaller = HashMap::from_iter(
            views.iter().enumerate().skip(LARGEST).map(|(place, view)| (view.point, place)),
        );
        let mut neighbours = vec![Vec::new(); views.len()];
        for (place, view) in views.iter().enumerate().skip(1) {
            let found = self.found_with(channel, view.point);
            let among_smaller =
                found.iter().take_while(|_| place > LARGEST).filter_map(|point| smaller.get(point).copied());
            for larger in (0..place.min(LARGEST)).chain(among_smaller.filter(|&other| other < place)) {
                if self.share_traffic(channel, view.point, views[larger].point) {
                    neighbours[place].push(larger);
                    neighbours[larger].push(place);
                }
            }
        }
        neighbours
    }

    /// A device's base, which is the largest set of points of which no two share traffic. With it
    /// comes each further point, and those that count before it and that it shares traffic with.
    pub(super) fn further_points(
        &self,
        channel: Channel,
        views: &[View],
    ) -> (Vec<View>, Vec<(View, Vec<View>)>) {
        // Nearly every device is seen by two points at most, and needs no search.
        match *views {
            [larger, smaller] if self.share_traffic(channel, smaller.point, larger.point) => {
                return (vec![larger], vec![(smaller, vec![larger])]);
            }
            [] | [_] | [_, _] => return (views.to_vec(), Vec::new()),
            _ => {}
        }
        let neighbours = self.neighbours(channel, views);
        let starting_from = |first: usize| {
            let mut is_in = vec![false; views.len()];
            for place in std::iter::once(first).chain(0..views.len()) {
                is_in[place] = !neighbours[place].iter().any(|&other| is_in[other]);
            }
            is_in
        };
        let members = |is_in: &[bool]| {
            Vec::from_iter(views.iter().zip(is_in).filter(|(_, is_in)| **is_in).map(|(view, _)| *view))
        };
        let least_bytes =
            |is_in: &[bool]| members(is_in).iter().fold(0, |sum, view| view.least_bytes.saturating_add(sum));
        let candidates = (0..views.len().min(LARGEST)).map(starting_from);
        let base = candidates.min_by_key(|base| Reverse(least_bytes(base))).unwrap_or_default();
        let mut further = Vec::new();
        for place in (0..views.len()).filter(|&place| !base[place]) {
            let of_base = neighbours[place].iter().filter(|&&other| base[other]);
            let earlier = neighbours[place].iter().filter(|&&other| !base[other] && other < place);
            further.push((
                views[place],
                of_base.chain(earlier).take(LARGEST).map(|&other| views[other]).collect(),
            ));
        }
        (members(&base), further)
    }
}
