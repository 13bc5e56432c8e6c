//! Sets `cfg(against_kafka)`, so that the tests of Klamm's own behaviour show up as ignored.

fn main() {
    println!("cargo::rerun-if-env-changed=KLAMM_TEST_BROKER");
    println!("cargo::rustc-check-cfg=cfg(against_kafka)");
    if std::env::var_os("KLAMM_TEST_BROKER").is_some_and(|broker| broker == "kafka") {
        println!("cargo::rustc-cfg=against_kafka");
    }
}
