//! The compression libraries.

use std::io::{self, Read, Write};

use async_compression::tokio::bufread::{BrotliDecoder, GzipDecoder, ZstdDecoder};
use futures_util::TryStreamExt;
use http::Response;
use http_body::{Body as _, Frame};
use http_body_util::{BodyExt, StreamBody};
use tokio::io::AsyncRead;
use tokio_util::io::{ReaderStream, StreamReader};

use crate::net::body::{self, Body};
use crate::rules::encoding::{self, Coding};

const CHUNK: usize = 32 << 10;

/// Levels beyond these take several times as long for a few percent.
pub fn encode(body: &[u8], coding: Coding) -> io::Result<Vec<u8>> {
    match coding {
        Coding::Zstd => zstd::bulk::compress(body, 6),
        Coding::Gzip => {
            let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::new(6));
            encoder.write_all(body)?;
            encoder.finish()
        }
        Coding::Brotli => {
            let window = body.len().next_power_of_two().ilog2().clamp(16, 22);
            let mut encoder = brotli::CompressorWriter::new(Vec::new(), CHUNK, 5, window);
            encoder.write_all(body)?;
            Ok(encoder.into_inner())
        }
    }
}

/// `None` if it is broken, or decodes to more than `limit` bytes.
pub fn decode_whole(body: &[u8], coding: Coding, limit: usize) -> Option<Vec<u8>> {
    let decoder: Box<dyn Read> = match coding {
        Coding::Brotli => Box::new(brotli::Decompressor::new(body, CHUNK)),
        Coding::Zstd => Box::new(zstd::Decoder::with_buffer(body).ok()?),
        Coding::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(body)),
    };
    let mut decoded = Vec::new();
    decoder.take(limit as u64 + 1).read_to_end(&mut decoded).ok()?;
    (decoded.len() <= limit).then_some(decoded)
}

/// Turns a response into its decoded form, as a stream. A body that is cut short becomes an error.
pub fn decode(response: &mut Response<Body>, coding: Coding) {
    fn frames(decoder: impl AsyncRead + Send + 'static) -> Body {
        body::stream(StreamBody::new(ReaderStream::with_capacity(decoder, CHUNK).map_ok(Frame::data)))
    }
    encoding::relabel(response.headers_mut(), None);
    if response.body().is_end_stream() {
        return;
    }
    let encoded = std::mem::replace(response.body_mut(), body::empty());
    let encoded = StreamReader::new(encoded.into_data_stream().map_err(io::Error::other));
    macro_rules! all_members {
        ($decoder:ident) => {{
            let mut decoder = $decoder::new(encoded);
            decoder.multiple_members(true);
            frames(decoder)
        }};
    }
    *response.body_mut() = match coding {
        Coding::Brotli => all_members!(BrotliDecoder),
        Coding::Zstd => all_members!(ZstdDecoder),
        Coding::Gzip => all_members!(GzipDecoder),
    };
}
