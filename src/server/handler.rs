//! What a listener needs of whoever answers its requests.

use std::net::IpAddr;
use std::sync::Arc;

use http::{Request, Response};
use hyper::body::Incoming;

use crate::config::ProxySettings;
use crate::net::body::Body;

/// What the connection knows about a request.
#[derive(Clone, Copy, Debug)]
pub struct Client {
    pub ip: IpAddr,
    pub tls: bool,
    /// Whether another server might disagree on where its body ends.
    pub is_ambiguous: bool,
}

pub trait Handler: Send + Sync + 'static {
    /// The limits and the certificate for a new connection.
    fn terms(&self) -> (ProxySettings, Option<Arc<rustls::ServerConfig>>);

    fn handle(
        &'static self,
        request: Request<Incoming>,
        client: Client,
    ) -> impl Future<Output = Response<Body>> + Send + 'static;
}
