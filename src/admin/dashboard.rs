//! The dashboard's files, built into the binary.

use axum::Router;
use axum::routing::get;
use http::header;

const FILES: [(&str, &str, &str); 7] = [
    // Browsers ask for it unbidden, and would log a refusal as an error.
    ("/favicon.ico", "image/x-icon", ""),
    ("/", "text/html; charset=utf-8", include_str!("dashboard/index.html")),
    ("/app.js", "text/javascript; charset=utf-8", include_str!("dashboard/app.js")),
    ("/charts.js", "text/javascript; charset=utf-8", include_str!("dashboard/charts.js")),
    ("/dom.js", "text/javascript; charset=utf-8", include_str!("dashboard/dom.js")),
    ("/traffic.js", "text/javascript; charset=utf-8", include_str!("dashboard/traffic.js")),
    ("/style.css", "text/css; charset=utf-8", include_str!("dashboard/style.css")),
];

const POLICY: &str = "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; base-uri 'none'";

pub fn is_static(path: &str) -> bool {
    FILES.iter().any(|(served, ..)| *served == path)
}

pub fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    FILES.into_iter().fold(Router::new(), |router, (path, media_type, content)| {
        let headers = [
            (header::CONTENT_TYPE, media_type),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        ];
        router.route(path, get((headers, content)))
    })
}
