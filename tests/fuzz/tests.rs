//! Fuzzes test files: any text gives cases that can run, or an error that names the file.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    let config = include_str!("../../manifests/examples/webapp/config.yaml");
    if let Err(error) = hostmark::fuzzing::test_file(config, text) {
        let message = format!("{error:#}");
        assert!(message.starts_with("tests:"), "{message}");
    }
});
