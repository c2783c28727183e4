//! Measures `hostmark test`. A release build should run 1,000 cases in about a second.

use std::{fmt::Write as _, time::Instant};

use super::run;
use crate::harness::scaled;

#[test]
#[ignore = "a benchmark"]
fn a_thousand_cases() {
    let (count, mut cases) = (scaled(1000), String::new());
    for index in 0..count {
        let rest = if index % 2 == 0 {
            "file: shop.yaml, expect: {fields: {spec.expose.fqdn: web.blue.example.com}}"
        } else {
            "object: BIG, namespace: RED, expect: {rule: rule 1 of App}"
        };
        writeln!(cases, "- {{name: case {index}, {rest}}}").unwrap();
    }
    let start = Instant::now();
    let output = run(&cases);
    let time = start.elapsed();
    output.exits(0).lists(&[&format!("cases: {count} passed, 0 failed")]);
    println!("{count} cases in {time:.2?}");
}
