//! Asks the origin for a response that may be stored. Misses and background refreshes both come here.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use http::{Method, Response, StatusCode, header};
use tokio::time::{Instant, timeout};

use super::Proxy;
use super::answer::Answer;
use super::draft::{self, Draft};
use super::flight::{Landing, Lead};
use super::lookup::{Miss, Read};
use super::record::{Recording, relay};
use crate::body::{self, Body};
use crate::coherence::Stamp;
use crate::entry::Entry;
use crate::rules::freshness::Timing;
use crate::rules::reason::{Outcome, Reason};
use crate::rules::{conditional, storable};
use crate::time::steady_time;

/// A body that is complete this soon is answered from its entry. A slower one streams as it comes.
const HOLD_BACK: Duration = Duration::from_millis(25);

pub struct Fetch<'a> {
    pub proxy: &'static Proxy,
    pub read: Read<'a>,
    pub miss: Miss,
    pub lead: Option<Lead>,
    /// The last answer could not be stored, so the client's own method and conditions are sent.
    pub skips_queue: bool,
}

struct Fetched {
    response: Response<Body>,
    /// The entry that a 304 confirmed, of which `response` is the updated whole.
    confirmed: Option<Arc<Entry>>,
    fill: Stamp,
    timing: Timing,
}

impl Fetch<'_> {
    pub async fn run(mut self) -> Answer {
        let mut fetched = match self.ask_origin().await {
            Ok(fetched) => fetched,
            Err(reason) => {
                self.land(Landing::Failed(reason));
                return Answer::error(reason);
            }
        };
        let exchange = self.read.exchange;
        let is_for_this_client = exchange.method == Method::HEAD
            || (exchange.scan.conditional && fetched.response.status() != StatusCode::OK);
        if self.skips_queue && is_for_this_client {
            return Answer::origin(Reason::Uncacheable, fetched.response);
        }
        let max_body = self.proxy.cache.max_body();
        match Draft::new(
            self.read,
            &mut fetched.response,
            fetched.confirmed.as_deref(),
            fetched.timing,
            max_body,
        ) {
            Ok(draft) => {
                let blamed = std::mem::take(&mut self.miss.differs_in);
                let answer = Box::pin(self.store(fetched, draft)).await;
                if answer.reason == Reason::Variant { Answer { blamed, ..answer } } else { answer }
            }
            Err(reason) => self.pass_on(fetched.response, reason).await,
        }
    }

    fn land(&mut self, landing: Landing) {
        if let Some(lead) = self.lead.take() {
            lead.land(landing);
        }
    }

    /// Revalidates the expired entry if there is one, and asks again in full if that proves nothing.
    async fn ask_origin(&self) -> Result<Fetched, Reason> {
        let (exchange, coherence) = (self.read.exchange, self.proxy.coherence);
        let mut expired = self.miss.expired().filter(|_| !self.skips_queue).map(|held| held.entry.clone());
        loop {
            let mut request =
                if self.skips_queue { exchange.storable_request() } else { exchange.fill_request() };
            let validator = expired.as_ref().and_then(|entry| conditional::validator(&entry.content.headers));
            let revalidating = expired.take().filter(|_| validator.is_some());
            request.headers_mut().extend(validator);
            if revalidating.is_some() {
                crate::rules::encoding::restore_etags(request.headers_mut());
            }

            let (fill, sent) = (coherence.stamp(), steady_time());
            let mut response = exchange.upstream().send(request, None).await?;
            let timing = Timing { sent, received: steady_time(), date: crate::time::wall_time() };
            let Some(entry) = revalidating.filter(|_| response.status() == StatusCode::NOT_MODIFIED) else {
                return Ok(Fetched { response, confirmed: None, fill, timing });
            };
            draft::add_date(response.headers_mut(), timing);
            if let Some(headers) = conditional::updated(entry.content.headers.to_map(), response.headers())
                && Box::pin(coherence.is_valid_for(&entry, Instant::now())).await
            {
                let mut whole = Response::new(body::full(entry.content.body.clone()));
                (*whole.status_mut(), *whole.headers_mut()) = (entry.content.status, headers);
                return Ok(Fetched { response: whole, confirmed: Some(entry), fill, timing });
            }
        }
    }

    async fn pass_on(mut self, response: Response<Body>, reason: Reason) -> Answer {
        let status = response.status();
        if storable::is_definite(status) {
            self.proxy.flights.skip(self.read.flight_key(self.miss.address), self.read.exchange.arrived);
            if let Some(prior) = self.miss.prior.take() {
                Box::pin(self.proxy.cache.remove(prior.address())).await;
            }
        }
        self.land(if storable::is_error(status) { Landing::ServerError } else { Landing::Unshareable });
        self.stream(response, reason).await
    }

    /// Hands the origin's response on, or asks again for the range that the fill left out.
    async fn stream(&self, response: Response<Body>, reason: Reason) -> Answer {
        if self.dropped_range() && response.status() == StatusCode::OK {
            drop(response);
            return Box::pin(self.read.exchange.pass(None, reason)).await;
        }
        Answer::origin(reason, response)
    }

    fn dropped_range(&self) -> bool {
        !self.skips_queue && self.read.exchange.headers.contains_key(header::RANGE)
    }

    async fn store(mut self, fetched: Fetched, draft: Draft) -> Answer {
        let Fetched { response, confirmed, fill, .. } = fetched;
        let (proxy, exchange) = (self.proxy, self.read.exchange);
        let flight = self.read.flight_key(self.miss.address);
        if self.skips_queue {
            proxy.flights.stop_skipping(&flight);
        }
        if let Some(mut usual_host) = proxy.usual_host.try_lock()
            && usual_host.as_ref().is_none_or(|host| host != exchange.host())
        {
            *usual_host = http::HeaderValue::from_bytes(exchange.host()).ok();
        }

        let reason = if confirmed.is_some() { Reason::Revalidated } else { self.miss.reason };
        let (head, origin_body) = response.into_parts();
        let (copy, client_body) = relay();
        let (lead, replaces) = (self.lead.take(), self.miss.prior.take().map(|held| held.address()));
        let time_limit = exchange.upstream().response_timeout();
        let recording =
            Recording { proxy, draft, fill, confirmed, reason, lead, flight, replaces, time_limit };
        let mut reading = Box::pin(async move { (recording.read(origin_body, copy).await, recording) });
        let hold_back = if self.dropped_range() { time_limit } else { HOLD_BACK };
        let reason = match timeout(hold_back, &mut reading).await {
            Ok((read, recording)) => match recording.finish(read).await {
                Ok(answer) => return answer,
                Err(reason) if reason.outcome() == Outcome::Error => return Answer::error(reason),
                Err(reason) => reason,
            },
            Err(_) => {
                tokio::spawn(reading.then(|(read, recording)| recording.finish(read)));
                reason
            }
        };
        self.stream(Response::from_parts(head, client_body), reason).await
    }
}
