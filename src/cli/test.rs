//! `hostmark test`, which compares the webhook's answers with those that test files expect.

mod case;
mod expect;
mod file;

use std::{fmt::Write as _, path::PathBuf, process::ExitCode};

use anyhow::Result;

pub use self::file::TestFile;
use super::{BadUsage, output};
use crate::config::Config;

const EXAMPLES: &str = "\
Examples:
  hostmark test --config config.yaml tests/*.yaml

A test file:
  apiVersion: hostmark.dev/v1alpha1
  kind: Test
  cases:
    - name: gets its host
      file: shop.yaml
      tenant: team-a
      expect: {allowed: true, fields: {spec.expose.fqdn: shop-96c2886c51d1.apps.example.com}}";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Test files, as YAML or JSON; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
}

pub fn run(args: &Args, config: &Config) -> Result<ExitCode> {
    config.admission().map_err(BadUsage)?;
    // Every file is read before any case runs, so that a broken one leaves no partial output.
    let files = args.files.iter().map(|path| TestFile::read(path, config));
    let files: Vec<_> = files.collect::<Result<_>>().map_err(BadUsage)?;

    let (mut report, mut passed, mut failed) = (String::new(), 0, 0);
    for TestFile { name: file, cases } in &files {
        if cases.is_empty() {
            writeln!(report, "FAIL  {file}: there is no case")?;
        }
        for case in cases {
            let name = case.name.replace(char::is_control, " ");
            let failures = case.run(config);
            if failures.is_empty() {
                passed += 1;
                writeln!(report, "ok    {name}")?;
            } else {
                failed += 1;
                writeln!(report, "FAIL  {name}")?;
            }
            for (line, failure) in failures {
                writeln!(report, "      {file}:{line}: {failure}")?;
            }
        }
    }
    writeln!(report, "cases: {passed} passed, {failed} failed")?;
    output::print(&report)?;
    Ok(output::exit_code(failed == 0 && files.iter().all(|file| !file.cases.is_empty())))
}
