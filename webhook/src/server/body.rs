//! Reads a request's body within the limits on its size and on all bytes in flight.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use http_body_util::BodyExt;

use super::pool::Lease;
use crate::request::MAX_BYTES;

/// Enough of a review to find its uid, which the API server writes first.
const HEAD_BYTES: usize = 4096;
/// What a request costs before its first byte, so that empty ones are bounded in number too.
const OVERHEAD_BYTES: usize = 4096;

const RESERVED_BYTES: usize = 2 << 20;

pub enum Unread {
    /// Holds the beginning.
    TooLarge(Vec<u8>),
    Broken,
}

/// Bytes are charged to `share` as they arrive: a declared length is only a claim.
pub async fn read(
    mut body: Body,
    share: &mut Lease,
    patience: Duration,
) -> Result<Vec<u8>, Unread> {
    let declared = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
    let limit = if declared > MAX_BYTES { HEAD_BYTES } else { MAX_BYTES };
    // Pages that are never written cost nothing, while growing by steps leaves a trail of buffers.
    let mut bytes = Vec::with_capacity(declared.min(limit).min(RESERVED_BYTES));
    share.grow(OVERHEAD_BYTES);

    while let Some(frame) = body.frame().await {
        let Ok(chunk) = frame.map_err(|_| Unread::Broken)?.into_data() else { continue };
        share.grow(chunk.len());
        let too_large = bytes.len() + chunk.len() > limit;
        if !too_large || bytes.len() < HEAD_BYTES {
            bytes.extend_from_slice(&chunk);
        }
        if too_large {
            tokio::spawn(tokio::time::timeout(patience, discard(body)));
            bytes.truncate(HEAD_BYTES);
            return Err(Unread::TooLarge(bytes));
        }
    }
    Ok(bytes)
}

/// Closing on a caller that is still sending would reset the connection, and lose the refusal.
async fn discard(mut body: Body) {
    while let Some(Ok(_)) = body.frame().await {}
}
