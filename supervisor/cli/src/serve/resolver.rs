//! Turns the parameters of a request into what the engine launches.

use std::path::PathBuf;
use std::sync::Arc;

use serde_json::value::RawValue;
use touba_base::{GivenWarnings, Problem};
use touba_engine::{Engine, Observer, Questions, SandboxSpec};
use touba_policies::Policy;
use touba_resolve::{Request, SecretSource, Target};

use super::questions::OpenQuestions;
use crate::print;

/// What all the requests of one server are resolved with.
pub struct Resolver {
    /// A host that cannot confine still answers, with the reason.
    pub engine: Result<Engine, Problem>,
    /// Where the relative paths of requests start.
    pub base: PathBuf,
    /// The diagnostics file, which no handler may change.
    protected: Vec<PathBuf>,
    warnings: GivenWarnings,
    pub questions: Arc<OpenQuestions>,
}

impl Resolver {
    pub fn new(base: PathBuf, diagnostics: Option<PathBuf>, questions: Arc<OpenQuestions>) -> Self {
        let protected = diagnostics.iter().map(|path| base.join(path)).collect();
        Self { engine: Engine::new(), base, protected, warnings: GivenWarnings::default(), questions }
    }

    pub fn policy(text: Option<&RawValue>) -> Result<Policy, Problem> {
        text.map_or_else(|| Ok(Policy::default()), |text| Policy::parse(text.get()))
    }

    pub fn request(
        &self,
        target: Target,
        policy: Option<&RawValue>,
        secrets: Option<SecretSource>,
    ) -> Result<Request, Problem> {
        Ok(Request {
            protected: self.protected.clone(),
            secrets: secrets.unwrap_or_default(),
            ..Request::new(Self::policy(policy)?, target, self.base.clone())
        })
    }

    /// Gives the questions about hosts, if the client has given a name under which it wants them.
    pub fn questions_of(&self, asker: Option<String>) -> Option<Arc<Questions>> {
        asker.map(|asker| self.questions.begin(asker))
    }

    /// Resolves a request on another thread. That can read many files, which must not hold up the other requests.
    pub async fn resolve(
        &self,
        request: Request,
        observer: Option<Observer>,
        questions: Option<Arc<Questions>>,
    ) -> Result<(Engine, Arc<SandboxSpec>), Problem> {
        let request = Request { protected: self.protected.clone(), ..request };
        let engine = self.engine.clone()?.observed_by(observer).asking(questions);
        let resolve = move || engine.resolve(&request).map(|spec| (engine, spec));
        let (engine, spec) = tokio::task::spawn_blocking(resolve).await.map_err(Problem::exhausted)??;
        self.warn(&spec.view.warnings);
        Ok((engine, spec))
    }

    pub fn warn(&self, warnings: &[String]) {
        print::notes(self.warnings.admit(warnings));
    }
}
