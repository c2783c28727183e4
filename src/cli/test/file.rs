//! Reads a test file and the manifests that it names, with errors that name the line.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Context, Result, bail, ensure};
use hostmark_webhook::{Tenancy, or_default};
use k8s_openapi::{
    api::authentication::v1::UserInfo, apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use serde_path_to_error::Segment;

use super::{case::Case, expect::Expect};
use crate::{
    cli::offline::tenant_of,
    config::Config,
    input::{Document, Identity, InputFile, Lines, objects_mut},
};

const API_VERSION: &str = "hostmark.dev/v1alpha1";

/// Does what [`read_manifest`] does, for a file as a case names it.
type ReadManifest<'a> = &'a dyn Fn(&str) -> Result<(Value, Vec<Value>)>;

pub struct TestFile {
    pub name: String,
    pub cases: Vec<Case>,
}

/// One document of a test file. Its type is checked before it is decoded.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Test {
    #[serde(rename = "apiVersion")]
    _api_version: String,
    #[serde(rename = "kind")]
    _kind: String,
    #[serde(default, deserialize_with = "or_default")]
    cases: Vec<Written>,
}

/// A case as the file writes it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a case")]
struct Written {
    name: String,
    object: Option<Map<String, Value>>,
    file: Option<String>,
    /// An object, or the name of a file.
    old: Option<Value>,
    namespace: Option<Namespace>,
    tenant: Option<String>,
    /// A name, or a [`User`].
    user: Option<Value>,
    #[serde(default, deserialize_with = "or_default")]
    expect: Expect,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase", expecting = "a Namespace object")]
struct Namespace {
    api_version: Option<String>,
    kind: Option<String>,
    metadata: Map<String, Value>,
    spec: Option<Value>,
    status: Option<Value>,
}

/// The keys of [`UserInfo`], which itself would ignore a misspelt one.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a name, or a mapping with username and groups")]
struct User {
    username: Option<String>,
    uid: Option<String>,
    groups: Option<Vec<String>>,
    extra: Option<BTreeMap<String, Vec<String>>>,
}

impl TestFile {
    pub fn read(path: &Path, config: &Config) -> Result<Self> {
        // A manifest that is named `-` must not be taken for standard input.
        let directory = path.parent().filter(|parent| *parent != "").unwrap_or(Path::new("."));
        Self::parse(InputFile::read(path)?, &|file| read_manifest(&directory.join(file)), config)
    }

    pub fn parse(input: InputFile, read: ReadManifest<'_>, config: &Config) -> Result<Self> {
        let mut cases = Vec::new();
        for (lines, document) in input.yaml_with_lines()? {
            for (index, written) in decode(&input, &lines, document)?.cases.into_iter().enumerate()
            {
                let lines = lines.at(&["cases", &index.to_string()]);
                let name = written.name.clone();
                let error = |line, cause| input.error(line, format_args!("{name:?}: {cause:#}"));
                written.expect.check().map_err(|it| error(lines.at(&["expect"]).line, it))?;
                let case = written.into_case(lines.clone(), read, config.tenancy);
                let case = case.map_err(|cause| error(lines.line, cause))?;
                for path in case.expect.absent_fields() {
                    let line = lines.at(&["expect", "fields", path]).line;
                    case.check_absent(path, config).map_err(|cause| error(line, cause))?;
                }
                cases.push(case);
            }
        }
        Ok(Self { name: input.name, cases })
    }
}

fn decode(input: &InputFile, lines: &Lines, document: Value) -> Result<Test> {
    if document["apiVersion"] != API_VERSION || document["kind"] != "Test" {
        let cause = format!("not a test: it needs apiVersion: {API_VERSION} and kind: Test");
        return Err(input.error(lines.line, cause));
    }
    serde_path_to_error::deserialize(document).map_err(|error| {
        let key = |segment: &Segment| match segment {
            Segment::Seq { index } => index.to_string(),
            other => other.to_string(),
        };
        let path: Vec<_> = error.path().iter().map(key).collect();
        input.error(lines.at(&path).line, error)
    })
}

impl Written {
    fn into_case(self, lines: Lines, read: ReadManifest<'_>, tenancy: Tenancy) -> Result<Case> {
        let (object, in_file) = match (self.object, self.file) {
            (Some(object), None) => (object.into(), Vec::new()),
            (None, Some(file)) => read(&file)?,
            _ => bail!("a case needs either object or file, and not both"),
        };
        let identity = Identity::of(&object);
        ensure!(identity.is_complete(), "the object needs apiVersion and kind");

        let old = match self.old {
            Some(Value::String(file)) => Some(read(&file)?.0),
            old => old,
        };
        let is_same =
            |old: Identity| Identity { namespace: identity.namespace.clone(), ..old } == identity;
        ensure!(
            old.as_ref().map(Identity::of).is_none_or(is_same),
            "old must have the apiVersion, kind and name of {identity}"
        );

        let namespaces = match self.namespace {
            Some(namespace) => vec![namespace.into_manifest()?],
            None => in_file,
        };
        ensure!(
            tenancy == Tenancy::Namespace || namespaces.is_empty(),
            "under kcp, no Namespace is read; remove it"
        );
        let name_of = |namespace: &Value| namespace["metadata"]["name"].as_str().map(str::to_owned);
        let tenant = self
            .tenant
            .or_else(|| tenant_of(&object, tenancy).map(str::to_owned))
            .or_else(|| namespaces.first().filter(|_| namespaces.len() == 1).and_then(name_of))
            .filter(|tenant| !tenant.is_empty())
            .context("the object names no tenant; set tenant")?;
        let mut namespace =
            namespaces.iter().find(|it| name_of(it).is_none_or(|name| name == tenant)).cloned();
        match &mut namespace {
            Some(namespace) => json_patch::merge(namespace, &json!({"metadata": {"name": tenant}})),
            None => ensure!(
                namespaces.is_empty(),
                "the object is in {tenant:?}, but its Namespace has another name"
            ),
        }

        let User { username, uid, groups, extra } = match self.user {
            None => User::default(),
            Some(Value::String(name)) => User { username: Some(name), ..User::default() },
            Some(user) => serde_path_to_error::deserialize(user).context("user")?,
        };
        let user = UserInfo { extra, groups, uid, username };
        Ok(Case {
            name: self.name,
            lines,
            object,
            old,
            namespace,
            tenant,
            user,
            expect: self.expect,
        })
    }
}

impl Namespace {
    fn into_manifest(self) -> Result<Value> {
        let Self { api_version, kind, metadata, spec, status } = self;
        ensure!(
            api_version.is_none_or(|it| it == "v1") && kind.is_none_or(|it| it == "Namespace"),
            "namespace must be a Namespace of v1"
        );
        // `ObjectMeta` drops the keys that it does not know.
        let known: ObjectMeta =
            serde_path_to_error::deserialize(&metadata).context("namespace.metadata")?;
        let known = json!(known);
        for (key, value) in &metadata {
            let is_known = value.is_null() || known.get(key).is_some();
            ensure!(is_known, "namespace.metadata: unknown field `{}`", key.escape_debug());
        }
        let mut manifest = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata});
        // A merge leaves out what is null.
        json_patch::merge(&mut manifest, &json!({"spec": spec, "status": status}));
        Ok(manifest)
    }
}

/// Reads a file's one object, and the Namespaces that come with it.
fn read_manifest(path: &Path) -> Result<(Value, Vec<Value>)> {
    let mut documents = Document::read_all(&[path.to_owned()])?;
    let all = documents.iter_mut().flat_map(|it| objects_mut(&mut it.value)).map(Value::take);
    let (namespaces, mut objects): (Vec<_>, Vec<_>) =
        all.partition(|object| Identity::of(object).is("", "Namespace"));
    let (file, count) = (path.display(), objects.len());
    ensure!(count == 1, "{file} has {count} objects beside its Namespaces, and a case needs one");
    Ok((objects.remove(0), namespaces))
}
