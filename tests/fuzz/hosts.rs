//! Fuzzes the matching of hosts against a plain reading of the manual. The input's first line is the
//! host of an Ingress of the tenant `a`. The other lines are granted to `a` and to `b` in turn.
#![no_main]

mod create;

use hostmark_webhook::names::is_dns_name;
use serde_json::json;

const INGRESS: [&str; 3] = ["networking.k8s.io", "Ingress", "ingresses"];

fn plain(host: &str) -> String {
    host.strip_suffix('.').unwrap_or(host).to_ascii_lowercase()
}

/// Whether `a` has the most specific of the grants that cover `host`, or the template gives it.
fn is_own(host: &str, grants: &[(&str, String)]) -> bool {
    let rank = |granted: &str| match granted.strip_prefix('*') {
        Some(ending) => host.ends_with(ending).then_some(ending.len()),
        None => (granted == host).then_some(usize::MAX),
    };
    match grants.iter().filter_map(|(_, granted)| rank(granted)).max() {
        Some(best) => grants.iter().any(|(to, granted)| *to == "a" && rank(granted) == Some(best)),
        None => host.strip_suffix(".a.x.y").is_some_and(|prefix| !prefix.contains('.')),
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let mut lines = text.lines();
    let Some(sent) = lines.next().filter(|host| !plain(host).is_empty()) else { return };
    let grants: Vec<_> = ["a", "b"].into_iter().cycle().zip(lines).collect();
    let written = grants.iter().map(|(to, host)| json!({"tenants": [to], "hosts": [host]}));
    let config = json!({
        "baseDomain": "x.y",
        "hosts": {"template": "{prefix}.{tenant}.{baseDomain}", "grants": Vec::from_iter(written)},
        "hostConflicts": "deny",
        "routes": {"kinds": ["Ingress"], "otherHosts": "deny"},
    });
    let Ok(admission) = hostmark::fuzzing::config(&config.to_string()) else { return };
    let spec = json!({"rules": [{"host": sent}]});
    let is_admitted = create::create(&admission, INGRESS, ["a", "web"], spec).is_ok();

    let grants: Vec<_> = grants.into_iter().map(|(to, host)| (to, plain(host))).collect();
    let host = plain(sent);
    let Some(ending) = host.strip_prefix('*') else {
        return assert_eq!(is_admitted, is_dns_name(&host) && is_own(&host, &grants));
    };
    // An admitted wildcard covers no host of another tenant's.
    let granted = grants.iter().map(|(_, granted)| granted.replace('*', "~"));
    for covered in granted.chain([format!("~{ending}")]).filter(|it| it.ends_with(ending)) {
        assert!(!is_admitted || is_own(&covered, &grants), "{host} covers {covered}");
    }
});
