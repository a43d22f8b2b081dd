//! GraphQL over HTTP: whether a request only reads, and whether a response has errors.

use apollo_parser::Parser;
use apollo_parser::cst::{Definition, OperationDefinition};
use http::{HeaderMap, header};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::fields;

const MAX_DEPTH: usize = 100;
/// The query parameters by which a request can name a stored operation, which cannot be told.
const STORED_OPERATION: [&str; 5] = ["documentId", "doc_id", "id", "queryId", "operationId"];

/// Any other field may name a stored operation, which cannot be told.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Call {
    query: String,
    #[serde(rename = "operationName")]
    operation_name: Option<String>,
    #[serde(rename = "variables")]
    _variables: Option<IgnoredAny>,
    #[serde(rename = "extensions")]
    _extensions: Option<IgnoredAny>,
}

/// Whether a GET with this query string certainly runs only a query.
pub fn url_only_reads(query: Option<&str>) -> bool {
    let documents = values(query, &["query"]);
    let names = values(query, &["operationName"]);
    match (&documents[..], &names[..]) {
        ([document], [] | [_]) => {
            !names_a_stored_operation(query) && selects_a_query(document, names.first().map(String::as_str))
        }
        _ => false,
    }
}

/// Whether a request with this body certainly runs only queries. Some servers let the URL override the body.
pub fn body_only_reads(query: Option<&str>, headers: &HeaderMap, body: &[u8]) -> bool {
    if headers.contains_key(header::CONTENT_ENCODING)
        || names_a_stored_operation(query)
        || !values(query, &["query", "extensions"]).is_empty()
    {
        return false;
    }
    let names_in_url = values(query, &["operationName"]);
    let reads = |document: &str, name: Option<&str>| {
        selects_a_query(document, name)
            && names_in_url.iter().all(|name| selects_a_query(document, Some(name)))
    };
    let call_reads = |call: &Call| reads(&call.query, call.operation_name.as_deref());
    match &fields::media_type(headers)[..] {
        b"application/graphql" => str::from_utf8(body).is_ok_and(|document| reads(document, None)),
        b"application/json" | b"application/graphql+json" if body.trim_ascii_start().starts_with(b"[") => {
            serde_json::from_slice::<Vec<Call>>(body)
                .is_ok_and(|batch| !batch.is_empty() && batch.iter().all(call_reads))
        }
        b"application/json" | b"application/graphql+json" => {
            serde_json::from_slice(body).is_ok_and(|call| call_reads(&call))
        }
        _ => false,
    }
}

fn names_a_stored_operation(query: Option<&str>) -> bool {
    !values(query, &STORED_OPERATION).is_empty()
}

/// The decoded values of the parameters with these names.
fn values(query: Option<&str>, names: &[&str]) -> Vec<String> {
    let pairs = form_urlencoded::parse(query.unwrap_or_default().as_bytes());
    pairs.filter(|(name, _)| names.contains(&&**name)).map(|(_, value)| value.into_owned()).collect()
}

fn selects_a_query(document: &str, name: Option<&str>) -> bool {
    let tree = Parser::new(document).recursion_limit(MAX_DEPTH).parse();
    if tree.errors().next().is_some() {
        return false;
    }
    let name = name.filter(|name| !name.is_empty());
    let is_selected = |operation: &OperationDefinition| {
        name.is_none_or(|name| operation.name().is_some_and(|own| own.text() == name))
    };
    let operations = tree.document().definitions().filter_map(|definition| match definition {
        Definition::OperationDefinition(operation) => Some(operation),
        _ => None,
    });
    let selected: Vec<_> = operations.filter(is_selected).collect();
    let is_query = |operation: &OperationDefinition| {
        operation.operation_type().is_none_or(|kind| kind.query_token().is_some())
    };
    matches!(&selected[..], [operation] if is_query(operation))
}

/// Whether a response, or any in a batch, is other than a plain result.
pub fn has_errors(response: &Value) -> bool {
    let is_clean = |result: &Value| {
        let errors = &result["errors"];
        result.is_object() && (errors.is_null() || errors.as_array().is_some_and(Vec::is_empty))
    };
    !response.as_array().map_or_else(|| is_clean(response), |batch| batch.iter().all(is_clean))
}
