//! Tells the operator how the outbox is doing, in gauges and with each change in the log.

use metrics::gauge;

use super::table::Backlog;
use crate::telemetry::catalogue::{OUTBOX_AGE, OUTBOX_BACKLOG, OUTBOX_UP};

#[derive(Default)]
pub struct Health {
    problem: Option<String>,
    advice: Option<String>,
}

impl Health {
    pub fn is_good(&self) -> bool {
        self.problem.is_none()
    }

    pub fn good(&mut self) {
        gauge!(OUTBOX_UP).set(1);
        if self.problem.take().is_some() {
            tracing::info!("the Postgres outbox is complete and being drained");
        }
    }

    pub fn advise(&mut self, advice: Option<String>) {
        if let Some(advice) = advice.as_ref().filter(|_| advice != self.advice) {
            tracing::warn!("{advice}");
        }
        self.advice = advice;
    }

    pub fn bad(&mut self, problem: String) {
        gauge!(OUTBOX_UP).set(0);
        if self.problem.as_ref() != Some(&problem) {
            tracing::warn!(
                problem,
                "changes in Postgres may go unseen; after postgres.max_lag of that, reads go to the origin"
            );
        }
        self.problem = Some(problem);
    }

    pub fn measured(&self, backlog: &Backlog) {
        gauge!(OUTBOX_BACKLOG).set(backlog.rows);
        gauge!(OUTBOX_AGE).set(backlog.age_seconds);
    }
}
