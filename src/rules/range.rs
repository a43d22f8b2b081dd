//! `Range` over a whole body (RFC 9110, section 14).

use std::ops::Range;

use super::fields;

#[derive(Debug, PartialEq)]
pub enum Selection {
    /// Also the answer to several ranges, or one that cannot be read, as the RFC allows.
    Whole,
    Part(Range<usize>),
    Unsatisfiable,
}

pub fn select(header: &[u8], length: usize) -> Selection {
    let (unit, Some(range)) = fields::split_pair(header, b'=') else { return Selection::Whole };
    let (first, Some(last)) = fields::split_pair(range, b'-') else { return Selection::Whole };
    if !unit.eq_ignore_ascii_case(b"bytes") || length == 0 {
        return Selection::Whole;
    }
    let position = |text| fields::digits(text).map(|n| usize::try_from(n).unwrap_or(usize::MAX));
    let part = match (position(first), position(last)) {
        (None, Some(suffix)) if first.is_empty() => length.saturating_sub(suffix)..length,
        (Some(start), None) if last.is_empty() => start..length,
        (Some(start), Some(end)) if start <= end => start..end.saturating_add(1).min(length),
        _ => return Selection::Whole,
    };
    if part.is_empty() { Selection::Unsatisfiable } else { Selection::Part(part) }
}
