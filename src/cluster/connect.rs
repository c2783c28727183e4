//! From a kubeconfig to a client, again whenever its files change.

use std::{
    fs,
    hash::{DefaultHasher, Hash, Hasher},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use http::Uri;
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};
use tokio::sync::watch;

use super::Cluster;
use crate::process::Process;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const RELOAD_INTERVAL: Duration = Duration::from_secs(2);

/// A client, which pools its connections, and what it was made from.
pub struct Connection {
    pub client: Client,
    config: Config,
}

impl Connection {
    fn open(config: Config) -> Result<Self> {
        Ok(Self { client: config.clone().try_into()?, config })
    }

    fn with_url(&self, url: &Uri) -> Result<Self> {
        ensure!(
            url.scheme() == self.config.cluster_url.scheme(),
            "its scheme is not the kubeconfig's"
        );
        let mut config = self.config.clone();
        config.cluster_url = url.clone();
        Self::open(config)
    }
}

impl Cluster {
    /// Another server that takes the same credentials, and the endless task that keeps them so.
    pub fn sibling(&self, url: &str) -> Result<(Self, impl Future<Output = ()> + use<>)> {
        let (mut origin, uri) = (self.connection.clone(), url.parse()?);
        let (sender, connection) = watch::channel(origin.borrow_and_update().with_url(&uri)?);
        let follow = async move {
            while origin.changed().await.is_ok() {
                match origin.borrow_and_update().with_url(&uri) {
                    Ok(fresh) => _ = sender.send_replace(fresh),
                    Err(error) => {
                        tracing::error!(%uri, "keeping the last good credentials: {error:#}");
                    }
                }
            }
        };
        let mut sibling = self.clone().named(url);
        sibling.connection = connection;
        Ok((sibling, follow))
    }
}

/// Where credentials come from. It is chosen once, so that a file which breaks later cannot move a
/// running process to another cluster.
enum Origin {
    File(PathBuf),
    /// Wherever kubectl would look.
    Kubectl,
    /// kube rereads a pod's token by itself, long before it expires.
    Pod,
}

impl Origin {
    fn choose(kubeconfig: Option<PathBuf>) -> Self {
        // A file that KUBECONFIG names must not give way to the pod's cluster by being unreadable.
        let has_none = || {
            matches!(
                (Kubeconfig::from_env(), Kubeconfig::read()),
                (Ok(None), Err(KubeconfigError::FindPath | KubeconfigError::ReadConfig(..)))
            )
        };
        match kubeconfig {
            Some(path) => Self::File(path),
            None if has_none() && Config::incluster().is_ok() => Self::Pod,
            None => Self::Kubectl,
        }
    }
}

/// The way into one cluster.
pub struct Access {
    name: String,
    origin: Origin,
    fingerprint: u64,
    connection: watch::Sender<Connection>,
    /// The context's namespace, or the pod's.
    pub namespace: String,
}

impl Access {
    /// Without a file, looks where kubectl would, and then for a pod's service account.
    pub async fn open(name: &str, kubeconfig: Option<PathBuf>) -> Result<Self> {
        let origin = Origin::choose(kubeconfig);
        let open = async {
            let (config, fingerprint) = load(&origin).await?;
            anyhow::Ok((config.default_namespace.clone(), fingerprint, Connection::open(config)?))
        };
        let (namespace, fingerprint, connection) =
            open.await.with_context(|| format!("no way into the {name} cluster"))?;
        Ok(Self {
            name: name.to_owned(),
            origin,
            fingerprint,
            connection: watch::Sender::new(connection),
            namespace,
        })
    }

    /// The cluster, for a command that ends before any credential could change.
    pub fn cluster(&self) -> Cluster {
        Cluster::new(&self.name, self.connection.subscribe())
    }

    /// The cluster, whose client follows the kubeconfig and the files that it names.
    pub fn follow(self, process: &mut Process) -> Cluster {
        let cluster = self.cluster();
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
        let (config, fingerprint) = load(&self.origin).await?;
        if fingerprint != self.fingerprint {
            self.connection.send_replace(Connection::open(config)?);
            self.fingerprint = fingerprint;
            tracing::info!(cluster = self.name, "credentials changed; reconnecting");
        }
        Ok(())
    }
}

async fn load(origin: &Origin) -> Result<(Config, u64)> {
    let mut hasher = DefaultHasher::new();
    let mut config = match origin {
        Origin::File(path) => resolve(Kubeconfig::read_from(path), "", &mut hasher).await?,
        Origin::Kubectl => {
            let cure = "; check KUBECONFIG, or pass --kubeconfig";
            resolve(Kubeconfig::read(), cure, &mut hasher).await?
        }
        Origin::Pod => Config::incluster()?,
    };
    config.root_cert.hash(&mut hasher);
    config.connect_timeout = Some(CONNECT_TIMEOUT);
    // Its retries add up to minutes. Callers retry, each with its own backoff.
    config.default_retry = false;
    Ok((config, hasher.finish()))
}

/// Feeds `hasher` with all that the result rests on.
async fn resolve(
    read: Result<Kubeconfig, KubeconfigError>,
    cure: &str,
    hasher: &mut DefaultHasher,
) -> Result<Config> {
    let kubeconfig = read.map_err(|error| match error {
        // The parser's own message would quote the file, token and all.
        KubeconfigError::Parse(_) => {
            anyhow!("the kubeconfig is not valid YAML, or not a kubeconfig")
        }
        error => anyhow!("{error}{cure}"),
    })?;
    // A `Value` hashes alike in whatever order its maps were filled.
    serde_json::to_value(&kubeconfig)?.hash(hasher);
    let config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
    let auth = &config.auth_info;
    for file in [&auth.token_file, &auth.client_certificate, &auth.client_key].into_iter().flatten()
    {
        fs::read(file).with_context(|| format!("cannot read {file}"))?.hash(hasher);
    }
    Ok(config)
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tokio::{net::TcpListener, time::Instant};

    use super::*;
    use crate::cluster::Resource;

    #[tokio::test]
    async fn a_named_file_that_is_missing_is_not_blamed_on_the_home_flag() {
        let error = Access::open("runtime", Some("/no/such/file".into())).await.err().unwrap();
        let text = format!("{error:#}");
        assert!(text.contains("the runtime cluster") && text.contains("/no/such/file"), "{text}");
        assert!(!text.contains("--kubeconfig"), "{text}");
    }

    #[tokio::test]
    async fn past_its_fence_a_cluster_sends_no_write() {
        let _ = hostmark_certs::provider().as_ref().clone().install_default();
        let server = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let config =
            Config::new(format!("http://{}", server.local_addr().unwrap()).parse().unwrap());
        let (_keep, connection) = watch::channel(Connection::open(config).unwrap());
        let (_term, fence) = watch::channel(Instant::now());

        let cluster = Cluster::new("test", connection).fenced(Some(fence)).workspace("a");
        let error = cluster.create(&Resource::NAMESPACES.all(), &json!({})).await.unwrap_err();
        assert_eq!(error.to_string(), "no longer the leader");
    }
}
