//! `hostmark review`: the webhook's own decision, on files.

use std::{
    collections::HashMap,
    io::{self, Write},
    mem,
    path::PathBuf,
    process::ExitCode,
};

use anyhow::{Result, anyhow};
use clap::{ValueEnum, builder::NonEmptyStringValueParser};
use hostmark_webhook::{Admission, Phase, Tenancy};
use serde_json::{Value, json};

use super::BadUsage;
use crate::{
    config::Config,
    files::{Document, Identity, objects_mut},
};

const EXAMPLES: &str = "\
Examples:
  hostmark review --base-domain apps.example.com --tenant team-a app.yaml
  helm template shop ./shop | hostmark review --config config.yaml --tenant team-a -
  hostmark review --config config.yaml --old stored.yaml app.yaml";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// YAML or JSON files; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The tenant of every app [default: each one's namespace, or under kcp its kcp.io/cluster]
    #[arg(long, env = "HOSTMARK_TENANT", value_parser = NonEmptyStringValueParser::new())]
    tenant: Option<String>,
    /// Stored objects; an app that is among them is reviewed as an update
    #[arg(long, env = "HOSTMARK_OLD", value_name = "FILE")]
    old: Vec<PathBuf>,
    /// Which route to answer as
    #[arg(long, env = "HOSTMARK_PHASE", default_value = "admit")]
    phase: Route,
    /// The format of stamped manifests
    #[arg(long, short, env = "HOSTMARK_OUTPUT", default_value = "yaml")]
    output: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Route {
    Mutate,
    Validate,
    Admit,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Yaml,
    Json,
}

pub fn run(args: &Args, config: &Config) -> Result<ExitCode> {
    let reviewer = Reviewer::new(args, config).map_err(BadUsage)?;
    let documents = Document::read_all(&args.files).map_err(BadUsage)?;

    let (mut all_admitted, mut printed) = (true, Vec::new());
    for Document { origin, mut value } in documents {
        if value["kind"] == "AdmissionReview" {
            let reply = reviewer.admission.review(reviewer.phase, value.to_string().as_bytes());
            all_admitted &= reply.refusal().is_none();
            printed.push(Format::Json.render(&serde_json::from_slice(&reply.to_json())?)?);
            continue;
        }
        let mut admitted = true;
        for object in objects_mut(&mut value) {
            admitted &= reviewer.stamp(&origin, object)?;
        }
        if admitted {
            printed.push(args.output.render(&value)?);
        }
        all_admitted &= admitted;
    }

    let separator = if args.output == Format::Yaml { "---\n" } else { "" };
    match io::stdout().write_all(printed.join(separator).as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(if all_admitted { ExitCode::SUCCESS } else { ExitCode::FAILURE }),
    }
}

impl Format {
    fn render(self, value: &Value) -> Result<String> {
        Ok(match self {
            Self::Yaml => {
                // kubectl cannot read a block scalar that begins with a tab.
                let has_tab = value.to_string().contains("\\t");
                serde_saphyr::to_string_with_options(
                    value,
                    serde_saphyr::ser_options! { prefer_block_scalars: !has_tab },
                )?
            }
            Self::Json => serde_json::to_string_pretty(value)? + "\n",
        })
    }
}

struct Reviewer<'a> {
    admission: Admission,
    phase: Phase,
    tenant: Option<&'a str>,
    /// `None` without `--old`.
    stored: Option<HashMap<(Identity, String), Value>>,
}

impl<'a> Reviewer<'a> {
    fn new(args: &'a Args, config: &Config) -> Result<Self> {
        if args.files.iter().chain(&args.old).filter(|path| *path == "-").count() > 1 {
            return Err(anyhow!("standard input (-) can be read only once"));
        }
        let phase = match args.phase {
            Route::Mutate => Phase::Mutate,
            Route::Validate => Phase::Validate,
            Route::Admit => Phase::Admit,
        };
        let mut reviewer = Self {
            admission: config.admission()?,
            phase,
            tenant: args.tenant.as_deref(),
            stored: None,
        };
        if !args.old.is_empty() {
            let mut stored = HashMap::new();
            for mut document in Document::read_all(&args.old)? {
                for object in objects_mut(&mut document.value) {
                    stored.insert(reviewer.identity(object), object.take());
                }
            }
            reviewer.stored = Some(stored);
        }
        Ok(reviewer)
    }

    /// The object's name and its own tenant. One without a tenant lands in `--tenant`.
    fn identity(&self, object: &Value) -> (Identity, String) {
        let mut identity = Identity::of(object);
        let tenant = match self.admission.tenancy {
            Tenancy::Namespace => mem::take(&mut identity.namespace),
            Tenancy::Kcp => object["metadata"]["annotations"][Tenancy::KCP_CLUSTER]
                .as_str()
                .unwrap_or_default()
                .to_owned(),
        };
        (
            identity,
            if tenant.is_empty() { self.tenant.unwrap_or_default().to_owned() } else { tenant },
        )
    }

    /// The object as a webhook sees it, once the API server has filled in its tenant.
    fn placed(&self, object: &Value, tenant: &str) -> Value {
        let metadata = match self.admission.tenancy {
            Tenancy::Namespace => json!({"namespace": tenant}),
            Tenancy::Kcp => json!({"annotations": {Tenancy::KCP_CLUSTER: tenant}}),
        };
        let mut object = object.clone();
        if let Some(own) = object.get_mut("metadata").filter(|own| own.is_object()) {
            json_patch::merge(own, &metadata);
        }
        object
    }

    /// Stamps an object in place, and says whether it is admitted.
    fn stamp(&self, origin: &str, object: &mut Value) -> Result<bool> {
        let key = self.identity(object);
        let (identity, own_tenant) = &key;
        let tell = |level, text: &str| eprintln!("{level}: {origin}: {identity}: {text}");
        let (group, version) = identity.group_and_version();
        let mut kinds = self.admission.kinds.iter();
        let Some(kind) = kinds.find(|kind| kind.group == group && kind.kind == identity.kind)
        else {
            return Ok(true);
        };

        let tenant = self.tenant.unwrap_or(own_tenant);
        if tenant.is_empty() {
            tell("refused", "the manifest names no tenant; pass --tenant");
            return Ok(false);
        }
        if tenant != own_tenant {
            tell(
                "warning",
                &format!("reviewed for tenant {tenant:?}, not for its own, {own_tenant:?}"),
            );
        }
        let old = self.stored.as_ref().and_then(|stored| stored.get(&key));
        if self.stored.is_some() && old.is_none() {
            tell("warning", "not among the --old objects, so reviewed as a create");
        }

        let sent = self.placed(object, tenant);
        let review = json!({
            "apiVersion": "admission.k8s.io/v1",
            "kind": "AdmissionReview",
            "request": {
                "uid": "offline",
                "kind": {"group": group, "version": version, "kind": identity.kind},
                "resource": {"group": group, "version": version, "resource": kind.resource},
                "name": identity.name,
                "namespace": Identity::of(&sent).namespace,
                "operation": if old.is_some() { "UPDATE" } else { "CREATE" },
                "userInfo": {"username": "", "groups": []},
                "dryRun": true,
                "object": sent,
                "oldObject": old.map(|old| self.placed(old, tenant)),
            },
        });
        let reply = self.admission.review(self.phase, review.to_string().as_bytes());
        for warning in reply.warnings() {
            tell("warning", warning);
        }
        if let Some(patch) = reply.patch() {
            json_patch::patch(object, patch)?;
        }
        Ok(reply.refusal().inspect(|refusal| tell("refused", refusal)).is_none())
    }
}
