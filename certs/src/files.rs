//! A certificate and key that something else keeps in files.

use std::{
    fs,
    path::{Path, PathBuf},
};

use jiff::Timestamp;

use crate::{Error, Identity};

/// The two files of an [`Identity`].
#[derive(Clone, Debug)]
pub struct Files {
    certificate: PathBuf,
    key: PathBuf,
}

impl Files {
    /// Names the files, without reading them.
    pub fn new(certificate: PathBuf, key: PathBuf) -> Self {
        Self { certificate, key }
    }

    /// Reads what they hold now, following symlinks afresh.
    ///
    /// # Errors
    /// When one is unreadable, broken or expired, or they do not belong together.
    pub fn load(&self, now: Timestamp) -> Result<Identity, Error> {
        let attempt = || Identity::from_pem(&read(&self.certificate)?, &read(&self.key)?);
        // The kubelet may swap both files between the two reads.
        let identity = attempt().or_else(|_| attempt())?;
        if identity.not_after() <= now {
            return Err(Error::Expired(identity.not_after()));
        }
        Ok(identity)
    }
}

pub fn read(path: &Path) -> Result<Vec<u8>, Error> {
    fs::read(path).map_err(|cause| Error::Read { path: path.to_owned(), cause })
}
