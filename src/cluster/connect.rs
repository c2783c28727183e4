//! From a kubeconfig to a client, again whenever its files change.

use std::{
    fs,
    hash::{DefaultHasher, Hash, Hasher},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};
use tokio::sync::watch;

use super::Cluster;
use crate::process::Process;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const RELOAD_INTERVAL: Duration = Duration::from_secs(2);

/// The way into one cluster.
pub struct Access {
    name: &'static str,
    kubeconfig: Option<PathBuf>,
    fingerprint: u64,
    client: watch::Sender<Client>,
    /// The context's namespace, or the pod's.
    pub namespace: String,
}

impl Access {
    /// Without a file, looks where kubectl would, and then for a pod's service account.
    pub async fn open(name: &'static str, kubeconfig: Option<PathBuf>) -> Result<Self> {
        let open = async {
            let (config, fingerprint) = load(kubeconfig.as_ref()).await?;
            anyhow::Ok((config.default_namespace.clone(), fingerprint, Client::try_from(config)?))
        };
        let (namespace, fingerprint, client) =
            open.await.with_context(|| format!("no way into the {name} cluster"))?;
        Ok(Self { name, kubeconfig, fingerprint, client: watch::Sender::new(client), namespace })
    }

    /// The cluster, whose client follows the kubeconfig and the files that it names.
    pub fn follow(self, process: &mut Process) -> Cluster {
        let cluster = Cluster::new(self.name, self.client.subscribe());
        process.task("kubeconfig", self.keep_reloading());
        cluster
    }

    async fn keep_reloading(mut self) {
        let mut failing = false;
        loop {
            tokio::time::sleep(RELOAD_INTERVAL).await;
            let result = self.reload().await;
            if let (Err(error), false) = (&result, failing) {
                tracing::error!(
                    cluster = self.name,
                    "keeping the last good credentials: {error:#}"
                );
            }
            failing = result.is_err();
        }
    }

    async fn reload(&mut self) -> Result<()> {
        let (config, fingerprint) = load(self.kubeconfig.as_ref()).await?;
        if fingerprint != self.fingerprint {
            self.client.send_replace(config.try_into()?);
            self.fingerprint = fingerprint;
            tracing::info!(cluster = self.name, "credentials changed; reconnecting");
        }
        Ok(())
    }
}

async fn load(path: Option<&PathBuf>) -> Result<(Config, u64)> {
    let mut hasher = DefaultHasher::new();
    let mut config = match path.map_or_else(Kubeconfig::read, Kubeconfig::read_from) {
        Ok(kubeconfig) => {
            // A `Value` hashes alike in whatever order its maps were filled.
            serde_json::to_value(&kubeconfig)?.hash(&mut hasher);
            let config =
                Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
            let auth = &config.auth_info;
            for file in
                [&auth.token_file, &auth.client_certificate, &auth.client_key].into_iter().flatten()
            {
                fs::read(file).with_context(|| format!("cannot read {file}"))?.hash(&mut hasher);
            }
            config
        }
        // kube rereads a pod's token by itself, long before it expires.
        Err(_)
            if path.is_none()
                && let Ok(in_cluster) = Config::incluster() =>
        {
            in_cluster
        }
        // The parser's own message would quote the file, token and all.
        Err(KubeconfigError::Parse(_)) => {
            return Err(anyhow!("the kubeconfig is not valid YAML, or not a kubeconfig"));
        }
        Err(error) => return Err(anyhow!("{error}; pass --kubeconfig, or set KUBECONFIG")),
    };
    config.root_cert.hash(&mut hasher);
    config.connect_timeout = Some(CONNECT_TIMEOUT);
    // Its retries add up to minutes. Callers retry, each with its own backoff.
    config.default_retry = false;
    Ok((config, hasher.finish()))
}
