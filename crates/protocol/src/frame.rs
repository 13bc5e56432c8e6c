//! The size that precedes every request and response.

pub const SIZE_PREFIX_BYTES: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    #[error("the bytes look like HTTP, but this listener speaks the Kafka protocol")]
    Http,
    #[error("the bytes look like a TLS handshake, but this listener expects none")]
    Tls,
    #[error("a frame cannot have a size of {0}")]
    Negative(i32),
    #[error("a frame of {size} bytes is over the limit of {max}")]
    TooLarge { size: usize, max: usize },
}

/// The size of the frame that follows `prefix`.
pub fn frame_size(prefix: [u8; SIZE_PREFIX_BYTES], max: usize) -> Result<usize, FrameError> {
    let claimed = i32::from_be_bytes(prefix);
    let size = usize::try_from(claimed).map_err(|_| FrameError::Negative(claimed))?;
    if size <= max {
        return Ok(size);
    }
    Err(match &prefix {
        b"GET " | b"HEAD" | b"POST" | b"PUT " | b"DELE" | b"CONN" | b"OPTI" | b"TRAC" | b"PATC"
        | b"PRI " => FrameError::Http,
        [0x16, 0x03, ..] => FrameError::Tls,
        _ => FrameError::TooLarge { size, max },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refused_size_names_its_likely_cause() {
        let size = |prefix| frame_size(prefix, 256);
        assert_eq!(size([0, 0, 1, 0]), Ok(256));
        assert_eq!(size([0, 0, 1, 1]), Err(FrameError::TooLarge { size: 257, max: 256 }));
        assert_eq!(size([0xff; 4]), Err(FrameError::Negative(-1)));
        assert_eq!(size(*b"GET "), Err(FrameError::Http));
        assert_eq!(size([0x16, 3, 1, 2]), Err(FrameError::Tls));
    }
}
