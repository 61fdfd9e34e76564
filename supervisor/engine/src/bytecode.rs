//! Compiles a locked Python's sources once, so that no call has to.
//!
//! The compiled files of a project are not locked, so no handler is shown them. These are made from the verified
//! sources by the handler's own interpreter, in a sandbox that has no rights and runs none of that code.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sha2::{Digest, Sha256};
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use touba_base::files::open_regular;
use touba_base::{Problem, RefusalCode, Result};
use touba_mechanisms::bubblewrap::MadeFile;
use touba_policies::Policy;
use touba_resolve::runners::PYTHON_COMPILER;
use touba_resolve::{Compilation, Request, Target};

use crate::sandbox::HandlerIo;
use crate::{Engine, Failure, SandboxSpec};

const TIMEOUT_MS: u64 = 10 * 60 * 1000;
/// A larger source is left for whoever imports it to compile.
const MAX_SOURCE_BYTES: u64 = 16 << 20;
const MAX_BYTES: u64 = 512 << 20;

/// A handler's compiled code, which stays in the cache while this lives.
pub struct Bytecode {
    _file: MadeFile,
}

impl Engine {
    /// Has a spec show the bytecode of its locked Python, if it has any. That is compiled unless the cache has it.
    /// Should this fail, the spec stays as it is, and its calls are only slower.
    pub async fn add_bytecode(&self, spec: &mut Arc<SandboxSpec>, project: &std::path::Path) -> Option<Bytecode> {
        // A Python that is observed has a `sitecustomize` of Touba's already.
        let compilation = if self.observer.is_some() { None } else { spec.view.compilation(project) }?;
        let add = async {
            let file = match MadeFile::find(&self.caches, &compilation.key) {
                Some(file) => file,
                None => MadeFile::keep(&self.caches, &compilation.key, self.compile(&compilation).await?)?,
            };
            Ok::<_, Problem>((self.with_bytecode(SandboxSpec::clone(spec), &file.path)?, file))
        };
        let (with_bytecode, file) = add.await.inspect_err(|problem| tracing::warn!("no bytecode: {problem}")).ok()?;
        *spec = with_bytecode.into();
        Some(Bytecode { _file: file })
    }

    async fn compile(&self, compilation: &Compilation<'_>) -> Result<Vec<u8>> {
        tracing::debug!(files = compilation.sources.len(), "compiling");
        let options = ["-I", "-S", "-c", PYTHON_COMPILER].map(Into::into);
        let command = [compilation.interpreter.clone().into()].into_iter().chain(options).collect();
        let mut policy = Policy::default();
        policy.timeout_ms = Some(TIMEOUT_MS);
        let spec = self.resolve(&Request::new(policy, Target::Program(command), "/usr".into()))?;

        let (compilers_input, input) = io::pipe().map_err(Problem::exhausted)?;
        let (output, compilers_output) = io::pipe().map_err(Problem::exhausted)?;
        let (_, errors) = io::pipe().map_err(Problem::exhausted)?;
        let descriptors = vec![(0, compilers_input.into()), (1, compilers_output.into()), (2, errors.into())];
        let sources: Vec<_> = compilation.sources.iter().map(|(path, pin)| (PathBuf::from(path), *pin)).collect();
        let fed = spawn_blocking(move || feed(input, &sources));
        let compiled = spawn_blocking(move || {
            let mut bytes = Vec::new();
            output.take(MAX_BYTES).read_to_end(&mut bytes).map(|_| bytes)
        });
        let (_, mut no_interrupts) = mpsc::unbounded_channel();
        let summary =
            self.run(&spec, HandlerIo { descriptors, ..HandlerIo::default() }, &mut no_interrupts).await.summary?;

        match (Failure::of(summary.as_ref()), fed.await, compiled.await) {
            (None, Ok(Ok(())), Ok(Ok(bytes))) if (bytes.len() as u64) < MAX_BYTES => Ok(bytes),
            _ => Err(RefusalCode::ExecutionFailed.because("the locked sources could not be compiled", "")),
        }
    }
}

/// Writes each source for the compiler, and fails at one that is not what was verified.
fn feed(mut input: impl Write, sources: &[(PathBuf, [u8; 32])]) -> io::Result<()> {
    for (path, pin) in sources {
        let Some(source) = read_unless_large(path)? else { continue };
        if Sha256::digest(&source)[..] != pin[..] {
            return Err(io::ErrorKind::InvalidData.into());
        }
        input.write_all(&(source.len() as u32).to_le_bytes())?;
        input.write_all(&source)?;
    }
    Ok(())
}

fn read_unless_large(path: &Path) -> io::Result<Option<Vec<u8>>> {
    let mut source = Vec::new();
    let length = open_regular(path)?.take(MAX_SOURCE_BYTES).read_to_end(&mut source)?;
    Ok(if length as u64 == MAX_SOURCE_BYTES { None } else { Some(source) })
}
