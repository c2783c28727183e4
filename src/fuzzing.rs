//! Entry points for the fuzz targets in `tests/fuzz`. They exist only under cargo-fuzz.

use crate::{cli::TestFile, config::Config, controllers::shootauth, input::InputFile};

/// Reads a config as a server does when it starts.
pub fn config(text: &str) -> anyhow::Result<hostmark_webhook::Admission> {
    Config::of_file(Some(&InputFile::new("config", text)), None)?.admission()
}

/// Reads a test file and runs its cases. No manifest that it names is opened.
pub fn test_file(config: &str, text: &str) -> anyhow::Result<()> {
    let config = Config::of_file(Some(&InputFile::new("config", config)), None)?;
    let (input, read) = (InputFile::new("tests", text), |_: &str| anyhow::bail!("no such file"));
    for case in TestFile::parse(input, &read, &config)?.cases {
        case.run(&config);
    }
    Ok(())
}

/// Checks an `AuthenticationConfiguration`, and returns its faults.
pub fn authentication(text: &str) -> Vec<String> {
    shootauth::check(text).faults
}
