//! Tests of `hostmark explain`. The tests of other files call [`explains`] too, in the states that
//! they reach.

mod reading;
mod reasons;
mod workspaces;

use std::process::Command;

use serde_json::Value;

use crate::{
    bridge::Rig,
    harness::{Install, Output, Pod, aside, eventually},
};

/// Returns `hostmark explain` for an app of the rig's tenant, with the rig's config and runtime
/// cluster. `app` is KIND/NAME, or the name of an Application.
pub fn command(rig: &Rig, app: &str) -> Command {
    let mut command = of_pod(&rig.install, &rig.pod, app);
    command.args(["-n", &rig.tenant]);
    command
}

/// Like [`command`], with the config and runtime cluster of a controller's pod, and no namespace.
pub fn of_pod(install: &Install, pod: &Pod, app: &str) -> Command {
    let app = if app.contains('/') { app.to_owned() } else { format!("application/{app}") };
    // The controller may be of an earlier release, which has no such command.
    let mut command = Command::new(env!("CARGO_BIN_EXE_hostmark"));
    command.env_clear();
    command.args(["explain", &app]).env("HOSTMARK_CONFIG", pod.config_file());
    command.envs(pod.runtime_kubeconfig().map(|file| ("HOSTMARK_RUNTIME_KUBECONFIG", file)));
    command.env("KUBECONFIG", &install.cluster.kubeconfig);
    command
}

/// Waits until `explain` gives `reason` with `cure`, and finds no stored condition to be stale.
pub async fn explains(rig: &Rig, app: &str, reason: &str, cure: &str) {
    names(|| command(rig, app), reason, cure).await;
}

/// Like [`explains`], for any command.
pub async fn names(command: impl Fn() -> Command, reason: &str, cure: &str) {
    let run = async || {
        let mut command = command();
        command.args(["-o", "json"]);
        aside(command).await
    };
    let report =
        |output: &Output| serde_json::from_str::<Value>(&output.stdout).unwrap_or_default();
    let finding = |output: &Output| {
        let findings = report(output)["findings"].as_array()?.clone();
        let is_settled = findings.iter().all(|it| it["state"] != "stale");
        let fits = |it: &Value| {
            it["reason"] == reason
                && it["state"] != "stale"
                && it["message"].as_str().unwrap().contains(cure)
        };
        // With no controller, or with a second writer, the conditions do not settle.
        let may_be_stale = ["Released", "ClaimNotAccepted", "InstallationClash", "WriteReverted"]
            .contains(&reason);
        findings.into_iter().find(fits).filter(|_| is_settled || may_be_stale)
    };
    let output = eventually(run, |output| finding(output).is_some()).await;
    let state = finding(&output).unwrap()["state"].take();
    let is_ready = report(&output)["ready"] == true;
    assert!(reasons::states_of(reason).contains(&state.as_str().unwrap()), "{}", output.stdout);
    assert!(state != "fault" || !is_ready, "{}", output.stdout);
    output.exits((!is_ready).into());
}
