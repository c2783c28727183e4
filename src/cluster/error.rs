//! Why a call failed, in words that never hold a body.

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The API server looked, and the object is not there.
    #[error("not found (404)")]
    NotFound,
    #[error("{message} ({code})")]
    Refused { code: u16, message: String },
    #[error("{0}")]
    Unreachable(String),
}

impl Error {
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::NotFound => Some(404),
            Self::Refused { code, .. } => Some(*code),
            Self::Unreachable(_) => None,
        }
    }

    /// Somebody else wrote first. Looking again cures it.
    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }

    /// A conflict that a live read has shown, before any write could meet it.
    pub fn out_of_date() -> Self {
        Self::Refused { code: 409, message: "the cache is behind".to_owned() }
    }

    pub fn timed_out() -> Self {
        Self::Unreachable("no answer in time".to_owned())
    }

    /// For the write of a Secret, which a validator's message could quote.
    pub(super) fn without_message(self) -> Self {
        match self {
            Self::Refused { code, .. } => {
                let status = http::StatusCode::from_u16(code)
                    .ok()
                    .and_then(|status| status.canonical_reason());
                Self::Refused { code, message: status.unwrap_or("refused").to_owned() }
            }
            other => other,
        }
    }
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        match error {
            // A missing CRD or a confused proxy gives 404 too, but names no object.
            kube::Error::Api(status)
                if status.code == 404
                    && status.details.as_ref().is_some_and(|details| !details.name.is_empty()) =>
            {
                Self::NotFound
            }
            kube::Error::Api(status) => {
                Self::Refused { code: status.code, message: status.message }
            }
            // The decoder's message can quote the body.
            kube::Error::SerdeError(_) => {
                Self::Unreachable("the answer is not a Kubernetes object".to_owned())
            }
            other => Self::Unreachable(anyhow::Error::from(other).root_cause().to_string()),
        }
    }
}
