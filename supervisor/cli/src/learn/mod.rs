//! `touba learn`: runs an example under ever wider drafts until nothing more is denied, and then narrows the last.
//!
//! Every run is confined by its draft, and an entry joins the draft only if the user's own policy covers it.

mod bounds;
mod draft;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, PoisonError};

use serde_json::json;
use serde_json::value::RawValue;
use touba_base::{Refusal, RefusalCode};
use touba_engine::{CallOptions, Denied, Engine, Error, FailureCode, Input, Interrupts, Need, Part};
use touba_policies::{Grant, Policy, Request, Resolved, Target};

use self::bounds::Bounds;
use self::draft::Draft;
use crate::args::{Call, Format};
use crate::explain::{as_flag, describe, looks_like_a_credential};
use crate::runs::json_flag;
use crate::{block_on, print, signals, status};

/// For widening, and again for narrowing.
const MAX_RUNS: usize = 200;

struct Example {
    engine: Engine,
    /// With the user's policy, which is the bound.
    request: Request,
    /// Without one, it is a command and not a handler.
    input: Option<Box<RawValue>>,
    interrupts: Interrupts,
    runs: usize,
}

struct Trial {
    /// What it returned or printed, or else the code of its failure.
    result: Result<String, String>,
    denials: Vec<Denied>,
}

pub fn run(args: Call) -> u8 {
    let Some(target) = args.target() else {
        print::note("name an example: `touba learn FILE[:FUNCTION] --input …`, or `touba learn -- PROGRAM ARGS…`");
        return status::USAGE;
    };
    let input = match json_flag("--input", args.input.as_deref()) {
        Ok(None) if matches!(target, Target::Function { .. }) => RawValue::from_string("{}".into()).ok(),
        Ok(input) => input,
        Err(status) => return status,
    };
    let learn = async {
        let mut request = args.policy.request(target)?;
        request.policy.check().map_err(|(_, refusal)| refusal)?;
        if request.policy.sandbox.read_paths.is_empty() {
            request.policy.grant(Grant::FilesystemRead);
            request.policy.sandbox.read_paths.push(".".into());
        }
        let example = Example { engine: Engine::new()?, request, input, interrupts: signals::cancelling()?, runs: 0 };
        example.learn(args.output == Some(Format::Json)).await
    };
    block_on(learn).flatten().unwrap_or_else(|refusal| match args.output {
        Some(Format::Json) => print::json(&json!({"ok": false, "error": refusal}), status::REFUSED),
        _ => (print::refusal(&refusal), status::REFUSED).1,
    })
}

impl Example {
    async fn learn(mut self, as_json: bool) -> Result<u8, Refusal> {
        let (bounds, base) = (Bounds::of(&self.engine, &self.request)?, self.request.base.clone());
        // Reading a variable is no system call, so secrets start out granted.
        let mut draft = Draft(self.request.policy.secrets.iter().cloned().map(Need::Secret).collect());
        let (mut tried, mut unfit) = (BTreeSet::new(), BTreeSet::new());
        let last = loop {
            let (trial, before) = (self.attempt(&draft).await??, draft.clone());
            for need in trial.denials.iter().filter_map(|denied| bounds.meet(denied.remedy.as_ref().ok()?)) {
                let mut wider = draft.clone();
                wider.add(need.clone());
                match self.resolve(&self.engine, &wider).is_ok_and(|resolved| bounds.holds(&resolved)) {
                    true => (draft, _) = (wider, tried.insert(need)),
                    false => drop(unfit.insert(need)),
                }
                draft.shorten(&bounds, &base);
            }
            if draft == before || self.runs == MAX_RUNS {
                draft = before;
                break trial;
            }
        };
        let is_least = last.result.is_ok() && self.narrow(&mut draft, &last).await?;

        let is_open = |denied: &&Denied| {
            denied
                .remedy
                .as_ref()
                .map_or(true, |need| bounds.meet(need).is_none_or(|need| unfit.contains(&need)) || last.result.is_err())
        };
        let requests: BTreeMap<_, _> =
            last.denials.iter().filter(is_open).map(|it| (describe(it, &base), it)).collect();
        let credentials: Vec<_> =
            tried.iter().filter(|need| looks_like_a_credential(need, &base) && draft.covers(need)).collect();
        let (policy, status) = (
            draft.document(&self.request.policy, &base),
            if last.result.is_ok() { status::DONE } else { status::FAILED },
        );
        if as_json {
            let request = |it: &&Denied| match &it.remedy {
                Ok(need) => {
                    json!({"attempt": it.attempt, "flag": as_flag(need, &base), "credential": looks_like_a_credential(need, &base)})
                }
                Err(reason) => json!({"attempt": it.attempt, "reason": reason}),
            };
            let report = json!({
                "ok": last.result.is_ok(),
                "policy": policy,
                "least": is_least,
                "requests": requests.values().map(request).collect::<Vec<_>>(),
                "credentials": credentials.iter().map(|need| need.flag(&base).1).collect::<Vec<_>>(),
                "runs": self.runs,
            });
            return Ok(print::json(&report, status));
        }
        credentials
            .iter()
            .for_each(|need| print::note(&format!("careful: {} looks like a credential", as_flag(need, &base))));
        requests.keys().for_each(|request| print::note(&format!("requested: {request}")));
        match &last.result {
            Err(code) => print::note(&format!(
                "the example fails under this draft, with {code}. To grant a request, learn again with its flag."
            )),
            Ok(_) if !is_least => print::note(
                "the draft may have needless entries: they are too many to try, or the result differs from run to run.",
            ),
            Ok(_) => {}
        }
        Ok(print::result(
            &format!("{policy:#}").lines().map(print::visible_json).collect::<Vec<_>>().join("\n"),
            status,
        ))
    }

    /// Drops each entry without which the example gives the same result. False if that cannot be told.
    async fn narrow(&mut self, draft: &mut Draft, expected: &Trial) -> Result<bool, Refusal> {
        let given = &self.request.policy.sandbox;
        let has_effects = given.state_dir.is_some()
            || !given.secret_hosts.is_empty()
            || draft.0.iter().any(|need| matches!(need, Need::Write(_) | Need::Host(_) | Need::Socket(_)));
        let mut is_same = async |draft: &Draft, is_strict: bool| {
            let is_known = |denied: &Denied| !is_strict || expected.denials.contains(denied);
            let trial = self.attempt(draft).await?;
            Ok::<_, Refusal>(trial.is_ok_and(|it| it.result == expected.result && it.denials.iter().all(is_known)))
        };
        if draft.0.is_empty() || draft.0.len() > MAX_RUNS || !is_same(draft, false).await? {
            return Ok(draft.0.is_empty());
        }
        // In this order a directory is tried before the files in it.
        for need in draft.0.clone().into_iter().filter(|need| !has_effects || !matches!(need, Need::Secret(_))) {
            let mut without = draft.clone();
            without.0.remove(&need);
            // An effect need not show in the result. So then an entry also stays if anything is denied without it.
            if is_same(&without, has_effects).await? {
                *draft = without;
            }
        }
        Ok(true)
    }

    fn resolve(&self, engine: &Engine, draft: &Draft) -> Result<Arc<Resolved>, Refusal> {
        let policy = Policy::parse(&draft.document(&self.request.policy, &self.request.base).to_string())?;
        engine.resolve(&Request { policy, ..self.request.clone() })
    }

    /// The inner error is this draft's refusal. The outer ends the learning.
    async fn attempt(&mut self, draft: &Draft) -> Result<Result<Trial, Refusal>, Refusal> {
        self.runs += 1;
        let denials = Arc::new(Mutex::new(Vec::new()));
        let log = denials.clone();
        let engine = self.engine.clone().observed_by(Some(Arc::new(move |denied: &Denied| {
            log.lock().unwrap_or_else(PoisonError::into_inner).push(denied.clone());
        })));
        let resolved = match self.resolve(&engine, draft) {
            Ok(resolved) => resolved,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let (shown, error) = match &self.input {
            Some(input) => {
                let outcome =
                    engine.call(&resolved, input, CallOptions::default(), Part::Alone, &mut self.interrupts).await;
                (outcome.value.map(|value| value.get().to_owned()).unwrap_or_default(), outcome.error)
            }
            None => {
                let outcome = engine.exec_captured(&resolved, Input::Bytes(&[]), &mut self.interrupts).await;
                outcome
                    .map_or_else(|refusal| (String::new(), Some(Error::Refused(refusal))), |it| (it.stdout, it.error))
            }
        };
        let result = match error {
            None => Ok(shown),
            Some(Error::Refused(refusal)) => return Ok(Err(refusal)),
            Some(Error::Failed(failure)) if failure.code == FailureCode::Cancelled => {
                return Err(RefusalCode::ExecutionFailed.because("the learning was interrupted", "Start it again."));
            }
            Some(Error::Failed(failure)) => Err(crate::run::describe(&failure, None)),
        };
        let denials = std::mem::take(&mut *denials.lock().unwrap_or_else(PoisonError::into_inner));
        Ok(Ok(Trial { result, denials }))
    }
}
