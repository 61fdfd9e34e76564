//! The life of one sandbox, from bubblewrap's start until its last process is gone.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::prctl::set_child_subreaper;
use nix::sys::signal::{Signal, killpg};
use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncReadExt, Interest};
use tokio::sync::mpsc;
use tokio::time::Instant;
use touba_base::RefusalCode;
use touba_egress::{Proxy, Rules};
use touba_policies::steering::SetAside;
use touba_policies::{Resolved, observing};
use touba_protocol::{Command, Ending, Plan, Report, Status, Summary, Waiter, channel, codec, seal};

use crate::bubblewrap::{Bubblewrap, Setup};
use crate::cgroup::Cgroup;
use crate::explain::{Reporter, observed_calls};
use crate::plan::Start;
use crate::process::Process;
use crate::relay::Copies;
use crate::stage::Lease;
use crate::swap::Claims;
use crate::timer::{expired, within};
use crate::{Engine, Result, egress, exhausted, open_files, plan, remedy, sys};

/// How long bubblewrap may take to build the sandbox.
const SET_UP_LIMIT: Duration = Duration::from_secs(30);
/// How far past its deadline, or past a cancellation, the launcher may be before the supervisor kills it.
const LAUNCHER_SLACK: Duration = Duration::from_millis(1250);

/// What a caller may do to a running sandbox.
#[derive(Clone, Copy, Debug)]
pub enum Interrupt {
    Signal(i32),
    Cancel,
}

pub type Interrupts = mpsc::UnboundedReceiver<Interrupt>;

/// What the handler is started with. The supervisor made each of these, so none leads to a file of the caller's.
#[derive(Default)]
pub(crate) struct Descriptors {
    /// With the numbers that they get inside.
    pub numbered: Vec<(i32, OwnedFd)>,
    pub terminal: bool,
    /// What serves their other ends.
    pub copies: Copies,
    /// In a run, for the handler's environment.
    pub call_id: Option<String>,
}

/// Dropping this closes the socket, on which the launcher ends everything.
pub(crate) struct Sandbox {
    control: AsyncFd<OwnedFd>,
    bwrap: Bubblewrap,
    /// It is gone once the whole pid namespace is empty.
    launcher: Option<Process>,
    /// Its mount namespace, which takes half a millisecond to let go of.
    mounts: Option<OwnedFd>,
    /// Or why the handler was not started.
    plan: Result<Arc<Plan>>,
    cgroup: Option<Cgroup>,
    proxy: Option<Proxy>,
    claims: Claims,
    is_destroyed: bool,
    resolved: Arc<Resolved>,
    /// The handler has had the chance to write since the last sweep. While it has not, whatever appears is the host's.
    has_run: bool,
    pub set_aside: Vec<SetAside>,
    _leases: Vec<Lease>,
}

impl Engine {
    /// Builds the sandbox and applies all of its confinement, but runs nothing in it.
    pub async fn rehearse(&self, resolved: &Resolved) -> Result<()> {
        let descriptors = Descriptors::default();
        match self.run(&Arc::new(resolved.without_program()), descriptors, &mut mpsc::unbounded_channel().1).await?.0 {
            Some(Summary { ending: Ending::Handler, status: Status::Exited(0), .. }) => Ok(()),
            _ => {
                Err(RefusalCode::Unavailable.because("the sandbox ended before it was complete", "Run `touba probe`."))
            }
        }
    }

    pub(crate) async fn run(
        &self,
        resolved: &Arc<Resolved>,
        descriptors: Descriptors,
        interrupts: &mut Interrupts,
    ) -> Result<(Option<Summary>, Vec<SetAside>)> {
        let mut sandbox = self.launch(resolved, descriptors, Start::AtOnce).await?;
        Ok((sandbox.finish(self, interrupts).await?, sandbox.set_aside))
    }

    pub(crate) async fn launch(
        &self,
        resolved: &Arc<Resolved>,
        descriptors: Descriptors,
        start: Start,
    ) -> Result<Sandbox> {
        open_files::check()?;
        let reporter = self.observer.clone().map(|observer| Reporter::new(observer, resolved));
        let rules = egress::rules(resolved, reporter.as_ref().map(Reporter::for_the_proxy))?;
        let mut setup = Setup::new(self, resolved).await?;
        let mut claims = Claims::new(&setup.mounts);
        claims.take(self).await?;
        tracing::debug!(mounts = setup.mounts.len(), "starting bubblewrap");

        let (control, inner) = channel::pair().map_err(exhausted)?;
        fcntl(&control, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).map_err(exhausted)?;
        let control = sys::watch_readable(control).map_err(exhausted)?;
        let cgroup = self.cgroups.as_ref().map(|parent| Cgroup::create(parent, &start.bounds(resolved))).transpose();
        // Sampling keeps the same limits, so a cgroup that cannot be made need not stop the call.
        let cgroup = cgroup.inspect_err(|error| tracing::warn!("cannot make a cgroup: {error}")).ok().flatten();
        let entrance = cgroup.as_ref().map(Cgroup::entrance).transpose().map_err(exhausted)?;
        let bwrap = setup.spawn(self, inner, entrance)?;

        // bubblewrap takes milliseconds to start, in which the threads and the plan are made.
        let (numbers, mut files): (Vec<_>, Vec<_>) = descriptors.numbered.into_iter().unzip();
        let plan = descriptors.copies.start().map_err(exhausted).and_then(|()| {
            plan::plan(
                resolved,
                setup.checks,
                numbers,
                descriptors.terminal,
                descriptors.call_id.as_deref(),
                cgroup.is_some(),
                start,
            )
        });
        let plan = plan.and_then(|plan| {
            let Some(reporter) = reporter else { return Ok(plan) };
            files.push(reporter.start(resolved)?);
            Ok(Plan { is_observed: true, filter: observing(plan.filter, observed_calls()), ..plan })
        });
        let mut sandbox = Sandbox {
            control,
            bwrap,
            launcher: None,
            mounts: None,
            plan: Ok(Arc::default()),
            cgroup,
            proxy: None,
            claims,
            is_destroyed: false,
            resolved: resolved.clone(),
            has_run: true,
            set_aside: Vec::new(),
            _leases: setup.leases,
        };
        sandbox.plan = match plan {
            Ok(plan) => sandbox.start(self, &plan, files, rules).await.map(|()| plan.into()),
            Err(refusal) => Err(refusal),
        };
        sandbox.claims.mounting_is_done();
        tracing::debug!("handler starting");
        Ok(sandbox)
    }
}

fn killed(ending: Ending) -> Summary {
    Summary { ending, status: Status::Signalled(libc::SIGKILL), fault: None, cpu_ms: 0, peak_memory_bytes: 0 }
}

impl Sandbox {
    /// Whether the handler has loaded, within its timeout, and now waits.
    pub async fn has_loaded(&mut self) -> bool {
        let Ok(plan) = &self.plan else { return false };
        let report = within(Duration::from_millis(plan.timeout_ms) + LAUNCHER_SLACK, self.receive()).await;
        let is_waiting = matches!(report, Some(Ok((Report::Waiting, _))));
        if is_waiting {
            self.sweep();
            self.claims.release();
            // All that is left for bubblewrap to do is to reap the launcher and exit, which would delay the answer.
            if self.launcher.is_some() && set_child_subreaper(true).is_ok() {
                self.bwrap.process.kill();
                self.bwrap.process.until_gone().await;
            }
        }
        is_waiting
    }

    /// Has a template that is stopped fork a handler, which then has to load.
    pub async fn fork(&mut self, engine: &Engine, descriptors: Descriptors) -> bool {
        self.has_run = true;
        let files: Vec<_> = descriptors.numbered.iter().map(|(_, file)| file.as_fd()).collect();
        descriptors.copies.start().is_ok()
            && self.claims.take(engine).await.is_ok()
            && channel::send(self.control.get_ref(), &Command::Fork, &files).is_ok()
    }

    /// A launcher that waits says nothing more.
    pub fn is_waiting(&self) -> bool {
        matches!(channel::receive::<Report>(self.control.get_ref()), Err(channel::Error::System(Errno::EAGAIN)))
    }

    /// Gives what is slow to let go of. The policy is let go of at once, since placeholders stay for as long as it does.
    pub fn into_remains(self) -> impl Send + 'static {
        (self.control, self.bwrap, self.launcher, self.mounts, self.plan, self.cgroup, self._leases)
    }

    pub async fn discard(mut self) {
        self.destroy(false).await;
    }

    /// Runs the handler to its end. `None` means that the sandbox died without a report.
    /// Whatever this returns, no process of the sandbox exists any more, but for a launcher and its stopped template.
    pub async fn finish(&mut self, engine: &Engine, interrupts: &mut Interrupts) -> Result<Option<Summary>> {
        self.has_run = true;
        let result = async {
            let plan = self.plan.clone()?;
            if plan.waits.is_some() {
                self.claims.take(engine).await?;
                // If the launcher has gone, watching will show it.
                let _ = channel::send(self.control.get_ref(), &Command::Go, &[]);
            }
            self.watch(&plan, interrupts).await
        }
        .await;
        let is_template = self.plan.as_ref().is_ok_and(|plan| matches!(plan.waits, Some(Waiter::Template { .. })));
        if is_template && matches!(result, Ok(Some(Summary { ending: Ending::Handler, status: Status::Exited(_), .. })))
        {
            self.sweep();
            self.claims.release();
            return result;
        }
        self.destroy(!is_template && matches!(result, Ok(Some(_)))).await;
        tracing::debug!("sandbox gone");
        // The kernel kills the whole cgroup, so the launcher cannot report this.
        match self.cgroup.as_ref().and_then(Cgroup::usage_if_killed) {
            Some((cpu_ms, peak_memory_bytes)) => {
                Ok(Some(Summary { cpu_ms, peak_memory_bytes, ..killed(Ending::Memory) }))
            }
            None => result,
        }
    }

    async fn start(
        &mut self,
        engine: &Engine,
        plan: &Plan,
        files: Vec<OwnedFd>,
        rules: Option<Arc<Rules>>,
    ) -> Result<()> {
        let sealed = seal::seal(plan).map_err(exhausted)?;
        let attached: Vec<_> = [&sealed].into_iter().chain(&files).map(AsFd::as_fd).collect();
        match channel::send(self.control.get_ref(), &Command::Launch, &attached) {
            // bubblewrap has already failed, and will say why.
            Ok(()) | Err(Errno::EPIPE | Errno::ECONNRESET) => drop((sealed, files)),
            Err(errno) => return Err(exhausted(errno)),
        }
        // If bubblewrap is killed before it has released its child, that child keeps the socket open for ever.
        let first_report = async {
            tokio::select! {
                report = self.receive() => report,
                () = self.bwrap.process.until_ended() => channel::receive(self.control.get_ref()),
            }
        };
        let Some(report) = within(SET_UP_LIMIT, first_report).await else {
            let hint = "Check that every granted path answers, network file systems above all.";
            return Err(RefusalCode::Unavailable.because("bubblewrap did not start the launcher within 30 s", hint));
        };
        match report {
            Ok((Report::Starting, mut attached)) => {
                self.launcher =
                    Some(Process::new(attached.pop().ok_or_else(|| exhausted(Errno::EMFILE))?).map_err(exhausted)?);
                let proxy = rules.and_then(|rules| Some(Proxy::start(attached.pop()?.into(), rules)));
                (self.proxy, self.mounts) = (proxy.transpose().map_err(exhausted)?, attached.pop());
                // If the launcher has refused or gone meanwhile, watching will show it.
                let _ = channel::send(self.control.get_ref(), &Command::Begin, &self.resolved.placeholders.marks());
                Ok(())
            }
            // There was no room for its descriptors.
            Err(channel::Error::System(Errno::ENOBUFS)) => Err(exhausted(Errno::EMFILE)),
            Ok((Report::Refused(refused), _)) => Err(remedy::launcher_refused(refused, plan)),
            Err(channel::Error::Codec(codec::Error::Version)) => Err(remedy::version_mismatch()),
            Ok((Report::Waiting | Report::Finished(_), _)) | Err(_) => {
                self.kill();
                Err(remedy::set_up_failed(engine, &self.complaint().await))
            }
        }
    }

    async fn watch(&mut self, plan: &Plan, interrupts: &mut Interrupts) -> Result<Option<Summary>> {
        let mut limit = Instant::now() + Duration::from_millis(plan.timeout_ms) + LAUNCHER_SLACK;
        let mut ending = Ending::Deadline;
        loop {
            tokio::select! {
                biased;
                report = self.receive() => return match report {
                    Ok((Report::Finished(summary), _)) => Ok(Some(summary)),
                    Ok((Report::Refused(refused), _)) => Err(remedy::launcher_refused(refused, plan)),
                    Ok((Report::Starting | Report::Waiting, _)) | Err(_) => Ok(None),
                },
                // The launcher holds the deadline, and its report decides. This is for a launcher that makes none.
                () = expired(limit) => {
                    self.kill();
                    return Ok(Some(killed(ending)));
                }
                Some(interrupt) = interrupts.recv() => {
                    let command = match interrupt {
                        Interrupt::Signal(number) => Command::Signal(number),
                        Interrupt::Cancel => {
                            (limit, ending) = (limit.min(Instant::now() + LAUNCHER_SLACK), Ending::Cancelled);
                            Command::Cancel
                        }
                    };
                    // If the launcher has just ended, its report is waiting.
                    let _ = channel::send(self.control.get_ref(), &command, &[]);
                }
            }
        }
    }

    async fn receive(&self) -> std::result::Result<(Report, Vec<OwnedFd>), channel::Error> {
        let attempt = |socket: &OwnedFd| match channel::receive(socket) {
            Err(channel::Error::System(Errno::EAGAIN)) => Err(io::ErrorKind::WouldBlock.into()),
            received => Ok(received),
        };
        self.control.async_io(Interest::READABLE, attempt).await.unwrap_or(Err(channel::Error::Closed))
    }

    /// What bubblewrap wrote before it gave up.
    async fn complaint(&mut self) -> String {
        let mut bytes = Vec::new();
        within(LAUNCHER_SLACK, (&mut self.bwrap.stderr).take(4096).read_to_end(&mut bytes)).await;
        String::from_utf8_lossy(&bytes).into_owned()
    }

    fn kill(&self) {
        match &self.launcher {
            Some(launcher) => launcher.kill(),
            // The group holds the launcher too. bubblewrap has not been reaped, so the id is its own.
            None => drop(killpg(self.bwrap.id, Signal::SIGKILL)),
        }
    }

    async fn destroy(&mut self, is_leaving: bool) {
        if std::mem::replace(&mut self.is_destroyed, true) {
            return;
        } else if !is_leaving {
            self.kill();
        }
        match &self.launcher {
            Some(launcher) => launcher.until_gone().await,
            // bubblewrap's child has the other end of the socket.
            None => _ = within(LAUNCHER_SLACK, async { while self.receive().await.is_ok() {} }).await,
        }
        // It exits by itself once it has reaped the launcher, unless somebody has stopped it.
        if within(LAUNCHER_SLACK, self.bwrap.process.until_gone()).await.is_none() {
            self.bwrap.process.kill();
            self.bwrap.process.until_gone().await;
        }
        if let Some(proxy) = self.proxy.take() {
            proxy.stop().await;
        }
        self.sweep();
    }

    fn sweep(&mut self) {
        if std::mem::take(&mut self.has_run) {
            let Resolved { placeholders, steering, .. } = &*self.resolved;
            let steering = steering.without(&placeholders.replaced_projects());
            let set_aside = [placeholders.sweep(), steering.sweep(&[], None)].concat();
            if set_aside.is_empty() {
                return;
            }
            set_aside.iter().for_each(|aside| tracing::warn!("{}", self.resolved.steering.without_payload(aside)));
            let redactor = self.resolved.secrets.redactor_of_those_set(&self.resolved.policy.secrets);
            for SetAside { path, renamed_to } in set_aside {
                let renamed_to = renamed_to.map(|name| redactor.text(&name));
                self.set_aside.push(SetAside { path: redactor.text(&path), renamed_to });
            }
        }
    }
}
