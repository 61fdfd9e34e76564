#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    touba_fuzz::network::reply(input);
});
