//! Whether the API server trusts the webhook's certificate, and will go on doing so.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use jiff::Timestamp;
use k8s_openapi::api::{apps::v1::DeploymentSpec, core::v1::PodSpec};
use rustls::{
    ClientConfig, RootCertStore,
    client::{WebPkiServerVerifier, danger::ServerCertVerifier},
    pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject},
};
use tokio::{net::TcpStream, time::timeout};
use tokio_rustls::TlsConnector;

use super::{Doctor, Finding};
use crate::{admission::Webhook, cluster::Resource};

const DEADLINE: Duration = Duration::from_secs(5);
/// Whatever renews a certificate has had many chances by then.
const LAST_PART_OF_LIFE: i64 = 6;
const MOST_NOTICE_SECONDS: i64 = 14 * 24 * 3600;
const RENEW: &str = "for self-managed certificates read the webhook's log; otherwise renew it, and correct the caBundle";

type Chain = Vec<CertificateDer<'static>>;

impl Doctor<'_> {
    pub(super) async fn certificate(&self, webhooks: &[Webhook]) -> Result<Finding> {
        let mut expiry = None;
        for webhook in webhooks {
            let host = ServerName::try_from(webhook.host().unwrap_or_default())?;
            let authorities = pem(webhook.ca_bundle());
            let verifier = verifier(&authorities)
                .with_context(|| format!("{} has no usable caBundle; {RENEW}", webhook.name))?;
            let untrusted = || format!("{} does not trust it; {RENEW}", webhook.name);
            let chain =
                match presented(webhook, &host, verifier.clone()).await.with_context(untrusted)? {
                    Some(chain) => chain,
                    None => self.stored_chain().await?,
                };
            let Some((leaf, rest)) = chain.split_first() else {
                return Ok(Finding::Skipped(
                    "it is in no Secret, and the webhook cannot be reached from here".to_owned(),
                ));
            };
            verifier
                .verify_server_cert(leaf, rest, &host, &[], UnixTime::now())
                .with_context(untrusted)?;
            expiry = Some(lasts(leaf).context("it is near its end")?);
            // A retired CA stays in the bundle for a while, so one that lasts is enough.
            ensure!(
                authorities.iter().any(|authority| lasts(authority).is_ok()),
                "its CA is near its end; {RENEW}"
            );
        }
        Ok(Finding::Fine(format!("it is trusted, and expires at {}", expiry.unwrap_or_default())))
    }

    /// From the Secret that the webhook's pods mount, or else from the self-managed one.
    async fn stored_chain(&self) -> Result<Chain> {
        let (home, namespace) = (&self.site.home, &self.site.namespace);
        let deployment = home
            .get(&Resource::DEPLOYMENTS.at(namespace, &format!("{}-webhook", self.name)))
            .await?;
        let pod = deployment.and_then(|found| found.spec.parse::<DeploymentSpec>()?.template.spec);
        let name =
            pod.and_then(mounted_secret).unwrap_or_else(|| format!("{}-webhook-tls", self.name));
        let secret = home.get(&Resource::SECRETS.at(namespace, &name)).await?;
        Ok(secret
            .and_then(|secret| secret.secret_data().remove("tls.crt"))
            .map(|text| pem(&text))
            .unwrap_or_default())
    }
}

fn mounted_secret(pod: PodSpec) -> Option<String> {
    pod.volumes?.into_iter().find(|volume| volume.name == "tls")?.secret?.secret_name
}

fn pem(text: &[u8]) -> Chain {
    CertificateDer::pem_slice_iter(text).flatten().collect()
}

fn verifier(authorities: &Chain) -> Result<Arc<WebPkiServerVerifier>> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(authorities.iter().cloned());
    Ok(WebPkiServerVerifier::builder_with_provider(roots.into(), hostmark_certs::provider())
        .build()?)
}

/// What a webhook that is registered by URL shows. `None` if it cannot be reached from here.
async fn presented(
    webhook: &Webhook,
    host: &ServerName<'static>,
    verifier: Arc<WebPkiServerVerifier>,
) -> Result<Option<Chain>> {
    let Some(url) = webhook.url() else { return Ok(None) };
    let config = ClientConfig::builder_with_provider(hostmark_certs::provider())
        .with_safe_default_protocol_versions()?
        .with_webpki_verifier(verifier)
        .with_no_client_auth();
    let handshake = async {
        let stream = TcpStream::connect((&*host.to_str(), url.port_u16().unwrap_or(443))).await?;
        TlsConnector::from(Arc::new(config)).connect(host.clone(), stream).await
    };
    match timeout(DEADLINE, handshake).await {
        Ok(Ok(stream)) => Ok(stream.get_ref().1.peer_certificates().map(<[_]>::to_vec)),
        Ok(Err(error)) if error.kind() == std::io::ErrorKind::InvalidData => Err(error.into()),
        _ => Ok(None),
    }
}

/// When it expires, unless that is soon.
fn lasts(certificate: &CertificateDer<'_>) -> Result<Timestamp> {
    let (_, parsed) = x509_parser::parse_x509_certificate(certificate)
        .map_err(|_| anyhow!("it cannot be read"))?;
    let (start, end) =
        (parsed.validity().not_before.timestamp(), parsed.validity().not_after.timestamp());
    let (notice, expiry) = (
        ((end - start) / LAST_PART_OF_LIFE).min(MOST_NOTICE_SECONDS),
        Timestamp::from_second(end.min(Timestamp::MAX.as_second()))?,
    );
    ensure!(Timestamp::now().as_second() + notice < end, "it expires at {expiry}; {RENEW}");
    Ok(expiry)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_certificate_with_no_end_lasts() {
        let mut params = rcgen::CertificateParams::default();
        params.not_after = rcgen::date_time_ymd(9999, 12, 31);
        let certificate = params.self_signed(&rcgen::KeyPair::generate().unwrap()).unwrap();
        assert!(lasts(certificate.der()).unwrap().to_string().starts_with("9999-12-"));
    }
}
