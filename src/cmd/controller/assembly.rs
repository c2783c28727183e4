//! Builds the enabled controllers, which can then be run or only asked what they would do.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Context, Result};
use futures::{FutureExt, future::select_all};
use tokio::sync::watch;

use super::Args;
use crate::{
    authpolicy,
    bridge::{self, Bridge},
    cluster::{Access, Cluster, Fence, Health, Shards},
    config::Config,
    oauth,
    process::Process,
    reconcile::{Metrics, Workers},
    shootauth,
};

/// What every controller is given.
pub struct Wiring<'a> {
    pub home: Cluster,
    pub metrics: Metrics,
    pub health: Health,
    /// `None` in a dry run.
    pub serving: Option<(&'a mut Process, Option<Fence>)>,
}

pub struct Controllers(Vec<Controller>);

enum Controller {
    Bridge(Box<Bridge>, Shards),
    AuthPolicy(Box<authpolicy::Controller>, [Workers; 2]),
    OAuth(Box<oauth::Controller>, Workers),
    ShootAuth(Box<shootauth::Controller>, Workers),
}

impl Wiring<'_> {
    fn connect(&mut self, access: Access) -> Cluster {
        match &mut self.serving {
            Some((process, fence)) => access.follow(process).fenced(fence.clone()),
            None => access.cluster().read_only(),
        }
    }

    /// Whether the cluster is up. A dry run takes that for granted, and fails if it is not.
    fn probe(&mut self, cluster: &Cluster) -> watch::Receiver<bool> {
        let (up, probe) = self.health.probe(cluster.clone());
        if let Some((process, _)) = &mut self.serving {
            process.task("cluster probe", probe);
        }
        up
    }

    async fn bridge(&mut self, args: &Args, config: &Config) -> Result<Controller> {
        let home = self.home.clone();
        let runtime = args.runtime.open(&home, |access| self.connect(access)).await?;
        let provider =
            config.kcp.provider(config.tenancy, &home, |access| self.connect(access)).await?;
        let platform = config.platform_provider()?.map(|dex| {
            dex.check()?;
            let admission = config.admission()?;
            anyhow::Ok(bridge::Platform {
                dex: dex.clone(),
                domains: [vec![admission.base_domain], admission.accepted_base_domains].concat(),
            })
        });
        let settings = bridge::Settings {
            platform: platform.transpose()?,
            poll_interval: config.oauth.poll_interval(),
            config: config.bridge.clone(),
            installation: config.installation.clone(),
            tenancy: config.tenancy,
            kinds: config.kinds.clone(),
            watch_renewal: args.watch_renewal,
            orphan_grace: args.orphan_grace,
        };
        let up = self.probe(&runtime);
        let bridge = Bridge::new(settings, runtime, up, self.metrics.clone());
        Ok(Controller::Bridge(
            bridge.into(),
            config.kcp.shards(config.tenancy, provider, self.health.clone()),
        ))
    }

    fn auth_policy(&self, args: &Args, config: &Config) -> Controller {
        let settings = authpolicy::Settings {
            config: config.auth_policy.clone(),
            installation: config.installation.clone(),
            watch_renewal: args.watch_renewal,
            orphan_grace: args.orphan_grace,
        };
        let (controller, workers) =
            authpolicy::Controller::new(settings, self.home.clone(), self.metrics.clone());
        Controller::AuthPolicy(controller.into(), workers)
    }

    fn oauth(&self, args: &Args, config: &Config) -> Result<Controller> {
        let settings = oauth::Settings {
            config: config.oauth.clone(),
            installation: config.installation.clone(),
            restart_consumers: config.bridge.restart_consumers,
            watch_renewal: args.watch_renewal,
        };
        let (controller, workers) = oauth::Controller::new(
            settings,
            &config.identity_providers,
            self.home.clone(),
            self.metrics.clone(),
        )?;
        Ok(Controller::OAuth(controller.into(), workers))
    }

    async fn shoot_auth(&mut self, args: &Args, config: &Config) -> Result<Controller> {
        let mut gardens = BTreeMap::new();
        for garden in &config.shoot_auth.gardens {
            let cluster = self.connect(garden.open().await?);
            self.probe(&cluster);
            gardens.insert(garden.name.to_string(), cluster);
        }
        let settings = shootauth::Settings {
            config: config.shoot_auth.clone(),
            installation: config.installation.clone(),
            watch_renewal: args.watch_renewal,
        };
        let (controller, workers) =
            shootauth::Controller::new(settings, self.home.clone(), gardens, self.metrics.clone());
        Ok(Controller::ShootAuth(controller.into(), workers))
    }
}

impl Controllers {
    pub async fn assemble(args: &Args, config: &Config, mut wiring: Wiring<'_>) -> Result<Self> {
        let mut enabled = Vec::new();
        if config.bridge.enabled {
            enabled.push(wiring.bridge(args, config).await?);
        }
        if config.auth_policy.enabled {
            enabled.push(wiring.auth_policy(args, config));
        }
        if config.oauth.enabled {
            enabled.push(wiring.oauth(args, config)?);
        }
        if config.shoot_auth.enabled {
            enabled.push(wiring.shoot_auth(args, config).await?);
        }
        Ok(Self(enabled))
    }

    /// Returns only if one of them stops.
    pub async fn run(self) {
        let run = async |controller| match controller {
            Controller::Bridge(bridge, shards) => bridge.run(shards).await,
            Controller::AuthPolicy(mut controller, workers) => controller.run(workers).await,
            Controller::OAuth(controller, workers) => controller.run(workers).await,
            Controller::ShootAuth(controller, workers) => controller.run(workers).await,
        };
        select_all(self.0.into_iter().map(|controller| run(controller).boxed_local())).await;
    }

    /// For each write that is due: the controller, the verb, the place and the object.
    pub async fn preview(self) -> Result<Vec<[String; 4]>> {
        let mut rows = Vec::new();
        for controller in self.0 {
            let (name, intents) = match controller {
                Controller::Bridge(bridge, shards) => {
                    ("bridge", Box::pin(bridge.preview(&shards)).await)
                }
                Controller::AuthPolicy(mut controller, _) => {
                    ("authPolicy", controller.preview().await)
                }
                Controller::OAuth(controller, _) => ("oauth", controller.preview().await),
                Controller::ShootAuth(controller, _) => ("shootAuth", controller.preview().await),
            };
            let cells = intents.context(name)?.into_iter().map(|intent| intent.cells());
            rows.extend(cells.map(|[verb, place, what]| [name.to_owned(), verb, place, what]));
        }
        // Each app of a tenant plans the same missing namespace.
        let mut seen = HashSet::new();
        rows.retain(|row| seen.insert(row.clone()));
        Ok(rows)
    }
}
