//! The one error that callers see, and its forms in gRPC.

use std::{fmt, time::Duration};

use crate::{Code, Error};

/// gRPC's own way to say when to retry.
const PUSHBACK: &str = "grpc-retry-pushback-ms";

impl Error {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code: code.into(), message: message.into(), retry_after_ms: None }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(Code::InvalidArgument, message)
    }

    pub fn limit(message: impl Into<String>) -> Self {
        Self::new(Code::LimitExceeded, message)
    }

    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(Code::Unavailable, message)
    }

    pub fn denied(message: impl Into<String>) -> Self {
        Self::new(Code::PermissionDenied, message)
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(Code::NotFound, message)
    }

    pub fn conflict(message: impl Into<String>) -> Self {
        Self::new(Code::Conflict, message)
    }

    pub fn http_status(&self) -> u16 {
        match self.code() {
            Code::InvalidArgument => 400,
            Code::Unauthenticated | Code::TokenExpired => 401,
            Code::PermissionDenied => 403,
            Code::NotFound => 404,
            Code::Conflict => 409,
            Code::LimitExceeded => 413,
            Code::RateLimited => 429,
            Code::Internal => 500,
            Code::Unavailable => 503,
        }
    }

    /// Whether the same request may succeed later.
    pub fn is_retryable(&self) -> bool {
        matches!(self.code(), Code::Unavailable | Code::Internal)
    }

    pub fn with_retry_after(self, wait: Duration) -> Self {
        let millis = wait.as_micros().div_ceil(1000).try_into().unwrap_or(u32::MAX);
        Self { retry_after_ms: Some(millis), ..self }
    }

    /// The least time to wait before trying again. Zero if the server gave no hint.
    pub fn retry_after(&self) -> Duration {
        Duration::from_millis(self.retry_after_ms().into())
    }

    /// For the header `Retry-After`.
    pub fn retry_after_seconds(&self) -> Option<u32> {
        self.retry_after_ms.map(|millis| millis.div_ceil(1000))
    }

    /// Puts the place of the fault, such as `events[3].`, before the message.
    pub fn at(mut self, place: impl fmt::Display) -> Self {
        self.message = format!("{place}{}", self.message);
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.message, self.code().as_str_name())
    }
}

impl std::error::Error for Error {}

impl From<Error> for tonic::Status {
    fn from(error: Error) -> Self {
        let code = match error.code() {
            Code::Internal => tonic::Code::Internal,
            Code::InvalidArgument => tonic::Code::InvalidArgument,
            Code::Unauthenticated | Code::TokenExpired => tonic::Code::Unauthenticated,
            Code::PermissionDenied => tonic::Code::PermissionDenied,
            Code::NotFound => tonic::Code::NotFound,
            // What tonic itself answers to an oversized message.
            Code::LimitExceeded => tonic::Code::OutOfRange,
            Code::Unavailable => tonic::Code::Unavailable,
            Code::Conflict => tonic::Code::FailedPrecondition,
            Code::RateLimited => tonic::Code::ResourceExhausted,
        };
        let mut status = Self::new(code, error.message);
        if let Some(millis) = error.retry_after_ms {
            status.metadata_mut().insert(PUSHBACK, millis.into());
        }
        status
    }
}

impl From<tonic::Status> for Error {
    fn from(status: tonic::Status) -> Self {
        let code = match status.code() {
            tonic::Code::Internal => Code::Internal,
            tonic::Code::InvalidArgument => Code::InvalidArgument,
            tonic::Code::Unauthenticated => Code::Unauthenticated,
            tonic::Code::PermissionDenied => Code::PermissionDenied,
            tonic::Code::NotFound | tonic::Code::Unimplemented => Code::NotFound,
            tonic::Code::OutOfRange => Code::LimitExceeded,
            tonic::Code::FailedPrecondition => Code::Conflict,
            // With a source, it is the transport's own complaint.
            tonic::Code::ResourceExhausted if std::error::Error::source(&status).is_none() => {
                Code::RateLimited
            }
            // Broken connections surface under several codes.
            _ => Code::Unavailable,
        };
        let pushback = status.metadata().get(PUSHBACK);
        let retry_after_ms = pushback.and_then(|millis| millis.to_str().ok()?.parse().ok());
        Self { retry_after_ms, ..Self::new(code, status.message()) }
    }
}
