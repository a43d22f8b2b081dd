//! `Range` over a whole body (RFC 9110, section 14).

use std::ops::Range;

use http::{HeaderMap, HeaderValue, StatusCode, header};

use super::fields;

#[derive(Debug, PartialEq)]
pub enum Selection {
    Whole,
    Part(Range<usize>),
    Unsatisfiable,
}

/// The one kind of range that means the same at every origin.
#[derive(Clone, Copy, Debug)]
pub enum ByteRange {
    Last(usize),
    /// The first and the last byte.
    Between(usize, usize),
}

impl ByteRange {
    pub fn of(request: &HeaderMap) -> Option<Self> {
        let line = fields::only_line(request, header::RANGE)?;
        let (unit, range) = fields::split_pair(line.as_bytes(), b'=');
        let (first, last) = fields::split_pair(range.filter(|_| unit.eq_ignore_ascii_case(b"bytes"))?, b'-');
        let position = |text| fields::digits(text).map(|n| usize::try_from(n).unwrap_or(usize::MAX));
        match (first, last?) {
            ([], suffix) => Some(Self::Last(position(suffix)?)),
            (first, []) => Some(Self::Between(position(first)?, usize::MAX)),
            (first, last) => position(first)
                .zip(position(last))
                .filter(|(first, last)| first <= last)
                .map(|(first, last)| Self::Between(first, last)),
        }
    }

    pub fn select(self, length: usize) -> Selection {
        let part = match self {
            _ if length == 0 => return Selection::Whole,
            Self::Last(suffix) => length.saturating_sub(suffix)..length,
            Self::Between(first, last) => first..last.saturating_add(1).min(length),
        };
        if part.is_empty() { Selection::Unsatisfiable } else { Selection::Part(part) }
    }
}

/// Whether it is a page of a list, as PostgREST answers with 206 when it counts the rows. That is the whole
/// answer to a request without a range.
pub fn is_page(status: StatusCode, response: &HeaderMap) -> bool {
    let is_in_bytes = |range: &HeaderValue| range.as_bytes().to_ascii_lowercase().starts_with(b"bytes");
    status == StatusCode::PARTIAL_CONTENT
        && response.get(header::CONTENT_RANGE).is_some_and(|range| !is_in_bytes(range))
}

/// False if the origin has said that it takes no ranges of bytes.
pub fn is_offered(response: &HeaderMap) -> bool {
    !response.contains_key(header::ACCEPT_RANGES)
        || fields::members(response, header::ACCEPT_RANGES).any(|unit| unit.eq_ignore_ascii_case(b"bytes"))
}

/// The length of the whole body, as the answer to a HEAD or to a range states it.
pub fn whole_length(response: &HeaderMap) -> Option<u64> {
    match response.get(header::CONTENT_RANGE) {
        Some(range) => fields::digits(fields::split_pair(range.as_bytes(), b'/').1?),
        None => fields::digits(response.get(header::CONTENT_LENGTH)?.as_bytes()),
    }
}
