//! A certificate and key that something else keeps in files.

use std::{
    fs,
    path::{Path, PathBuf},
};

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

    /// Reads what they hold now.
    ///
    /// # Errors
    /// When one is unreadable or broken, or they do not belong together.
    pub fn load(&self) -> Result<Identity, Error> {
        Identity::from_pem(&read(&self.certificate)?, &read(&self.key)?)
    }
}

fn read(path: &Path) -> Result<Vec<u8>, Error> {
    fs::read(path).map_err(|cause| Error::Read { path: path.to_owned(), cause })
}
