//! The decisions of a round, in which a replica checks the triggers, drains the outbox, and may then vouch for it.
//! It does no I/O: `drain.rs` carries out each [`Task`], and reports what happened as a [`RoundEvent`].

use super::check::Installation;
use crate::model::Key;

const STORE_DOWN: &str = "rows wait in the outbox, since Redis cannot be used";

#[derive(Debug, PartialEq)]
pub enum Task {
    Drain,
    /// Find out which state of the catalog the fleet has acted on.
    ReadCatalog,
    /// The catalog has changed, and rows may have changed with it that no trigger saw.
    InvalidateEverything,
    RecordCatalog(Key),
    /// Ends the round: every change from before it has been applied.
    Vouch {
        advice: Option<String>,
    },
    /// Ends the round without vouching.
    Fail(String),
}

pub enum RoundEvent {
    /// Begins a round.
    Inspected(Installation),
    CatalogRead(Option<Key>),
    /// There is no fleet to ask about the catalog.
    IsEmbedded,
    Done,
    StoreDown,
}

#[derive(Default)]
enum Phase {
    #[default]
    Idle,
    /// Rows are applied even if some triggers are missing.
    DrainingBesideGap(String),
    RecordingGap(String),
    Draining(CompleteCatalog),
    Reading(CompleteCatalog),
    Invalidating(CompleteCatalog),
    Recording(CompleteCatalog),
}

/// A complete installation, which the round may come to vouch for.
struct CompleteCatalog {
    catalog: Key,
    advice: Option<String>,
    is_drained: bool,
}

#[derive(Default)]
pub struct Round {
    phase: Phase,
    /// The state of the catalog that this replica acted on last.
    seen: Option<Key>,
}

impl Round {
    pub fn next(&mut self, event: RoundEvent) -> Task {
        use RoundEvent::{CatalogRead, Done, Inspected, IsEmbedded, StoreDown};
        let (phase, task) = match (std::mem::take(&mut self.phase), event) {
            (_, Inspected(Installation::Unusable(problem))) => self.record_gap(problem),
            (_, Inspected(Installation::Incomplete(problem))) => {
                (Phase::DrainingBesideGap(problem), Task::Drain)
            }
            (_, Inspected(Installation::Complete { catalog, advice })) => {
                (Phase::Draining(CompleteCatalog { catalog, advice, is_drained: false }), Task::Drain)
            }
            (Phase::DrainingBesideGap(problem), _) => self.record_gap(problem),
            (Phase::RecordingGap(problem), _) => (Phase::Idle, Task::Fail(problem)),
            (Phase::Draining(candidate), event) => (
                Phase::Reading(CompleteCatalog { is_drained: matches!(event, Done), ..candidate }),
                Task::ReadCatalog,
            ),
            (Phase::Reading(candidate), CatalogRead(Some(recorded))) if recorded == candidate.catalog => {
                self.finish(candidate)
            }
            // Redis has lost the record, but this replica knows that nothing has changed.
            (Phase::Reading(candidate), CatalogRead(None)) if self.seen == Some(candidate.catalog) => {
                record(candidate)
            }
            // An embedded replica that has only just started holds nothing.
            (Phase::Reading(candidate), IsEmbedded)
                if self.seen.is_none_or(|seen| seen == candidate.catalog) =>
            {
                self.finish(candidate)
            }
            (Phase::Reading(candidate), CatalogRead(_) | IsEmbedded) => {
                (Phase::Invalidating(candidate), Task::InvalidateEverything)
            }
            (Phase::Invalidating(candidate), Done) => record(candidate),
            (Phase::Recording(candidate), Done) => self.finish(candidate),
            (_, CatalogRead(_) | IsEmbedded | Done | StoreDown) => {
                (Phase::Idle, Task::Fail(STORE_DOWN.into()))
            }
        };
        self.phase = phase;
        task
    }

    /// Records a state that no complete catalog equals, so that mending it invalidates everything.
    fn record_gap(&mut self, problem: String) -> (Phase, Task) {
        let gap = Key::of("incomplete");
        self.seen = Some(gap);
        (Phase::RecordingGap(problem), Task::RecordCatalog(gap))
    }

    fn finish(&mut self, CompleteCatalog { catalog, advice, is_drained }: CompleteCatalog) -> (Phase, Task) {
        self.seen = Some(catalog);
        (Phase::Idle, if is_drained { Task::Vouch { advice } } else { Task::Fail(STORE_DOWN.into()) })
    }
}

fn record(candidate: CompleteCatalog) -> (Phase, Task) {
    let task = Task::RecordCatalog(candidate.catalog);
    (Phase::Recording(candidate), task)
}

#[cfg(test)]
mod tests {
    use super::RoundEvent::*;
    use super::Task::*;
    use super::*;

    const VOUCH: Task = Vouch { advice: None };

    fn complete(catalog: &str) -> RoundEvent {
        Inspected(Installation::Complete { catalog: Key::of(catalog), advice: None })
    }

    fn recorded(catalog: &str) -> RoundEvent {
        CatalogRead(Some(Key::of(catalog)))
    }

    fn play<const N: usize>(round: &mut Round, events: [RoundEvent; N]) -> [Task; N] {
        events.map(|event| round.next(event))
    }

    #[test]
    fn a_new_catalog_is_recorded_only_after_everything_has_been_invalidated() {
        let round = &mut Round::default();
        let new = RecordCatalog(Key::of("b"));
        assert_eq!(
            play(round, [complete("b"), Done, recorded("a"), Done, Done]),
            [Drain, ReadCatalog, InvalidateEverything, new, VOUCH]
        );
        assert_eq!(play(round, [complete("b"), Done, recorded("b")]), [Drain, ReadCatalog, VOUCH]);
    }

    #[test]
    fn a_lost_record_invalidates_only_where_the_replica_cannot_tell() {
        let round = &mut Round::default();
        assert_eq!(
            play(round, [complete("a"), Done, CatalogRead(None), Done, Done])[2],
            InvalidateEverything
        );
        assert_eq!(
            play(round, [complete("a"), Done, CatalogRead(None), Done])[2..],
            [RecordCatalog(Key::of("a")), VOUCH]
        );
    }

    #[test]
    fn a_gap_is_drained_but_not_vouched_for_and_mending_it_invalidates() {
        let round = &mut Round::default();
        assert_eq!(play(round, [complete("a"), Done, IsEmbedded])[2], VOUCH);
        let gap = Inspected(Installation::Incomplete("gap".into()));
        assert!(
            matches!(play(round, [gap, Done, Done]), [Drain, RecordCatalog(_), Fail(problem)] if problem == "gap")
        );
        assert_eq!(play(round, [complete("a"), Done, IsEmbedded])[2], InvalidateEverything);
    }

    #[test]
    fn no_round_vouches_if_any_of_its_steps_fails() {
        for failing in 1..5 {
            let mut events = [complete("b"), Done, recorded("a"), Done, Done];
            events[failing] = StoreDown;
            let tasks = play(&mut Round::default(), events);
            assert!(!tasks.contains(&VOUCH) && tasks.contains(&Fail(STORE_DOWN.into())), "{tasks:?}");
        }
    }
}
