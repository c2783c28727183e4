//! The one list of controllers. Every command that deals with controllers walks it.

use std::sync::Arc;

use super::Config;
use crate::{
    controllers::{
        authpolicy::AuthPolicyController, bridge::BridgeController, oauth::OAuthController,
        shootauth::ShootAuthController,
    },
    reconcile::Controller,
};

impl Config {
    /// Builds every controller from its part of the config, whether or not it is enabled.
    pub fn all_controllers(&self) -> Vec<Box<dyn Controller>> {
        vec![
            Box::new(BridgeController {
                config: self.bridge.clone(),
                installation: self.installation.clone(),
                tenancy: self.tenancy,
                kinds: self.kinds.clone(),
                namespace_selector: self.namespace_selector.clone(),
                // `Config::check` has already refused a provider that does not exist.
                provider: self.platform_provider().ok().flatten().cloned(),
                admission: self.admission().map(Arc::new),
                poll_interval: self.oauth.poll_interval(),
            }),
            Box::new(AuthPolicyController {
                config: self.auth_policy.clone(),
                installation: self.installation.clone(),
            }),
            Box::new(OAuthController {
                config: self.oauth.clone(),
                installation: self.installation.clone(),
                providers: self.identity_providers.clone(),
                restart_consumers: self.bridge.restart_consumers,
            }),
            Box::new(ShootAuthController {
                config: self.shoot_auth.clone(),
                installation: self.installation.clone(),
            }),
        ]
    }

    pub fn enabled_controllers(&self) -> Vec<Box<dyn Controller>> {
        let mut controllers = self.all_controllers();
        controllers.retain(|controller| controller.is_enabled());
        controllers
    }
}
