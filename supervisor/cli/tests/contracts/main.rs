//! The schemas in `contracts` are generated from the types, and the SDKs' options from the table of options.
//! `make contracts` writes them again.

mod sdk_options;

use std::path::Path;

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use serde_json::Value;

fn check<T: JsonSchema>(name: &str, settings: SchemaSettings) {
    compare(&format!("{name}.schema.json"), &settings.into_generator().into_root_schema_for::<T>());
}

fn compare(name: &str, contract: &impl serde::Serialize) {
    let text = serde_json::to_string_pretty(contract).unwrap() + "\n";
    compare_file(&format!("contracts/{name}"), &text);
}

/// Checks that a file of the repository has this text. Under `make contracts`, it is written first.
fn compare_file(name: &str, text: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(name);
    if std::env::var_os("TOUBA_WRITE_CONTRACTS").is_some() {
        std::fs::write(&path, text).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == text, "{name} is out of date: run `make contracts`");
}

/// A policy leaves a key out rather than give it as null.
fn forbid_null(schema: &mut schemars::Schema) {
    if let Some(Value::Array(types)) = schema.get("type") {
        schema.insert("type".into(), types[0].clone());
    }
    schema.remove("default");
}

#[test]
fn the_sdks_options_are_current() {
    compare_file("sdk/python/src/touba/_options.py", &sdk_options::python());
    compare_file("sdk/js/src/options.js", &sdk_options::javascript());
    compare_file("sdk/js/types/options.d.ts", &sdk_options::typescript());
}

#[test]
fn the_schemas_are_current() {
    let printed = || SchemaSettings::draft2020_12().for_serialize();
    let written = || SchemaSettings::draft2020_12().with_transform(RecursiveTransform(forbid_null));
    check::<touba_policies::Policy>("policy", written());
    check::<touba_runs::ProjectFile>("project", written());
    check::<touba_runs::Manifest>("manifest", written());
    check::<touba_runs::HardenedProfile>("hardened-profile", written());
    check::<touba_runs::Lock>("lock", printed());
    check::<touba_runs::RunPlan>("run-plan", printed());
    check::<touba_runs::Checkpoint>("checkpoint", printed());
    check::<touba_runs::Prepared>("prepare", printed());
    check::<touba_runs::RunReport>("run", printed());
    check::<touba_records::Record>("journal", printed());
    check::<touba_tools::SettingsFile>("harness", written());
    check::<touba_tools::ToolOutcome>("tool-outcome", printed());
    check::<touba_records::Record<touba_workspace::ToolEvent>>("tool-journal", printed());
    check::<touba_engine::CallOutcome>("outcome", printed());
    check::<touba_engine::ExecOutcome>("exec-outcome", printed());
    check::<touba_engine::probe::Report>("probe", printed());
    compare("studio.openapi.json", &touba_studio::openapi());
}
