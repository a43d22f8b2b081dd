//! What an HTTP/1 connection must know about the framing of its current request.

use http::{Request, Version, header};
use http_body::Body;
use parking_lot::Mutex;

use crate::rules::fields;

/// hyper drops a `Content-Length` that stands beside `Transfer-Encoding` and tells nobody. That is safe,
/// but such a request is a sign of smuggling and should be refused, so its head is kept to look at.
#[derive(Default)]
pub struct Framing(Mutex<State>);

#[derive(Default)]
struct State {
    /// What was read between the last write and the next request.
    head: Vec<u8>,
    is_past_head: bool,
    is_http10: bool,
    has_body: bool,
}

impl Framing {
    /// A duplex upload or a tunnel also reads after writing, with no request to end that.
    const MAX_KEPT: usize = 128 << 10;

    pub fn on_read(&self, bytes: &[u8]) {
        let mut state = self.0.lock();
        if !state.is_past_head && state.head.len() < Self::MAX_KEPT {
            state.head.extend_from_slice(bytes);
        }
    }

    pub fn on_write(&self) {
        let mut state = self.0.lock();
        state.is_past_head = false;
        state.head.clear();
        state.head.shrink_to(4096);
    }

    /// Returns whether another server might disagree on where the request's body ends.
    pub fn on_request<B: Body>(&self, request: &Request<B>) -> bool {
        let mut state = self.0.lock();
        state.is_past_head = true;
        state.is_http10 = request.version() == Version::HTTP_10;
        state.has_body = !request.body().is_end_stream();
        let mut codings = request.headers().get_all(header::TRANSFER_ENCODING).iter();
        let Some(coding) = codings.next() else { return false };
        let head = state.head.trim_ascii_start();
        let lines = head.split(|&byte| byte == b'\n').take_while(|line| !line.trim_ascii().is_empty());
        let mut names = lines.map(|line| fields::split_pair(line, b':').0);
        !coding.as_bytes().eq_ignore_ascii_case(b"chunked")
            || codings.next().is_some()
            || (head.starts_with(request.method().as_str().as_bytes())
                && names.any(|name| name.eq_ignore_ascii_case(b"content-length")))
    }

    pub fn has_body(&self) -> bool {
        self.0.lock().has_body
    }

    /// Whether the client may take the end of the connection for the end of the body.
    pub fn is_delimited_by_close(&self) -> bool {
        self.0.lock().is_http10
    }
}
