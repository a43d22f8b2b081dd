//! No parser's time grows faster than its input, up to the largest that is allowed.
//!
//! It compares a thread's CPU time at two sizes, so neither the machine's speed nor its load decides the result.

use std::time::Duration;

use cpu_time::ThreadTime;
use http::HeaderMap;
use tagcache::rules::graphql::Analysis;

use super::parsers::every_parser;

const MAX_HEAD: usize = 64 << 10;
const MAX_URI: usize = 16 << 10;
const MAX_QUERY_BODY: usize = 64 << 10;
const MAX_WEBHOOK_BODY: usize = 16 << 20;
const GROWTH: usize = 16;
/// Four times what a linear parser needs, and a quarter of what a quadratic one does.
const ALLOWED_GROWTH: u32 = 64;
/// Below this, times say more about the clock than about the parser.
const NEGLIGIBLE: Duration = Duration::from_micros(200);

/// `piece` over and over, with a new number for each `#`, in at most `size` bytes.
fn repeated(piece: &str, size: usize) -> String {
    let mut text = String::new();
    let pieces = (0..).map(|number: u32| piece.replace('#', &number.to_string()));
    for piece in pieces {
        if text.len() + piece.len() > size {
            break;
        }
        text += &piece;
    }
    text
}

/// `input` makes one whose size is the largest divided by its argument.
fn assert_linear<T>(what: &str, input: impl Fn(usize) -> T, parse: impl Fn(&T)) {
    let time = |input: &T| {
        let started = ThreadTime::now();
        parse(input);
        started.elapsed()
    };
    // The first call may set up a parser's tables.
    parse(&input(2 * GROWTH));
    let (short, long) = (time(&input(GROWTH)).max(NEGLIGIBLE), time(&input(1)));
    assert!(long <= short * ALLOWED_GROWTH, "{what}: {short:?} became {long:?}");
}

#[test]
#[should_panic(expected = "became")]
fn a_quadratic_parser_is_caught() {
    let quadratic = |text: &String| {
        for (at, _) in text.match_indices('a') {
            std::hint::black_box(text[at..].bytes().filter(|byte| *byte == b'b').count());
        }
    };
    assert_linear("quadratic", |part| repeated("a", 8000 / part), quadratic);
}

#[test]
fn headers() {
    let pieces =
        ["a", "a#,", "a#=1; ", "\"", "\"a#\", ", "a=\"\\", "for=a#;", "(a#|", " ", "eyJ#.", "/../%2f"];
    for piece in pieces {
        for name in every_parser::header_names() {
            let head = |part| {
                let value = repeated(piece, MAX_HEAD / part).parse().unwrap();
                HeaderMap::from_iter([(name.clone(), value)])
            };
            assert_linear(&format!("{name}: {piece}"), head, |head| {
                every_parser::check_headers(head.clone())
            });
        }
    }
}

#[test]
fn many_or_long_header_names() {
    for (start, count, length) in
        [("x-", 2500, 16), ("x-token-", 2500, 16), ("x-tenant-", 2500, 16), ("x-", 16, 4000)]
    {
        let head = |part| {
            let names = (0..count / part).rev().map(|number| format!("{start}{part}-{number:0length$}"));
            HeaderMap::from_iter(names.map(|name| (name.parse().unwrap(), 1.into())))
        };
        assert_linear(start, head, |head| every_parser::check_headers(head.clone()));
    }
}

#[test]
fn urls_and_templates() {
    for piece in ["a", "/a#", "/", "/..", "/a/..", "%2f", "%25", ";a", ".a", "a#=1&", "{a#}", "{", "[", "a|"]
    {
        assert_linear(piece, |part| repeated(piece, MAX_URI / part), |text| every_parser::check_text(text));
    }
}

#[test]
fn graphql_requests() {
    let json = HeaderMap::from_iter([(http::header::CONTENT_TYPE, "application/json".parse().unwrap())]);
    let documents =
        ["query Q#{a} ", "{a ", "fragment F# on T{...F#} ", "{a(b:[", "\\\"\\\"\\\"", "{a @b(c:$d#)} "];
    for parameter in ["operationName&", "operationName=Q#&", "query={a}&", "extensions={}&"] {
        for piece in documents {
            let request = |part| {
                let body = format!(r#"{{"query":"{}"}}"#, repeated(piece, MAX_QUERY_BODY / part));
                (repeated(parameter, MAX_URI / part), body)
            };
            assert_linear(&format!("{parameter} {piece}"), request, |(url, body)| {
                Analysis::of_body(Some(url), &json, body.as_bytes());
                Analysis::of_url(Some(url));
            });
        }
    }
}

#[test]
fn json_bodies() {
    let shapes = [
        ("[", r#"{"id":#},"#, "0]"),
        ("", "[", ""),
        ("{", r#""member-#":0,"#, r#""id":0}"#),
        (
            r#"{"tags":["#,
            r#""a-tag-that-is-long-enough-for-the-most-tags-to-fill-half-of-the-largest-body:#","#,
            r#""a"]}"#,
        ),
        (r#"[{"id":"#, "1111111111111111", "}]"),
    ];
    for (start, piece, end) in shapes {
        let body = |part| format!("{start}{}{end}", repeated(piece, MAX_WEBHOOK_BODY / part));
        assert_linear(piece, body, |body| every_parser::check_bodies(body.as_bytes()));
    }
}
