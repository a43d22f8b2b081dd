//! The ids by which a line of the access log is found in other systems.

use http::HeaderMap;

const REQUEST_ID_HEADERS: [&str; 5] =
    ["x-request-id", "request-id", "x-correlation-id", "x-amzn-requestid", "cf-ray"];
const MAX_LENGTH: usize = 128;

pub struct Ids {
    pub request: Option<String>,
    pub trace: Option<String>,
}

impl Ids {
    /// Where the request has no id, the origin may have given it one.
    pub fn of(request: &HeaderMap, response: Option<&HeaderMap>) -> Self {
        let request_id = |headers| REQUEST_ID_HEADERS.iter().find_map(|name| text(headers, name));
        let trace = text(request, "traceparent")
            .and_then(|parent| parent.split('-').nth(1))
            .or_else(|| text(request, "x-b3-traceid"))
            .or_else(|| text(request, "b3")?.split('-').next())
            .or_else(|| text(request, "x-datadog-trace-id"))
            .or_else(|| {
                text(request, "x-amzn-trace-id")?.split(';').find_map(|part| part.strip_prefix("Root="))
            })
            .or_else(|| text(request, "x-cloud-trace-context")?.split('/').next());
        let shortened = |id: &str| format!("{id:.MAX_LENGTH$}");
        Self {
            request: request_id(request).or_else(|| request_id(response?)).map(shortened),
            trace: trace.map(shortened),
        }
    }
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}
