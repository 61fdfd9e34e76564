//! The hardened profile: the controls that a run must prove before it begins.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;
use touba_base::{HardenedCode, Result};

use crate::budget::Budget;
use crate::files::{Files, TextFile};

const VERSION: &str = "touba-hardened-execution-profile-v1";

/// Keys that this Touba does not know. A control that is not understood cannot be kept.
type Unknown = BTreeMap<String, IgnoredAny>;

/// The controls that a run must prove before it begins.
#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
#[schemars(rename = "Profile")]
pub struct HardenedProfile {
    /// The address of the schema, for editors. Touba does not read it.
    #[serde(rename = "$schema")]
    _schema: Option<String>,
    #[schemars(extend("const" = VERSION))]
    schema_version: String,
    pub(crate) controls: Controls,
    #[serde(flatten)]
    #[schemars(skip)]
    unknown: Unknown,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields)]
pub(crate) struct Controls {
    pub sandbox: SandboxControls,
    require_supply_chain_lock: bool,
    require_redaction: bool,
    require_durable_checkpoints: bool,
    /// `opaque_refs`.
    pub provider_content_mode: Option<String>,
    /// `handles_only`.
    pub secrets_policy: Option<String>,
    /// All but `max_provider_calls` must be listed.
    pub require_budgets: Vec<Budget>,
    #[serde(flatten)]
    #[schemars(skip)]
    unknown: Unknown,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields)]
#[schemars(rename = "Sandbox")]
pub(crate) struct SandboxControls {
    required: bool,
    /// A dotted version for each mechanism. Those of other platforms are passed over.
    pub minimum_versions: BTreeMap<String, String>,
    #[serde(flatten)]
    #[schemars(skip)]
    unknown: Unknown,
}

impl HardenedProfile {
    pub(crate) fn load(files: &mut Files, name: &str) -> Result<Self> {
        let text = files.text(name).map_err(|problem| problem.recoded(HardenedCode::ProfileInvalid))?;
        let profile: Self =
            text.parse("hardened-profile").map_err(|problem| problem.recoded(HardenedCode::ProfileInvalid))?;
        profile.check(&text)?;
        Ok(profile)
    }

    /// Checks that the profile has every control, and nothing that this Touba does not know.
    fn check(&self, text: &TextFile) -> Result<()> {
        let flaw = |code: HardenedCode, key: &str, flaw: &str, hint: &str| {
            Err(text.at(key.split('.'), code.because(format!("`{key:.80}` {flaw}"), hint)))
        };
        let Controls { sandbox, .. } = &self.controls;
        if !sandbox.minimum_versions.values().all(|version| dotted(version).is_some()) {
            let key = "controls.sandbox.minimum_versions";
            return flaw(
                HardenedCode::ProfileInvalid,
                key,
                "holds something that is no version",
                r#"Write "1" or "0.8.0"."#,
            );
        }
        let places =
            [("", &self.unknown), ("controls.", &self.controls.unknown), ("controls.sandbox.", &sandbox.unknown)];
        if let Some(key) =
            places.iter().find_map(|(place, unknown)| unknown.keys().next().map(|key| format!("{place}{key}")))
        {
            let hint = "Touba cannot enforce it. Compare the file with `touba contract hardened-profile`.";
            return flaw(HardenedCode::ProfileExtensionUnknown, &key, "is unknown", hint);
        }
        if self.schema_version != VERSION {
            return flaw(
                HardenedCode::ProfileVersionUnsupported,
                "schema_version",
                "is not supported",
                &format!("This Touba reads {VERSION}."),
            );
        }
        let controls = &self.controls;
        let required = [
            ("sandbox.required", sandbox.required),
            ("require_supply_chain_lock", controls.require_supply_chain_lock),
            ("require_redaction", controls.require_redaction),
            ("require_durable_checkpoints", controls.require_durable_checkpoints),
            ("provider_content_mode", controls.provider_content_mode.is_some()),
            ("secrets_policy", controls.secrets_policy.is_some()),
            ("require_budgets", Budget::ALL[..4].iter().all(|budget| controls.require_budgets.contains(budget))),
            ("sandbox.minimum_versions", !sandbox.minimum_versions.is_empty()),
        ];
        for (key, is_set) in required {
            if !is_set {
                let hint = "No control can be turned off. Restore it from `touba contract hardened-profile`.";
                return flaw(HardenedCode::ControlRequired, &format!("controls.{key}"), "is missing or weakened", hint);
            }
        }
        Ok(())
    }
}

/// Parses a dotted version. Trailing zeros are dropped, so that 1.0 equals 1.
pub(crate) fn dotted(version: &str) -> Option<Vec<u32>> {
    let mut parts: Vec<u32> = version.split('.').map(|part| part.parse().ok()).collect::<Option<_>>()?;
    while parts.pop_if(|part| *part == 0).is_some() {}
    Some(parts)
}
