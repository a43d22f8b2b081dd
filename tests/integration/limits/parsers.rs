//! Seeded properties of the parsers.

use http::{HeaderMap, HeaderName, HeaderValue};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tagcache::invalidation::{purge, webhook};
use tagcache::model::{CanonicalPath, KeyBuilder, TagList, tag};
use tagcache::rules::directives::Directives;
use tagcache::rules::encoding::{self, Coding};
use tagcache::rules::range::{self, Selection};
use tagcache::template::Template;

#[path = "../../../fuzz/src/lib.rs"]
pub mod every_parser;

fn headers(name: &'static str, value: &str) -> HeaderMap {
    HeaderMap::from_iter([(
        HeaderName::from_static(name),
        HeaderValue::from_bytes(value.as_bytes()).unwrap(),
    )])
}

const HEADER_SOUP: &str =
    r#"(max-age|private|bytes|gzip|for|q|W/|eyJ|~tc-br|tagcache|[0-9]{1,22}|[-=,;"\\ .*+/%{}|()é\n]){0,24}"#;

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_parser_panics_or_breaks_its_contract(soup in HEADER_SOUP, noise in any::<Vec<u8>>()) {
        every_parser::check(soup.as_bytes());
        every_parser::check(&noise);
    }

    #[test]
    fn a_directive_counts_in_any_case_and_company_but_not_inside_quotes(
        name in "(?i-u)max-age", seconds in 0..1_000_000_u64, other in "x[a-z]{0,5}", quoted in "[a-z0-9=, -]{0,30}",
    ) {
        let value = format!("{other}=\"max-age=0, private, {quoted}\" , {name}={seconds},{other}");
        let expected = Directives { max_age: Some(seconds), ..Directives::default() };
        prop_assert_eq!(Directives::cache_control(&headers("cache-control", &value)), expected);
    }

    #[test]
    fn a_range_selects_the_bytes_that_it_names(first in 0..40_usize, last in 0..40_usize, length in 1..30_usize) {
        let named: Vec<_> = (0..length).filter(|at| (first..=last).contains(at)).collect();
        let request = [(http::header::RANGE, format!("bytes={first}-{last}").parse().unwrap())].into_iter().collect();
        match range::ByteRange::of(&request).map_or(Selection::Whole, |range| range.select(length)) {
            Selection::Part(part) => prop_assert_eq!(Vec::from_iter(part), named),
            Selection::Unsatisfiable => prop_assert!(first >= length),
            Selection::Whole => prop_assert!(first > last),
        }
    }

    #[test]
    fn spellings_of_a_path_are_one(segments in prop::collection::vec("[a-z0-9é ]{1,6}", 1..6), suffix in "(\\.json|\\.xml)?/?") {
        let encoded: String = segments.iter().map(|segment| {
            segment.to_uppercase().bytes().fold("//./".to_owned(), |text, byte| format!("{text}%{byte:02X}"))
        }).collect();
        prop_assert_eq!(CanonicalPath::literal(&(encoded + &suffix)).as_str().to_owned(), format!("/{}", segments.join("/")));
    }

    #[test]
    fn different_parts_give_different_keys(text in "[a\\x00-\\x02]{0,600}", one in 0..600_usize, other in 0..600_usize) {
        let split_at = |at: usize| {
            let (left, right) = text.split_at(at.min(text.len()));
            KeyBuilder::default().part(left).part(right).finish()
        };
        prop_assert_eq!(split_at(one) == split_at(other), one.min(text.len()) == other.min(text.len()));
    }

    #[test]
    fn a_relabelled_etag_can_be_restored(opaque in "[a-z0-9~,-]{0,12}", coding in 0..3_usize) {
        let original = format!("\"{opaque}\"");
        let mut response = headers("etag", &original);
        encoding::relabel(&mut response, None);
        encoding::relabel(&mut response, Some(Coding::ALL[coding]));
        prop_assert_eq!(encoding::original_etags(response["etag"].as_bytes()), original.as_bytes());
    }

    #[test]
    fn a_tag_reads_the_same_from_a_header_a_webhook_a_ban_and_a_template(tags in prop::collection::vec("[!-+.-Z\\\\a-zé|-]{1,12}", 1..8)) {
        let expected: TagList = tags.iter().map(String::as_str).collect();
        prop_assert_eq!(&tagcache::rules::tags::read(&headers("xkey", &tags.join(" ,\t")), |_| true).unwrap(), &expected);
        prop_assert_eq!(&webhook::parse(serde_json::json!({ "tags": tags }).to_string().as_bytes(), &[]).unwrap().tags, &expected);

        let escape = |tag: &String| tag.chars().map(|c| if c.is_alphanumeric() { c.into() } else { format!("\\{c}") }).collect::<String>();
        let pattern = format!("(^|,)({})(,|$)", tags.iter().map(escape).collect::<Vec<_>>().join("|"));
        let banned = purge::by_method(&"BAN".parse().unwrap(), &http::Uri::default(), &headers("x-cache-tags", &pattern), &[]);
        prop_assert_eq!(&banned.unwrap(), &expected);

        let filled = Template::parse("{all}").unwrap().fill(|_| Some(vec![tags.join(",")])).unwrap().concat();
        prop_assert_eq!(&tag::split(&filled).collect::<TagList>(), &expected);
    }
}
