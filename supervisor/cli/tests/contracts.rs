//! The schemas in `contracts` are generated from the types. `make contracts` writes them again.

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
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../contracts").join(name);
    if std::env::var_os("TOUBA_WRITE_CONTRACTS").is_some() {
        std::fs::write(&path, &text).unwrap();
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
fn the_schemas_are_current() {
    let printed = || SchemaSettings::draft2020_12().for_serialize();
    let written = || SchemaSettings::draft2020_12().with_transform(RecursiveTransform(forbid_null));
    check::<touba_policies::Policy>("policy", written());
    check::<touba_runs::ProjectFile>("project", written());
    check::<touba_runs::Manifest>("manifest", written());
    check::<touba_runs::Profile>("hardened-profile", written());
    check::<touba_runs::Lock>("lock", printed());
    check::<touba_runs::Plan>("run-plan", printed());
    check::<touba_runs::Checkpoint>("checkpoint", printed());
    check::<touba_runs::Prepared>("prepare", printed());
    check::<touba_runs::Report>("run", printed());
    check::<touba_records::Record>("journal", printed());
    check::<touba_tools::SettingsFile>("harness", written());
    check::<touba_tools::ToolOutcome>("tool-outcome", printed());
    check::<touba_records::Record<touba_workspace::ToolEvent>>("tool-journal", printed());
    check::<touba_engine::CallOutcome>("outcome", printed());
    check::<touba_engine::ExecOutcome>("exec-outcome", printed());
    check::<touba_engine::probe::Report>("probe", printed());
    compare("studio.openapi.json", &touba_studio::openapi());
}
