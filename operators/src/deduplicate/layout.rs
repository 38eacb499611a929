//! Which points share traffic, by the settings or else by the first pass, and in which order a device's points count.

use std::cmp::Reverse;

use flowseer_schemas::Hour;
use flowseer_state::devices::{Channel, MatchTable};
use flowseer_state::sums::Point;
use foldhash::HashMap;

use super::matching::Shared;
use crate::exporters::Rules;

/// A device's points are compared with this many of its largest, and with the others of their exporter.
pub const LARGEST: usize = 16;

/// What one point has seen of one channel of a device.
#[derive(Clone, Copy)]
pub struct View {
    pub point: Point,
    pub bytes: u64,
    /// The variance of `bytes`, from packet sampling.
    pub variance: f64,
    /// Less two deviations of the sampling error, so that of two equal points the more exact one comes first.
    pub least_bytes: u64,
    pub lowest_hash: u32,
}

pub fn total_bytes(views: &[View]) -> u64 {
    views.iter().fold(0, |sum, view| view.bytes.saturating_add(sum))
}

pub fn pair(hour: Hour, channel: Channel, one: Point, other: Point) -> (Hour, Channel, Point, Point) {
    (hour, channel, one.min(other), one.max(other))
}

pub struct Layout<'a> {
    rules: &'a mut Rules,
    /// For each point, those that were found to share traffic with it.
    sharing: HashMap<(Hour, Channel, Point), Vec<Point>>,
}

impl<'a> Layout<'a> {
    pub fn new(rules: &'a mut Rules, pairs: &MatchTable) -> Self {
        let mut sharing = HashMap::<_, Vec<_>>::default();
        for &(hour, channel, one, other) in
            pairs.keys().filter(|&&key| Shared::of(pairs, key) != Shared::Nothing)
        {
            sharing.entry((hour, channel, one)).or_default().push(other);
            sharing.entry((hour, channel, other)).or_default().push(one);
        }
        sharing.values_mut().for_each(|points| points.sort_unstable());
        Self { rules, sharing }
    }

    /// Whether the settings put two points in series. Layers say nothing of one exporter's two sides.
    pub(super) fn declared(&mut self, one: Point, other: Point) -> Option<bool> {
        if one.exporter == other.exporter || !self.rules.any(|rule| rule.layer.is_some()) {
            return None;
        }
        let layer = self.rules.of(one.exporter).layer.clone()?;
        Some(layer != *self.rules.of(other.exporter).layer.as_ref()?)
    }

    /// For each of the views, the places of those that it shares traffic with.
    fn neighbours(&mut self, hour: Hour, channel: Channel, views: &[View]) -> Vec<Vec<usize>> {
        let smaller = HashMap::from_iter(
            views.iter().enumerate().skip(LARGEST).map(|(place, view)| (view.point, place)),
        );
        let sharing = std::mem::take(&mut self.sharing);
        let mut neighbours = vec![Vec::new(); views.len()];
        for (place, view) in views.iter().enumerate().skip(1) {
            let found = sharing.get(&(hour, channel, view.point)).map_or(&[][..], Vec::as_slice);
            let among_smaller =
                found.iter().take_while(|_| place > LARGEST).filter_map(|point| smaller.get(point).copied());
            for larger in (0..place.min(LARGEST)).chain(among_smaller.filter(|&other| other < place)) {
                let other = views[larger].point;
                if self.declared(view.point, other).unwrap_or_else(|| found.binary_search(&other).is_ok()) {
                    neighbours[place].push(larger);
                    neighbours[larger].push(place);
                }
            }
        }
        self.sharing = sharing;
        neighbours
    }

    /// A device's base, which is the largest set of points of which no two share traffic. With it
    /// comes each further point, and those that count before it and that it shares traffic with.
    pub(super) fn further_points(
        &mut self,
        hour: Hour,
        channel: Channel,
        views: &[View],
    ) -> (Vec<View>, Vec<(View, Vec<View>)>) {
        let neighbours = self.neighbours(hour, channel, views);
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
