//! What a run may use.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use touba_base::{BudgetCode, Problem, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum Budget {
    #[serde(rename = "max_run_ms")]
    Time,
    #[serde(rename = "max_steps")]
    Steps,
    #[serde(rename = "max_tool_calls")]
    ToolCalls,
    #[serde(rename = "max_agent_invocations")]
    AgentInvocations,
    #[serde(rename = "max_provider_calls")]
    ProviderCalls,
}

/// The limit of each budget that a run has.
pub type Budgets = BTreeMap<Budget, u64>;

/// The highest limit. Up to here, a number is exact in any JSON reader.
pub(crate) const MAX_BUDGET: u64 = 1 << 53;

impl Budget {
    pub(crate) const ALL: [Self; 5] =
        [Self::Time, Self::Steps, Self::ToolCalls, Self::AgentInvocations, Self::ProviderCalls];

    /// Gives the budget that counts the calls of a binding's kind.
    pub(crate) fn of(reference: &str) -> Option<Self> {
        match reference.split_once(':')?.0 {
            "tool" => Some(Self::ToolCalls),
            "agent" => Some(Self::AgentInvocations),
            "provider" => Some(Self::ProviderCalls),
            _ => None,
        }
    }

    /// Gives the budget's name, as a source or a manifest spells it.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Time => "max_run_ms",
            Self::Steps => "max_steps",
            Self::ToolCalls => "max_tool_calls",
            Self::AgentInvocations => "max_agent_invocations",
            Self::ProviderCalls => "max_provider_calls",
        }
    }

    /// Makes the problem that ends a run which has used up this budget.
    pub(crate) fn exceeded(self, limit: u64) -> Problem {
        let code = match self {
            Self::Time => BudgetCode::Time,
            Self::Steps => BudgetCode::Steps,
            Self::ToolCalls => BudgetCode::ToolCalls,
            Self::AgentInvocations => BudgetCode::AgentInvocations,
            Self::ProviderCalls => BudgetCode::ProviderCalls,
        };
        let hint =
            "Raise it in the source's `limits run` block, and in the manifest's `run_limits` if it is there too.";
        code.because(format!("the run has used all of `{}`, which is {limit}", self.name()), hint)
    }
}

/// What a run has been charged, across all its resumes.
#[derive(Clone, Copy, Debug, Default, Serialize, JsonSchema)]
#[schemars(rename = "Usage")]
pub struct RunUsage {
    /// Time spent waiting for a person is not in this.
    pub run_ms: u64,
    pub steps: u64,
    pub tool_calls: u64,
    pub agent_invocations: u64,
    pub provider_calls: u64,
}

impl RunUsage {
    fn of_kind(&mut self, budget: Budget) -> &mut u64 {
        match budget {
            Budget::Time => &mut self.run_ms,
            Budget::Steps => &mut self.steps,
            Budget::ToolCalls => &mut self.tool_calls,
            Budget::AgentInvocations => &mut self.agent_invocations,
            Budget::ProviderCalls => &mut self.provider_calls,
        }
    }

    /// Adds up what a run's journal has charged.
    pub fn of(history: &touba_records::RunHistory) -> Self {
        let mut usage = Self { run_ms: history.active_ms, ..Self::default() };
        for step in &history.steps {
            usage.charge(&step.reference);
        }
        usage
    }

    /// Checks that there is room for one more call of this binding.
    pub(crate) fn check(mut self, reference: &str, budgets: &Budgets) -> Result<()> {
        for budget in [Budget::Time, Budget::Steps].into_iter().chain(Budget::of(reference)) {
            if let Some(&limit) = budgets.get(&budget)
                && *self.of_kind(budget) >= limit
            {
                return Err(budget.exceeded(limit));
            }
        }
        Ok(())
    }

    /// Counts one call of this binding.
    pub(crate) fn charge(&mut self, reference: &str) {
        self.steps += 1;
        if let Some(budget) = Budget::of(reference) {
            *self.of_kind(budget) += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_counts_against_the_steps_and_against_its_own_kind_alone() {
        let budgets = Budgets::from([(Budget::Steps, 2), (Budget::ToolCalls, 1)]);
        let mut usage = RunUsage::default();
        assert_eq!(usage.check("tool:a/B", &budgets), Ok(()));

        usage.charge("tool:a/B");
        assert_eq!(usage.check("tool:a/B", &budgets).unwrap_err().code, BudgetCode::ToolCalls);
        assert_eq!(usage.check("provider:c", &budgets), Ok(()));

        usage.charge("provider:c");
        assert_eq!(usage.check("provider:c", &budgets).unwrap_err().code, BudgetCode::Steps);
    }
}
