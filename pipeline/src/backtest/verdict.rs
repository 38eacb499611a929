//! Says in plain words whether the forecasts beat their baselines, and by how much.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::sync::Arc;

use flowseer_evaluation::scoring::{AdmissionScores, Comparison, DeviceScores, LoadScores, StreamScores};
use serde::Serialize;

#[derive(Default, Serialize)]
pub struct ModelNames {
    pub devices: Vec<Arc<str>>,
    pub rates: Vec<Arc<str>>,
    pub loads: Vec<Arc<str>>,
}

#[derive(Default, Serialize)]
pub struct Scores {
    pub models: ModelNames,
    pub devices: Option<DeviceScores>,
    pub rates: Option<BTreeMap<Arc<str>, StreamScores>>,
    pub loads: Option<LoadScores>,
}

/// Differences below these are called level: in F1, and as a share of an error or of the traffic turned away.
const LEVEL_F1: f64 = 0.002;
const LEVEL_SHARE: f64 = 0.005;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Outcome {
    Better,
    Level,
    Worse,
    Mixed,
}

#[derive(Serialize)]
pub struct Finding {
    pub subject: String,
    outcome: Outcome,
    pub text: String,
}

impl Outcome {
    fn of(gain: f64, level: f64) -> Self {
        match gain.abs().partial_cmp(&level) {
            Some(Ordering::Greater) if gain > 0.0 => Self::Better,
            Some(Ordering::Greater) => Self::Worse,
            _ => Self::Level,
        }
    }
}

fn by_f1(subject: String, own: f64, (rival, other): (&str, f64)) -> Finding {
    let text = format!("F1 is {own:.3}, against {other:.3} for {rival} ({:+.3}).", own - other);
    Finding { subject, outcome: Outcome::of(own - other, LEVEL_F1), text }
}

fn by_error(subject: String, own: f64, (rival, other): (&str, f64)) -> Finding {
    let change = if other > 0.0 { format!(" ({:+.1}%)", 100.0 * (own / other - 1.0)) } else { String::new() };
    let text = format!("The mean error is {own:.3} flows a second, against {other:.3} for {rival}{change}.");
    Finding { subject, outcome: Outcome::of(other - own, LEVEL_SHARE * other), text }
}

fn by_load_error(subject: &str, own: f64, (rival, other): (&str, f64)) -> Finding {
    let text = format!(
        "The median is off by {:.1}% of the bytes, against {:.1}% for {rival}.",
        100.0 * own,
        100.0 * other
    );
    Finding { subject: subject.to_owned(), outcome: Outcome::of(other - own, LEVEL_SHARE * other), text }
}

/// None for an overload that no policy gets down to, which says nothing about any of them.
fn at_overload(Comparison { turned_away, .. }: &Comparison) -> Option<Outcome> {
    let shares = [turned_away.forecast, turned_away.persistence, turned_away.reservation];
    let [own, persistence, reservation] = shares.map(|share| share.unwrap_or(1.0));
    let best = persistence.min(reservation);
    shares.iter().any(Option::is_some).then(|| Outcome::of(best - own, LEVEL_SHARE * best))
}

/// It counts as better or worse only if it is so at every overload compared.
fn by_admission(admission: &AdmissionScores) -> Option<Finding> {
    let outcomes = Vec::from_iter(admission.at_equal_overload.iter().filter_map(at_overload));
    let Comparison { overload, turned_away } = admission.at_equal_overload.first()?;
    let [own, persistence, reservation] =
        [turned_away.forecast, turned_away.persistence, turned_away.reservation]
            .map(|share| share.map_or("out of reach".to_owned(), |share| format!("{:.2}%", 100.0 * share)));
    let text = format!(
        "Turned away to cut overload from {:.2}% of the traffic to {:.2}%: {own} with the forecasts, {persistence} with \
         persistence, {reservation} with a static reservation. The forecasts do best at {} of {} overloads compared.",
        100.0 * admission.unmanaged_overload,
        100.0 * overload,
        outcomes.iter().filter(|&&outcome| outcome == Outcome::Better).count(),
        outcomes.len(),
    );
    let first = *outcomes.first()?;
    let outcome = if outcomes.iter().all(|&each| each == first) { first } else { Outcome::Mixed };
    Some(Finding { subject: "Admission".to_owned(), outcome, text })
}

/// Returns the headline and the findings. Each forecast is held against the better of its baselines.
pub fn judge(
    scores: &Scores,
    admission: Option<&AdmissionScores>,
    against: Option<&Scores>,
) -> (String, Vec<Finding>) {
    let mut findings = Vec::new();
    let mut with_rival = Vec::new();
    let rival = |subject: &str| format!("{subject}, against the other models");
    for (&task, found) in scores.devices.iter().flatten() {
        let subject = if task == "active" { "Active devices" } else { "Elephants" };
        let f1 = found.pooled.f1;
        let Some(own) = f1.f1 else { continue };
        let baselines = [("\"as last hour\"", f1.f1_last_hour), ("\"as yesterday\"", f1.f1_yesterday)];
        let best = baselines
            .into_iter()
            .filter_map(|(name, f1)| Some((name, f1?)))
            .max_by(|a, b| a.1.total_cmp(&b.1));
        findings.extend(best.map(|best| by_f1(subject.to_owned(), own, best)));
        let other = against
            .and_then(|other| Some((&*other.models.devices[0], other.devices.as_ref()?[task].pooled.f1.f1?)));
        with_rival.extend(other.map(|other| by_f1(rival(subject), own, other)));
    }
    findings.extend(admission.and_then(by_admission));
    if let Some(loads) = scores.loads {
        let last = ("the last five minutes", loads.error_last_window);
        let yesterday = ("the same time yesterday", loads.error_yesterday);
        findings.push(by_load_error(
            "Loads",
            loads.error,
            if last.1 < yesterday.1 { last } else { yesterday },
        ));
        let other = against.and_then(|other| other.loads);
        with_rival
            .extend(other.map(|other| by_load_error(&rival("Loads"), loads.error, ("them", other.error))));
    }
    for (stream, found) in scores.rates.iter().flatten() {
        let subject = format!("Stream {stream}");
        let errors = found.pooled;
        let mean = ("the 30-second mean", errors.mae_mean_30s);
        let last = ("the last value", errors.mae_last_value);
        let mut finding = by_error(subject.clone(), errors.mae, if last.1 < mean.1 { last } else { mean });
        if let Some(period) = found.flush_period {
            finding.text +=
                &format!(" Exporters' flushing every {period} s dominates it, which is easy to foresee.");
        }
        findings.push(finding);
        let other = against.and_then(|other| other.rates.as_ref()?.get(stream));
        with_rival
            .extend(other.map(|other| by_error(rival(&subject), errors.mae, ("them", other.pooled.mae))));
    }
    let headline = match (
        findings.iter().filter(|finding| finding.outcome == Outcome::Better).count(),
        findings.len(),
    ) {
        (_, 0) => "There is nothing to score yet.".to_owned(),
        (0, _) => "The forecasts do not beat their baselines.".to_owned(),
        (better, all) if better == all => "The forecasts beat their baselines.".to_owned(),
        (better, all) => format!("The forecasts beat their baselines in {better} of {all} comparisons."),
    };
    findings.extend(with_rival);
    (headline, findings)
}

#[cfg(test)]
mod tests {
    use super::Outcome::*;
    use super::*;

    #[test]
    fn a_higher_f1_and_a_lower_error_are_better_and_a_hair_is_level() {
        assert_eq!(
            [0.7, 0.601, 0.5].map(|f1| by_f1(String::new(), f1, ("", 0.6)).outcome),
            [Better, Level, Worse]
        );
        assert_eq!(
            [9.0, 9.99, 11.0].map(|mae| by_error(String::new(), mae, ("", 10.0)).outcome),
            [Better, Level, Worse]
        );
        assert_eq!([0.0, 0.1].map(|mae| by_error(String::new(), mae, ("", 0.0)).outcome), [Level, Worse]);
    }

    #[test]
    fn an_overload_that_only_perfect_knowledge_reaches_is_no_tie() {
        let judged = |forecast, reservation| {
            at_overload(&Comparison {
                overload: 0.01,
                turned_away: [forecast, None, reservation, Some(0.1)].into(),
            })
        };
        assert_eq!(judged(None, None), None);
        assert_eq!([judged(Some(0.5), None), judged(None, Some(0.5))], [Some(Better), Some(Worse)]);
    }
}
