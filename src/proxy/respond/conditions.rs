//! Answers a client's validators and range from the whole response.

use http::{HeaderValue, Method, Response, StatusCode, header};

use crate::net::body::{self, Body};
use crate::proxy::request::Exchange;
use crate::rules::conditional;
use crate::rules::range::{self, ByteRange, Selection};

pub fn apply(exchange: &Exchange, response: &mut Response<Body>) {
    let request = &exchange.headers;
    if conditional::is_not_modified(request, response.status(), response.headers()) {
        *response.status_mut() = StatusCode::NOT_MODIFIED;
        *response.body_mut() = body::empty();
        for name in conditional::BODY_HEADERS {
            response.headers_mut().remove(name);
        }
    } else if let Some(asked) = ByteRange::of(request)
        && exchange.method != Method::HEAD
        && response.status() == StatusCode::OK
        && range::is_offered(response.headers())
        && conditional::range_applies(request, response.headers())
    {
        apply_range(asked, response);
    }
}

fn apply_range(asked: ByteRange, response: &mut Response<Body>) {
    let Body::Whole(whole) = response.body() else { return };
    let whole = whole.clone();
    let (status, part, position) = match asked.select(whole.len()) {
        Selection::Whole => return,
        Selection::Unsatisfiable => {
            // A cache downstream must not store this error as the resource.
            response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
            (StatusCode::RANGE_NOT_SATISFIABLE, 0..0, "*".to_owned())
        }
        Selection::Part(part) => {
            (StatusCode::PARTIAL_CONTENT, part.clone(), format!("{}-{}", part.start, part.end - 1))
        }
    };
    if let Ok(content_range) = HeaderValue::try_from(format!("bytes {position}/{}", whole.len())) {
        response.headers_mut().insert(header::CONTENT_RANGE, content_range);
        *response.status_mut() = status;
        *response.body_mut() = body::part_of(&whole, part);
    }
}
