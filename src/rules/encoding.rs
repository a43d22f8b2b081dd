//! Content codings: which one a client gets, and the validator of each.

use http::{HeaderMap, HeaderName, HeaderValue, header};

use super::fields;

/// Below this, headers outweigh what compression saves.
const MIN_COMPRESSIBLE: u64 = 256;
/// Starts what is added to a strong entity tag for a coding that the origin did not send.
const ETAG_MARK: &str = "~tc-";

/// In order of preference. The value indexes an entry's compressed forms.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Coding {
    Brotli,
    Zstd,
    Gzip,
}

impl Coding {
    pub const ALL: [Self; 3] = [Self::Brotli, Self::Zstd, Self::Gzip];

    pub fn name(self) -> &'static str {
        match self {
            Self::Brotli => "br",
            Self::Zstd => "zstd",
            Self::Gzip => "gzip",
        }
    }

    fn named(name: &[u8]) -> Option<Self> {
        let name = if name.eq_ignore_ascii_case(b"x-gzip") { b"gzip" } else { name };
        Self::ALL.into_iter().find(|coding| name.eq_ignore_ascii_case(coding.name().as_bytes()))
    }

    /// The coding of a response, if it has exactly one and that can be decoded.
    pub fn of(response: &HeaderMap) -> Option<Self> {
        let mut codings = fields::members(response, header::CONTENT_ENCODING);
        codings.next().filter(|_| codings.next().is_none()).and_then(Self::named)
    }
}

/// How much a client wants each coding, from 0 for not at all to 1.
#[derive(Debug, Default)]
pub struct Accepted([f32; 3]);

impl Accepted {
    pub fn of(request: &HeaderMap) -> Self {
        let mut named = [None; 3];
        let mut others = 0.0;
        for member in fields::members(request, header::ACCEPT_ENCODING) {
            let (name, parameter) = fields::split_pair(member, b';');
            let weight = parameter.map_or(1.0, weight);
            match Coding::named(name) {
                Some(coding) => named[coding as usize] = Some(weight),
                None if name == b"*" => others = weight,
                None => {}
            }
        }
        Self(named.map(|weight| weight.unwrap_or(others)))
    }

    pub fn includes(&self, coding: Coding) -> bool {
        self.0[coding as usize] > 0.0
    }

    pub fn best(&self) -> Option<Coding> {
        let better = |a: Coding, b: Coding| if self.0[b as usize] > self.0[a as usize] { b } else { a };
        Coding::ALL.into_iter().filter(|coding| self.includes(*coding)).reduce(better)
    }
}

fn weight(parameter: &[u8]) -> f32 {
    let value = fields::split_pair(parameter, b'=').1.and_then(|value| str::from_utf8(value).ok());
    value.and_then(|value| value.parse().ok()).unwrap_or(0.0)
}

/// Removes from `Accept-Encoding` what the cache could not decode, so that one entry serves everyone.
pub fn restrict_to_decodable(request: &mut HeaderMap) {
    let decodable = |member: &&[u8]| Coding::named(fields::split_pair(member, b';').0).is_some();
    let members = || fields::members(request, header::ACCEPT_ENCODING);
    if members().all(|member| decodable(&member)) {
        return;
    }
    let kept = members().filter(decodable).collect::<Vec<_>>().join(&b", "[..]);
    let kept = HeaderValue::from_bytes(&kept).ok().filter(|value| !value.is_empty());
    request.insert(header::ACCEPT_ENCODING, kept.unwrap_or(HeaderValue::from_static("identity")));
}

/// Whether a header holds a checksum of the encoded bytes.
pub fn is_digest(name: &HeaderName) -> bool {
    matches!(name.as_str(), "content-md5" | "content-digest" | "repr-digest" | "digest")
}

/// Whether the body can be decoded and encoded without making its headers untrue.
pub fn is_transformable(response: &HeaderMap) -> bool {
    !response.keys().any(is_digest)
        && (!response.contains_key(header::CONTENT_ENCODING) || Coding::of(response).is_some())
}

pub fn is_worth_compressing(response: &HeaderMap, length: Option<u64>) -> bool {
    let media_type = fields::media_type(response);
    let suffixes: [&[u8]; 7] = [b"json", b"xml", b"javascript", b"yaml", b"graphql", b"wasm", b"msgpack"];
    length.is_none_or(|length| length >= MIN_COMPRESSIBLE)
        && (media_type.starts_with(b"text/") || suffixes.iter().any(|suffix| media_type.ends_with(suffix)))
}

/// Changes the headers to describe the same content in `coding`, or decoded.
pub fn relabel(response: &mut HeaderMap, coding: Option<Coding>) {
    response.remove(header::CONTENT_LENGTH);
    match coding {
        Some(coding) => response.insert(header::CONTENT_ENCODING, HeaderValue::from_static(coding.name())),
        None => response.remove(header::CONTENT_ENCODING),
    };
    // A strong tag names exact bytes, so each coding gets its own. A weak one may be shared.
    if let Some(etag) = response.get_mut(header::ETAG)
        && let [b'"', .., b'"'] = etag.as_bytes()
    {
        let mut marked = original_etags(etag.as_bytes());
        marked.pop();
        marked.extend([ETAG_MARK, coding.map_or("identity", Coding::name), "\""].map(str::as_bytes).concat());
        if let Ok(marked) = HeaderValue::from_maybe_shared(bytes::Bytes::from(marked)) {
            *etag = marked;
        }
    }
}

/// Takes the marks of [`relabel`] off each entity tag in a list.
pub fn original_etags(list: &[u8]) -> Vec<u8> {
    let mut original = Vec::with_capacity(list.len() + 16);
    for piece in list.split_inclusive(|&byte| byte == b'"') {
        let unmarked = Coding::ALL.map(Coding::name).into_iter().chain(["identity"]).find_map(|name| {
            piece.strip_suffix(b"\"")?.strip_suffix(name.as_bytes())?.strip_suffix(ETAG_MARK.as_bytes())
        });
        original.extend_from_slice(unmarked.unwrap_or(piece));
        original.extend(unmarked.map(|_| b'"'));
    }
    original
}

/// Gives the origin back its own entity tags, so that `If-Match` works whichever coding the client got.
pub fn restore_etags(request: &mut HeaderMap) {
    for name in [header::IF_MATCH, header::IF_NONE_MATCH] {
        if let header::Entry::Occupied(mut lines) = request.entry(name) {
            for line in lines.iter_mut() {
                if let Ok(original) = HeaderValue::from_bytes(&original_etags(line.as_bytes())) {
                    *line = original;
                }
            }
        }
    }
}

pub fn vary_on_encoding(response: &mut HeaderMap) {
    if !fields::members(response, header::VARY).any(|name| name.eq_ignore_ascii_case(b"accept-encoding")) {
        response.append(header::VARY, HeaderValue::from_static("accept-encoding"));
    }
}
