//! A client's connection, as the HTTP library sees it.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use http::Method;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::Slot;
use crate::rules::fields;
use crate::stall::Stall;

/// The first bytes read since the last write, which start with a request's head.
///
/// The library drops a `Content-Length` that stands beside `Transfer-Encoding` and tells nobody. That is
/// safe, but such a request is a sign of smuggling and should be refused, so the head is kept to look at.
#[derive(Default)]
pub struct RawHead(Mutex<Vec<u8>>);

impl RawHead {
    const MAX_KEPT: usize = 16 << 10;

    pub fn had_content_length(&self, method: &Method) -> bool {
        let raw = self.0.lock();
        let lines = raw.split(|&byte| byte == b'\n').take_while(|line| !line.trim_ascii().is_empty());
        let mut names = lines.map(|line| fields::split_pair(line, b':').0);
        raw.starts_with(method.as_str().as_bytes())
            && names.any(|name| name.eq_ignore_ascii_case(b"content-length"))
    }
}

/// Fails a write that the client does not take in time.
pub struct ClientStream<S> {
    pub stream: S,
    pub stall: Stall,
    /// Absent on HTTP/2.
    pub raw_head: Option<Arc<RawHead>>,
    /// Lives as long as the socket, also after an upgrade.
    pub _slot: Slot,
}

impl<S: Unpin> ClientStream<S> {
    fn write<T>(
        &mut self,
        cx: &mut Context<'_>,
        write: impl FnOnce(Pin<&mut S>, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        let poll = write(Pin::new(&mut self.stream), cx);
        self.stall
            .watch(cx, poll)
            .map(|result| result.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into())))
    }

    fn forget_head(&self) {
        if let Some(raw_head) = &self.raw_head {
            raw_head.0.lock().clear();
        }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for ClientStream<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
        if let Some(raw_head) = &self.raw_head {
            let (mut raw, read) = (raw_head.0.lock(), &buffer.filled()[before..]);
            let room = RawHead::MAX_KEPT - raw.len();
            raw.extend_from_slice(&read[..read.len().min(room)]);
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for ClientStream<S> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.forget_head();
        self.write(cx, |stream, cx| stream.poll_write(cx, bytes))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.forget_head();
        self.write(cx, |stream, cx| stream.poll_write_vectored(cx, slices))
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        // A flush with nothing to do is no progress, so it must not restart the time limit.
        match Pin::new(&mut self.stream).poll_flush(cx) {
            Poll::Pending => self.write(cx, |_, _| Poll::Pending),
            done => done,
        }
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.write(cx, |stream, cx| stream.poll_shutdown(cx))
    }
}
