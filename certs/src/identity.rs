//! A certificate chain with its key, checked to belong together.

use std::{io, path::PathBuf, sync::Arc};

use rustls::{
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};

/// Why a certificate cannot be used. No variant holds key material.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file could not be read.
    #[error("cannot read {}: {cause}", path.display())]
    Read {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// There is no well-formed certificate.
    #[error("the certificate is not a PEM-encoded X.509 certificate")]
    Certificate,
    /// There is no well-formed key.
    #[error("the key is not an unencrypted PEM private key (RSA, ECDSA or Ed25519)")]
    Key,
    /// The key belongs to another certificate.
    #[error("the key does not match the certificate")]
    Mismatch,
}

/// What a server presents.
#[derive(Clone, Debug)]
pub struct Identity {
    key: Arc<CertifiedKey>,
}

impl Identity {
    pub(crate) fn from_pem(chain: &[u8], key: &[u8]) -> Result<Self, Error> {
        let chain = certificates(chain)?;
        let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| Error::Key)?;
        let key = aws_lc_rs::sign::any_supported_type(&key).map_err(|_| Error::Key)?;
        let key = CertifiedKey::new(chain, key);
        key.keys_match().map_err(|_| Error::Mismatch)?;
        Ok(Self { key: Arc::new(key) })
    }

    /// The form in which rustls takes it.
    pub fn certified_key(&self) -> Arc<CertifiedKey> {
        self.key.clone()
    }
}

/// Every certificate in a PEM text; at least one.
pub fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, Error> {
    let all: Vec<_> = CertificateDer::pem_slice_iter(pem)
        .collect::<Result<_, _>>()
        .map_err(|_| Error::Certificate)?;
    let well_formed = all.iter().all(|der| x509_parser::parse_x509_certificate(der).is_ok());
    if well_formed && !all.is_empty() { Ok(all) } else { Err(Error::Certificate) }
}
