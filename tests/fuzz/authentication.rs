//! Any text gets a verdict, and each fault says something.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    for fault in hostmark::fuzzing::authentication(text) {
        assert!(!fault.trim().is_empty());
    }
});
