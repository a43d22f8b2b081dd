//! Whether a response may be stored, and for whom.

use http::{HeaderMap, StatusCode, header};

use super::credentials::{Credentials, Secrets};
use super::directives::Directives;
use super::freshness::{self, Limits, Timing};
use super::reason::{Cause, Reason};
use super::response::ResponseRules;
use super::{encoding, fields, vary};
use crate::entry::{Content, Lifetime};
use crate::variant::Vary;

/// Whose entries a request reads and writes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scope {
    Everyone,
    /// Those who send the same credentials.
    Credential,
    /// Those whom the identity endpoint puts in the same partition.
    Partition,
    /// The identity endpoint's answer about one credential.
    Identity,
}

pub struct Candidate<'a> {
    pub status: StatusCode,
    pub headers: &'a HeaderMap,
    pub tagged: bool,
    pub scope: Scope,
    pub credentials: &'a Credentials,
    /// Finds the credentials in the request's query.
    pub query_secrets: &'a dyn Fn() -> Secrets,
    pub timing: Timing,
    pub compress: bool,
    pub rules: &'a ResponseRules,
    /// The stored response that a 304 has turned into this one. No update widens who can have it.
    pub confirmed: Option<&'a Content>,
}

/// The terms on which a response is stored.
pub struct Terms {
    pub lifetime: Lifetime,
    pub vary: Vary,
    pub public: bool,
    /// The credentials whose end is also the entry's.
    pub secrets: Secrets,
    /// Whether the cache may decode and encode the body.
    pub transformable: bool,
}

pub fn terms(candidate: &Candidate<'_>, limits: &Limits) -> Result<Terms, Cause> {
    let Candidate {
        status,
        headers,
        tagged,
        scope,
        credentials,
        query_secrets,
        timing,
        compress,
        rules,
        confirmed,
    } = *candidate;
    let keyed_by_credential = matches!(scope, Scope::Credential | Scope::Identity);
    let governing = Directives::of_response(headers);
    let directives = &governing.directives;
    let refusals = [
        (status.is_informational() || matches!(status.as_u16(), 206 | 304 | 412 | 416), Reason::Status),
        (directives.must_understand && status.canonical_reason().is_none(), Reason::Status),
        (directives.no_store, Reason::NoStore),
        (directives.private && !keyed_by_credential, Reason::Private),
        (headers.contains_key(header::SET_COOKIE), Reason::SetCookie),
        (headers.contains_key(header::TRAILER) || fields::is_event_stream(headers), Reason::Stream),
        // A refusal is about one caller, even where colleagues see the same data.
        (scope == Scope::Partition && matches!(status.as_u16(), 401 | 403 | 429), Reason::Status),
    ];
    if let Some((_, reason)) = refusals.into_iter().find(|(applies, _)| *applies) {
        return Err(reason.into());
    }
    if !credentials.ended_by(headers, rules, timing.date).is_empty() {
        return Err(Reason::LogOut.into());
    }
    if let Some(name) = rules.first_secret(headers) {
        return Err(Cause::blaming(Reason::Secret, [name.clone()]));
    }

    let transformable = compress && !directives.no_transform && encoding::is_transformable(headers);
    let mut vary = vary::names(headers, transformable).ok_or(Reason::VaryStar)?;
    let varies_by_credential = !credentials.is_empty() && credentials.first_outside(&vary).is_none();
    let per_credential = keyed_by_credential || varies_by_credential;
    // What the key already holds need not select a variant, and it holds all of an identity request.
    vary.retain(|name| scope != Scope::Identity && !(keyed_by_credential && credentials.has_header(name)));
    let public = directives.public && confirmed.is_none_or(|stored| stored.public);
    if scope == Scope::Everyone && !credentials.is_empty() && !per_credential && !public {
        return Err(Cause::blaming(Reason::Credentials, credentials.first_outside(&vary).cloned()));
    }

    let mut lifetime = freshness::lifetime(status, headers, &governing, tagged, limits, timing)?;
    let own_secrets = if per_credential { credentials.secrets() } else { credentials.keyed_secrets() };
    let secrets = own_secrets.and(query_secrets());
    if let Some(expiry) = secrets.expiry {
        if expiry <= timing.date {
            return Err(Reason::TokenExpired.into());
        }
        lifetime.cap(timing.received.saturating_add(expiry - timing.date));
    }
    if scope == Scope::Identity {
        // Access is never granted on a stale answer.
        lifetime.while_revalidating_until = 0;
        lifetime.on_error_until = 0;
        lifetime.when_unreachable_until = 0;
    }
    // An origin that did not mean its response for a shared cache had no cause to send a complete `Vary`.
    let origin_answers_for_vary = scope == Scope::Everyone
        && !per_credential
        && limits.route_ttl_for(status).is_none()
        && freshness::is_stated(headers, &governing)
        && confirmed.is_none_or(|stored| !stored.variant.vary.is_strict);
    let vary = Vary { names: vary.into(), is_strict: !origin_answers_for_vary && scope != Scope::Identity };
    Ok(Terms { lifetime, vary, public, secrets, transformable })
}

/// Whether an answer that cannot be stored shows that the entry it replaces is out of date.
pub fn is_definite(status: StatusCode) -> bool {
    !status.is_server_error() && !matches!(status.as_u16(), 206 | 304 | 408 | 412 | 416 | 429)
}

/// The answers that `stale-if-error` covers (RFC 5861, section 4).
pub fn is_error(status: StatusCode) -> bool {
    matches!(status.as_u16(), 500 | 502 | 503 | 504)
}
