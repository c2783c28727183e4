//! Fuzzes host templates. The input has two templates, two tenants and two names, a line each.
#![no_main]

mod create;

use hostmark_webhook::{
    Holder,
    names::{is_dns_label, is_dns_name},
};
use serde_json::json;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let lines: Vec<_> = text.lines().collect();
    let [template, accepted, tenant, rival, name, prefix] = lines[..] else { return };
    if tenant == rival || ![tenant, rival, name, prefix].into_iter().all(is_dns_label) {
        return;
    }
    // Without `hostConflicts`, start-up takes only templates that it has proven safe.
    let config = json!({
        "baseDomain": "a.b",
        "hosts": {"template": template, "acceptedTemplates": [accepted], "tooLong": "shorten"},
        "hostConflicts": "ignore",
        "kinds": [{"group": "a.b", "version": "v1", "kind": "App", "resource": "apps"}],
    });
    let Ok(admission) = hostmark::fuzzing::config(&config.to_string()) else { return };
    let created = create::create(&admission, ["a.b", "App", "apps"], [tenant, name], json!({}));
    let Ok(app) = created else { return };
    let host = app["spec"]["expose"]["fqdn"].as_str().expect("no host was stamped");
    assert!(is_dns_name(host), "{host:?} is no host");

    let is_valid_for = |tenant: &str, name: &str| {
        let (tenant, name) = (tenant.to_owned(), name.to_owned());
        let app = Holder { namespace: tenant.clone(), tenant, kind: "App.a.b".into(), name };
        admission.is_valid_host(&admission.kinds[0], &app, None, None, host)
    };
    assert!(is_valid_for(tenant, name), "{host} is not valid for the app that got it");
    // Any part of the host may be the tenant or the prefix that shifts a template's boundaries.
    let parts = |host: &'_ str| -> Vec<String> {
        let cuts = host.match_indices(['-', '.']).map(|(at, _)| at);
        let sides =
            cuts.flat_map(|at| [host[..at].rsplit('.').next(), host[at + 1..].split('.').next()]);
        sides.flatten().filter(|part| is_dns_label(part)).map(str::to_owned).collect()
    };
    let names = [parts(host), vec![rival.to_owned(), prefix.to_owned()]].concat();
    for rival in names.iter().filter(|rival| *rival != tenant) {
        for prefix in &names {
            assert!(!is_valid_for(rival, prefix), "{rival} gets {host} too, with {prefix}");
        }
    }
});
