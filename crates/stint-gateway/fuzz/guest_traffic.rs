#![no_main]

use stint_gateway::fuzz;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for check in [fuzz::dns, fuzz::greeting, fuzz::request, fuzz::scrub] {
        check(bytes);
    }
});
