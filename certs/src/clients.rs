//! Authenticates the API server by its client certificate.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, PoisonError, RwLock},
};

use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, RootCertStore, SignatureScheme,
    client::danger::HandshakeSignatureValid,
    pki_types::{CertificateDer, UnixTime},
    server::{
        WebPkiClientVerifier,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
};

use crate::{Error, files, identity};

/// Demands a certificate from the CAs in a file, and optionally one of a few common names.
///
/// The names matter when the CA is the cluster's own, which also signs for users and kubelets.
#[derive(Debug)]
pub struct ClientAuth {
    ca_file: PathBuf,
    names: Vec<String>,
    chains: RwLock<Arc<dyn ClientCertVerifier>>,
}

impl ClientAuth {
    /// With no `names`, any certificate from those CAs will do.
    ///
    /// # Errors
    /// When the file is unreadable or holds no certificate.
    pub fn new(ca_file: PathBuf, names: Vec<String>) -> Result<Self, Error> {
        Ok(Self { chains: verifier(&ca_file)?.into(), ca_file, names })
    }

    /// Reads the file again.
    ///
    /// # Errors
    /// As for [`new`](Self::new). The CAs read before stay in use.
    pub fn reload(&self) -> Result<(), Error> {
        let fresh = verifier(&self.ca_file)?;
        *self.chains.write().unwrap_or_else(PoisonError::into_inner) = fresh;
        Ok(())
    }

    fn chains(&self) -> Arc<dyn ClientCertVerifier> {
        self.chains.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn is_named(&self, der: &[u8]) -> bool {
        identity::parse(der).is_ok_and(|certificate| {
            let mut names =
                certificate.subject().iter_common_name().filter_map(|name| name.as_str().ok());
            names.any(|name| self.names.iter().any(|allowed| allowed == name))
        })
    }
}

fn verifier(ca_file: &Path) -> Result<Arc<dyn ClientCertVerifier>, Error> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(identity::certificates(&files::read(ca_file)?)?);
    let builder = WebPkiClientVerifier::builder_with_provider(roots.into(), crate::provider());
    builder.build().map_err(|_| Error::Certificate)
}

impl ClientCertVerifier for ClientAuth {
    /// None, since the CAs can change. A client then sends the certificate that it has.
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        let verified = self.chains().verify_client_cert(leaf, intermediates, now)?;
        if self.names.is_empty() || self.is_named(leaf) {
            Ok(verified)
        } else {
            Err(CertificateError::ApplicationVerificationFailure.into())
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.chains().verify_tls12_signature(message, leaf, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.chains().verify_tls13_signature(message, leaf, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chains().supported_verify_schemes()
    }
}
