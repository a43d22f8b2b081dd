#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| tagcache_fuzz::check(input));
