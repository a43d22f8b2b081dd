//! A client's connection, as the HTTP library sees it.

use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::task::yield_now;
use tokio::time::Instant;

use super::Slot;
use super::framing::Framing;
use crate::stall::Stall;
use crate::transport::Transport;

/// After an early answer, what a client still sends is read for this long, or until it pauses for the second.
const LINGER: Duration = Duration::from_secs(30);
const LINGER_PAUSE: Duration = Duration::from_secs(1);

/// The first write after a read waits one turn of the scheduler.
#[derive(PartialEq)]
enum Turn {
    Due,
    Awaited,
    Taken,
}

/// Fails a write that the client does not take in time.
pub struct ClientStream<S: Transport> {
    stream: S,
    stall: Stall,
    /// Absent on HTTP/2, and once the connection has ended in good order.
    framing: Option<Arc<Framing>>,
    lingering_since: Option<Instant>,
    turn: Turn,
    /// Lives as long as the socket, also after an upgrade.
    _slot: Slot,
}

impl<S: Transport> Drop for ClientStream<S> {
    fn drop(&mut self) {
        // A reset is the only way to tell such a client that its body is incomplete.
        if self.framing.as_ref().is_some_and(|framing| framing.is_delimited_by_close()) {
            let _ = self.stream.socket().set_zero_linger();
        }
    }
}

impl<S: Transport> ClientStream<S> {
    pub fn new(stream: S, timeout: Duration, framing: Option<Arc<Framing>>, slot: Slot) -> Self {
        Self {
            stream,
            stall: Stall::new(timeout),
            framing,
            lingering_since: None,
            turn: Turn::Taken,
            _slot: slot,
        }
    }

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

    /// Closing on unread bytes resets the connection, which can cost the client the answer that refused them.
    fn poll_linger(&mut self, cx: &mut Context<'_>, since: Instant) -> Poll<()> {
        let mut scratch = [0; 8192];
        while since.elapsed() < LINGER {
            let mut discarded = ReadBuf::new(&mut scratch);
            let poll = Pin::new(&mut self.stream).poll_read(cx, &mut discarded);
            if !matches!(ready!(self.stall.watch(cx, poll)), Ok(Ok(()))) || discarded.filled().is_empty() {
                break;
            }
        }
        Poll::Ready(())
    }

    /// Lets the other connections that are ready prepare their responses first. Sent in a burst, they find the
    /// kernel's code in the processor's cache and their reader awake, which makes hits a third faster.
    fn poll_turn(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.turn == Turn::Due {
            self.turn = Turn::Awaited;
            ready!(pin!(yield_now()).poll(cx));
        }
        self.turn = Turn::Taken;
        Poll::Ready(())
    }
}

impl<S: Transport> AsyncRead for ClientStream<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
        let bytes = &buffer.filled()[before..];
        if bytes.is_empty() && self.turn != Turn::Taken {
            // At the end hyper drops the response, although the client may have closed only its sending side.
            self.turn = Turn::Taken;
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        if let Some(framing) = &self.framing {
            framing.on_read(bytes);
            if self.turn == Turn::Taken {
                self.turn = Turn::Due;
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: Transport> AsyncWrite for ClientStream<S> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if let Some(framing) = &self.framing {
            framing.on_write();
        }
        ready!(self.poll_turn(cx));
        self.write(cx, |stream, cx| stream.poll_send(cx, slices))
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
        if self.lingering_since.is_none() {
            ready!(self.write(cx, |stream, cx| stream.poll_shutdown(cx)))?;
            self.lingering_since =
                self.framing.take().filter(|framing| framing.has_body()).map(|_| Instant::now());
            self.stall = Stall::new(LINGER_PAUSE);
        }
        self.lingering_since.map_or(Poll::Ready(()), |since| self.poll_linger(cx, since)).map(Ok)
    }
}
