//! A small, slow, tagged API to try the proxy on.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use http::StatusCode;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;

use crate::app;
use crate::config::Sources;

/// Makes a miss easy to tell from a hit.
const QUERY_TIME: Duration = Duration::from_millis(200);

type Titles = Arc<Mutex<BTreeMap<u32, String>>>;

/// `sources` is given the API's URL.
pub async fn run(sources: impl FnOnce(String) -> Sources) -> anyhow::Result<()> {
    let titles = (1..).zip(["Frankenstein", "Middlemarch", "Moby-Dick"].map(String::from)).collect();
    let api = Router::new()
        .route("/books", get(list))
        .route("/books/{id}", get(show).patch(rename))
        .with_state(Titles::new(Mutex::new(titles)));
    let listener = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let origin = listener.local_addr()?;
    tokio::spawn(axum::serve(listener, api).into_future());
    app::serve(sources(format!("http://{origin}")), |proxy, admin| print_guide(origin, proxy, admin)).await
}

fn print_guide(origin: SocketAddr, proxy: SocketAddr, admin: SocketAddr) {
    println!(
        r#"
A book API that takes 200 ms to answer now runs behind the proxy. In another terminal:

  # A miss, then a hit. Look at Cache-Status.
  curl -i http://{proxy}/books/1
  curl -i http://{proxy}/books/1

  # A write through the proxy invalidates the book and its list.
  curl -X PATCH -d '{{"title": "Dracula"}}' http://{proxy}/books/1
  curl -i http://{proxy}/books/1

  # A change behind the proxy's back shows once its tag is invalidated.
  curl http://{proxy}/books/2
  curl -X PATCH -d '{{"title": "Emma"}}' http://{origin}/books/2
  curl http://{proxy}/books/2
  curl -d '{{"tags": ["book:2"]}}' http://{admin}/invalidate
  curl http://{proxy}/books/2

The dashboard is at http://{admin}/. Ctrl-C stops the demo.
"#
    );
}

fn book(id: u32, title: Option<&String>) -> Response {
    let tags = [("cache-tags", format!("book:{id}"))];
    match title {
        Some(title) => (tags, Json(json!({ "id": id, "title": title }))).into_response(),
        None => (StatusCode::NOT_FOUND, tags, Json(json!({ "error": "no such book" }))).into_response(),
    }
}

async fn list(State(titles): State<Titles>) -> Response {
    let titles = titles.lock().clone();
    tokio::time::sleep(QUERY_TIME).await;
    let tags: Vec<_> = titles.keys().map(|id| format!("book:{id}")).chain(["books".to_owned()]).collect();
    let books: Vec<_> = titles.iter().map(|(id, title)| json!({ "id": id, "title": title })).collect();
    ([("cache-tags", tags.join(", "))], Json(books)).into_response()
}

async fn show(State(titles): State<Titles>, Path(id): Path<u32>) -> Response {
    let response = book(id, titles.lock().get(&id));
    tokio::time::sleep(QUERY_TIME).await;
    response
}

async fn rename(State(titles): State<Titles>, Path(id): Path<u32>, body: Bytes) -> Response {
    #[derive(Deserialize)]
    struct Change {
        title: String,
    }
    match serde_json::from_slice::<Change>(&body) {
        Ok(change) => {
            let mut titles = titles.lock();
            titles.entry(id).and_modify(|title| *title = change.title);
            book(id, titles.get(&id))
        }
        Err(error) => (StatusCode::BAD_REQUEST, Json(json!({ "error": error.to_string() }))).into_response(),
    }
}
