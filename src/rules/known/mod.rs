//! The built-in lists of header and cookie names. Each is a text file beside this one, which says what it is for.

/// Names and patterns between whitespace. A line that starts with `#` is a comment.
#[derive(Clone, Copy)]
pub struct List(&'static str);

impl List {
    pub fn names(self) -> impl Iterator<Item = &'static str> {
        self.0.lines().filter(|line| !line.starts_with('#')).flat_map(str::split_whitespace)
    }
}

pub const ADDRESS_HEADERS: List = List(include_str!("address-headers.txt"));
pub const CREDENTIAL_WORDS: List = List(include_str!("credential-words.txt"));
pub const EXCHANGE_HEADERS: List = List(include_str!("exchange-headers.txt"));
pub const HARMLESS_HEADERS: List = List(include_str!("harmless-headers.txt"));
pub const IGNORED_COOKIES: List = List(include_str!("ignored-cookies.txt"));
pub const NO_SECRETS: List = List(include_str!("no-secrets.txt"));
pub const PAGING_TOKENS: List = List(include_str!("paging-tokens.txt"));
pub const PLAIN_HEADERS: List = List(include_str!("plain-headers.txt"));
pub const ROUTING_HEADERS: List = List(include_str!("routing-headers.txt"));
pub const SECRET_NAMES: List = List(include_str!("secret-names.txt"));
pub const SECRET_PARAMETERS: List = List(include_str!("secret-parameters.txt"));
pub const SESSION_COOKIES: List = List(include_str!("session-cookies.txt"));
pub const TENANT_CREDENTIALS: List = List(include_str!("tenant-credentials.txt"));
pub const TRACING_HEADERS: List = List(include_str!("tracing-headers.txt"));
pub const WORKLOAD_HEADERS: List = List(include_str!("workload-headers.txt"));
