//! Checks the manual, the help and the chart's notes against the code.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::{Value, json};

use crate::{
    harness::{Install, Run, hostmark, repo, tool, with},
    schema::{is_key, load, parts, schema},
};

fn page(name: &str) -> String {
    fs::read_to_string(repo(&format!("docs/{name}.md"))).unwrap()
}

/// Every second piece is inside the delimiter.
fn between<'a>(text: &'a str, delimiter: &'a str) -> impl Iterator<Item = &'a str> {
    text.split(delimiter).skip(1).step_by(2)
}

/// Each heading of the config's reference, and the path that the keys in its table go under.
const SECTIONS: [(&str, &str); 14] = [
    ("Top-level keys", ""),
    ("Kinds", ".kinds"),
    ("Fields", ".kinds.fields"),
    ("Login", ".kinds.login"),
    ("Secrets", ".kinds.secrets"),
    ("Hosts", ".hosts"),
    ("Selectors", ".namespaceSelector"),
    ("Routes", ".routes"),
    ("Bridge", ".bridge"),
    ("Fleets", ".bridge"),
    ("AuthPolicies", ".authPolicy"),
    ("Identity providers", ".identityProviders"),
    ("OAuth", ".oauth"),
    ("Shoot authentication", ".shootAuth"),
];

/// The path of each key in the reference's tables, and what the table gives as its default.
fn documented_keys(reference: &str) -> BTreeMap<String, &str> {
    let mut keys = BTreeMap::new();
    for section in reference.split("\n##").skip(1) {
        let Some((_, table)) = section.split_once("\n| Key |") else { continue };
        let heading = section.lines().next().unwrap().trim_start_matches(['#', ' ']);
        let (_, under) = SECTIONS.iter().find(|(known, _)| *known == heading).expect(heading);
        for row in table.lines().skip(2).take_while(|row| row.starts_with('|')) {
            let cells: Vec<_> = row.split('|').map(str::trim).collect();
            for key in between(cells[1], "`") {
                keys.insert(format!("{under}.{}", key.replace("[]", "")), cells[2]);
            }
        }
    }
    keys
}

#[test]
fn the_config_reference_has_the_schemas_keys_and_defaults_and_its_examples_load() {
    let (reference, schema) = (page("reference/config"), schema());
    let mut documented = documented_keys(&reference);
    let mut faults = Vec::new();
    for (path, part) in parts("", &schema) {
        // One table serves every selector.
        let repeats_selector = path.contains(".match") && !path.starts_with(".namespaceSelector");
        if !is_key(&path) || repeats_selector {
            continue;
        }
        let Some(cell) = documented.remove(&path.replace(".[]", "")) else {
            faults.push(format!("{path} is not in the reference"));
            continue;
        };
        let stated = cell.strip_prefix('`').and_then(|rest| rest.split('`').next());
        let default = &part["default"];
        let agrees = match (stated, default) {
            (None, _) => default.is_null() || *default == json!({}) || *default == json!([]),
            // A default that depends on other keys is in the description.
            (Some(stated), Value::Null) => part["description"].as_str().unwrap().contains(stated),
            (Some(stated), _) => default.to_string().trim_matches('"') == stated,
        };
        if !agrees {
            faults.push(format!("the default of {path} is {default}, and not {cell}"));
        }
    }
    faults.extend(documented.keys().map(|path| format!("{path} is not in the schema")));
    assert!(faults.is_empty(), "docs/reference/config.md: {faults:#?}");
    for example in between(&reference, "```").filter_map(|block| block.strip_prefix("yaml\n")) {
        load(example).exits(0);
    }
}

#[test]
fn every_reason_has_its_cure() {
    let sources = [
        "webhook/src/wire/refusal.rs",
        "src/controllers/bridge/status.rs",
        "src/controllers/bridge/status/deliveries.rs",
        "src/controllers/bridge/gate/status.rs",
        "src/controllers/authpolicy/status.rs",
        "src/controllers/oauth/status.rs",
        "src/controllers/shootauth/status.rs",
    ];
    let is_reason =
        |word: &&str| word.starts_with(char::is_uppercase) && word.chars().all(char::is_alphabetic);
    let page = page("reference/reasons");
    for source in sources {
        let code = fs::read_to_string(repo(source)).unwrap();
        let reasons: Vec<_> =
            code.split("#[cfg(test)]").next().unwrap().split('"').filter(is_reason).collect();
        let missing: Vec<_> =
            reasons.iter().filter(|reason| !page.contains(&format!("`{reason}`"))).collect();
        assert!(
            !reasons.is_empty() && missing.is_empty(),
            "{source}: not in docs/reference/reasons.md: {missing:?}"
        );
    }
}

#[test]
fn every_example_in_the_help_parses() {
    for command in ["webhook", "controller", "review", "test", "audit", "doctor", "release"] {
        let help = hostmark().args([command, "--help"]).run();
        let examples: Vec<_> =
            help.ok().lines().filter_map(|line| line.strip_prefix("  hostmark ")).collect();
        assert!(!examples.is_empty(), "{command}");
        for example in examples {
            // The config is read after the flags are, and before anything is done.
            let words = example.split(" | ").next().unwrap().replace("--config config.yaml", "");
            hostmark()
                .args(words.split_whitespace())
                .arg("--config=absent.yaml")
                .run()
                .exits(2)
                .says("cannot read absent.yaml");
        }
    }
    assert_eq!(
        hostmark().arg("--version").run().ok(),
        concat!("hostmark ", env!("CARGO_PKG_VERSION"), "\n")
    );
}

#[test]
fn bash_completes_a_flag() {
    let script = hostmark().args(["completions", "bash"]).run().ok().to_owned();
    let ask = "COMP_WORDS=(hostmark release --kee); COMP_CWORD=2; _hostmark hostmark --kee release; echo $COMPREPLY";
    assert_eq!(Command::new("bash").feed(script + ask).ok(), "--keep-secrets\n");
}

fn pages_below(directory: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    paths
        .flat_map(|path| if path.is_dir() { pages_below(&path) } else { vec![path] })
        .filter(|path| path.extension().is_some_and(|extension| extension == "md"))
        .collect()
}

/// A page without its code blocks, in which `#` starts a comment and not a heading.
fn prose(page: &Path) -> String {
    fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

/// The anchors that GitHub makes from a page's headings.
fn anchors(page: &Path) -> Vec<String> {
    let is_kept = |c: &char| c.is_alphanumeric() || ['-', '_'].contains(c);
    prose(page)
        .lines()
        .filter_map(|line| line.strip_prefix('#')?.trim_start_matches('#').strip_prefix(' '))
        .map(|heading| heading.to_lowercase().replace(' ', "-").chars().filter(is_kept).collect())
        .collect()
}

#[test]
fn every_link_resolves_and_every_page_is_in_the_index() {
    let index = repo("docs/README.md");
    let pages = pages_below(&repo("docs"));
    let (mut broken, mut indexed) = (Vec::new(), vec![index.canonicalize().unwrap()]);
    for page in pages.iter().chain([&repo("README.md")]) {
        let prose = prose(page);
        let links = prose.split("](").skip(1).map(|rest| rest.split_once(')').unwrap().0);
        for link in links.filter(|link| !link.starts_with("https://")) {
            let (path, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if path.is_empty() { page.clone() } else { page.with_file_name(path) };
            let has_anchor = || anchors(&target).iter().any(|found| found == anchor);
            if !target.exists() || !(anchor.is_empty() || has_anchor()) {
                broken.push(format!("{}: {link}", page.display()));
            } else if *page == index {
                indexed.push(target.canonicalize().unwrap());
            }
        }
    }
    assert!(broken.is_empty(), "broken links: {broken:#?}");
    for page in pages {
        assert!(indexed.contains(&page.canonicalize().unwrap()), "not in the index: {page:?}");
    }
}

/// The notes that Helm prints after it installs the release `edge` in the namespace `platform`.
fn notes(values: &Value) -> String {
    let values = with(&json!({"config": {"baseDomain": "apps.example.com"}}), values.clone());
    let output = tool("helm")
        .env_clear()
        .env("KUBECONFIG", "/dev/null")
        .args(["install", "edge", "--namespace=platform", "--dry-run=client", "--values=-"])
        .arg(repo("manifests/chart"))
        .feed(values.to_string());
    output.ok().split_once("\nNOTES:\n").unwrap().1.to_owned()
}

#[test]
fn the_notes_fit_each_kind_of_release() {
    let bridge = json!({"config": {"bridge": {"enabled": true}}});
    let kcp = json!({
        "config": {"tenancy": "kcp"},
        "webhook": {"url": "https://hook.example.com", "kcpKubeconfigSecret": "kcp"},
    });
    let garden = json!({
        "config": {"shootAuth": {"enabled": true, "gardens": [{"name": "main"}]}},
        "webhook": {"enabled": false},
    });
    let observe = json!({"config": {"mode": "observe"}});
    let cases: [(Value, &[&str], &[&str]); 13] = [
        (
            json!({}),
            &[
                "hosts under apps.example.com",
                "Writes of apps fail",
                "deployment/edge-hostmark-webhook --namespace platform",
                "hostmark doctor --config config.yaml --namespace platform --name edge-hostmark\n",
                "--fix",
            ],
            &["controller", "observe", "kubeconfig", "hostmark release"],
        ),
        (json!({"webhook": {"failurePolicy": "Ignore"}}), &["unchecked"], &["Writes of apps fail"]),
        (
            observe.clone(),
            &["observe mode", "hostmark audit", "config.mode=enforce"],
            &["Writes of apps fail", "--fix", "controllers"],
        ),
        (with(&observe, bridge.clone()), &["does not apply to the controllers"], &[]),
        (
            bridge.clone(),
            &["of this cluster", "deployment/edge-hostmark-controller", "hostmark release"],
            &["runtime"],
        ),
        (
            with(&bridge, json!({"controller": {"runtime": {"kubeconfigSecret": "runtime"}}})),
            &["--runtime-kubeconfig runtime.kubeconfig", "as runtime.kubeconfig"],
            &["of this cluster"],
        ),
        (
            kcp.clone(),
            &["--kcp-kubeconfig kcp.kubeconfig", "Route https://hook.example.com", "providerOnly"],
            &[],
        ),
        (
            json!({"config": {"authPolicy": {"enabled": true}}, "webhook": {"enabled": false}}),
            &["AuthPolicies", "hostmark doctor"],
            &["webhook", "hostmark audit"],
        ),
        (
            json!({"config": {"oauth": {"enabled": true}, "identityProviders": [{"name": "a"}]}}),
            &["OAuthClients", "paths under identityProviders"],
            &["gardens"],
        ),
        (garden.clone(), &["ShootAuthentications", "paths under shootAuth.gardens"], &["webhook"]),
        (
            with(&garden, json!({"gardenOnly": "main"})),
            &["create token edge-hostmark-garden --namespace platform", "gardenSecrets"],
            &["doctor"],
        ),
        (
            json!({"runtimeOnly": true}),
            &["create token edge-hostmark-runtime --namespace platform", "kubeconfigSecret"],
            &["doctor"],
        ),
        (
            with(&kcp, json!({"providerOnly": true})),
            &["at https://hook.example.com", "Writes of apps fail", "the same name, edge,"],
            &["doctor"],
        ),
    ];
    for (values, present, absent) in cases {
        let notes = notes(&values);
        for words in present {
            assert!(notes.contains(words), "{values}: expected {words:?} in:\n{notes}");
        }
        for words in absent {
            assert!(!notes.contains(words), "{values}: unexpected {words:?} in:\n{notes}");
        }
        for page in notes.split_whitespace().filter(|word| word.starts_with("docs/")) {
            assert!(repo(page.trim_end_matches('.')).exists(), "{values}: no page {page}");
        }
    }
}

#[tokio::test]
async fn the_commands_in_the_notes_check_the_installation() {
    // An `installation` that is not the release's name makes `doctor` depend on its `--name`.
    let (install, _webhook) = Install::running(json!({"config": {"installation": "other"}})).await;
    let notes = tool("helm")
        .env_clear()
        .env("KUBECONFIG", &install.cluster.kubeconfig)
        .args(["get", "notes", &install.name, "--namespace", &install.name])
        .run();
    let commands: Vec<_> = notes
        .ok()
        .lines()
        .filter(|line| line.starts_with("  kubectl get ") || line.starts_with("  hostmark "))
        .collect();
    assert_eq!(commands.len(), 3, "{commands:?}");

    let directories = [tool("kubectl"), hostmark()]
        .map(|program| Path::new(program.get_program()).parent().unwrap().to_owned());
    let output = Command::new("/bin/sh")
        .arg("-e")
        .current_dir(install.dir.path(""))
        .env_clear()
        .env("PATH", std::env::join_paths(directories).unwrap())
        .env("KUBECONFIG", &install.cluster.kubeconfig)
        .feed(commands.join("\n"));
    output.exits(0).passes(&["registration"]).passes(&["dry-run"]).passes(&["rbac", "webhook"]);
}
