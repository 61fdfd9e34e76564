//! From a resolved policy to a sandbox whose handler may start.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use nix::errno::Errno;
use tokio::sync::Semaphore;
use touba_base::{Problem, RefusalCode, Result};
use touba_mechanisms::{LaunchFacts, StartMode, plan};
use touba_policies::Grant;
use touba_protocol::channel::ReceiveError;
use touba_protocol::codec::DecodeError;
use touba_protocol::{
    DescriptorName, Descriptors, LauncherCommand, LauncherReport, MountCheck, Plan, WrongDescriptors, seal,
};

use super::claims::Claims;
use super::complaint;
use super::guards::Guards;
use super::live::{Conclusion, HandlerIo, LiveSandbox};
use super::processes::{ProcessTree, Teardown};
use super::starter::{self, Starter};
use super::state::State;
use crate::async_channel::AsyncChannel;
use crate::broker::deputy::Deputy;
use crate::broker::{Broker, ForkGate, HostGuard, MadeSockets};
use crate::cgroup::Cgroup;
use crate::explain::{Explainer, Reporter};
use crate::network::{Loopback, Network};
use crate::own_directory::Scratch;
use crate::process::Process;
use crate::timer::within;
use crate::{Engine, SandboxSpec, open_files, remedy};

/// How long bubblewrap may take to build the sandbox.
const SET_UP_LIMIT: Duration = Duration::from_secs(30);

/// A sandbox whose first process has been started. Nothing of the handler's runs in it yet.
struct StartingSandbox<'a> {
    engine: &'a Engine,
    spec: &'a Arc<SandboxSpec>,
    mode: StartMode,
    processes: ProcessTree,
    gate: Option<ForkGate>,
    claims: Claims,
    guards: Guards,
}

impl Engine {
    /// Starts a sandbox. If that fails, the handler has not run and no process is left.
    pub(crate) async fn launch(
        &self,
        spec: &Arc<SandboxSpec>,
        io: HandlerIo,
        mode: StartMode,
    ) -> Result<LiveSandbox, Conclusion> {
        open_files::check()?;
        let reporter = self.observer.clone().map(|observer| Reporter::new(observer, &spec.view));
        let scratch = spec.own_directory.as_ref().map(|own| Scratch::make(own, spec));
        let scratch = scratch.transpose().map_err(Problem::exhausted)?;
        let loopback = spec.enforcement.makes_sockets().then(Loopback::new).transpose().map_err(Problem::exhausted)?;
        let network = Network::for_launch(self, spec, mode, io.is_a_command, reporter.as_ref(), loopback.clone())?;
        let mut setup = starter::set_up(self, spec).await?;
        let mut claims =
            if scratch.is_some() { Claims::without_mounts(&spec.view) } else { Claims::new(&setup.mounts) };
        claims.take(self).await?;
        tracing::debug!(mounts = setup.mounts.len(), "starting bubblewrap");

        let (control, launchers_end) = AsyncChannel::pair().map_err(Problem::exhausted)?;
        let cgroup = self.make_cgroup(spec, mode);
        let entrance = cgroup.as_ref().map(Cgroup::entrance).transpose().map_err(Problem::exhausted)?;
        let starter = Starter::start(self, &mut setup, launchers_end, entrance)?;

        let is_gated = mode == StartMode::Forking && !spec.view.policy.has(Grant::Process);
        let processes = ProcessTree {
            control,
            starter,
            launcher: None,
            mount_namespace: None,
            cgroup,
            network,
            scratch,
            loopback,
            _leases: setup.leases,
        };
        let mut sandbox = StartingSandbox {
            engine: self,
            spec,
            mode,
            processes,
            gate: is_gated.then(ForkGate::default),
            claims,
            guards: Guards::new(spec),
        };
        let begun = sandbox.begin(io, setup.checks, reporter).await;
        sandbox.claims.mounting_is_done();
        match begun {
            Ok(plan) => Ok(sandbox.into_live(plan)),
            Err(refusal) => Err(sandbox.abandon(refusal).await),
        }
    }

    /// Sampling keeps the same limits, so a cgroup that cannot be made need not stop the call.
    fn make_cgroup(&self, spec: &SandboxSpec, mode: StartMode) -> Option<Cgroup> {
        let parent = self.cgroups.as_ref()?;
        match Cgroup::create(parent, &mode.bounds(&spec.view), mode, self.bwrap.is_some()) {
            Ok(cgroup) => Some(cgroup),
            Err(error) => {
                tracing::warn!("cannot make a cgroup: {error}");
                None
            }
        }
    }
}

impl StartingSandbox<'_> {
    /// Sends the launcher its plan and, once it has announced itself, leave to begin. Gives that plan.
    async fn begin(&mut self, io: HandlerIo, mounts: Vec<MountCheck>, reporter: Option<Reporter>) -> Result<Plan> {
        // bubblewrap takes milliseconds to start, in which the threads and the plan are made.
        let plan = self.send_plan(io, mounts, reporter)?;
        let announced = self.until_announced(&plan).await?;
        self.take_over(announced)?;
        let locks = self.guards.locks().into_iter().chain(self.engine.recordings_mark.as_ref().map(AsFd::as_fd));
        let held: Vec<_> = locks.map(|lock| (DescriptorName::Held, lock)).collect();
        // If the launcher has refused or gone meanwhile, watching will show it.
        let _ = self.processes.control.send(LauncherCommand::Begin, &held);
        Ok(plan)
    }

    fn send_plan(&self, io: HandlerIo, mounts: Vec<MountCheck>, reporter: Option<Reporter>) -> Result<Plan> {
        io.copies.start().map_err(Problem::exhausted)?;
        let ProcessTree { starter, scratch, network, loopback, .. } = &self.processes;
        let enforcement = scratch.as_ref().map_or(&self.spec.enforcement, |scratch| &scratch.enforcement);
        let explainer =
            reporter.map(|reporter| Explainer::new(reporter, &self.spec.view, enforcement, loopback.clone()));
        let host_guard = scratch.as_ref().map(|scratch| HostGuard::new(self.spec.view.clone(), scratch, starter.id));
        let deputy = match loopback {
            Some(loopback) => {
                Some(Deputy::making(MadeSockets::new(loopback, network.as_ref(), enforcement, starter.id)))
            }
            None => Deputy::for_spec(self.spec, network.as_ref()),
        };
        let broker = Broker { gate: self.gate.clone(), deputy, host_guard, explainer };
        let facts = LaunchFacts {
            mode: self.mode,
            mounts,
            descriptors: io.descriptors.iter().map(|(number, _)| *number).collect(),
            has_terminal: io.has_terminal,
            call_id: io.call_id,
            has_cgroup: self.processes.cgroup.is_some(),
            referrals: broker.referrals(),
        };
        let plan = plan(&self.spec.view, enforcement, facts)?;
        let broker_socket = broker.start().map_err(Problem::exhausted)?;
        let sealed = seal::seal(&plan).map_err(Problem::exhausted)?;

        let mut attached = vec![(DescriptorName::Plan, sealed.as_fd())];
        for (number, file) in &io.descriptors {
            attached.push((DescriptorName::Handler(*number), file.as_fd()));
        }
        if let Some(socket) = &broker_socket {
            attached.push((DescriptorName::BrokerSocket, socket.as_fd()));
        }
        match self.processes.control.send(LauncherCommand::Launch, &attached) {
            Ok(()) => Ok(plan),
            // bubblewrap has already failed, and will say why.
            Err(Errno::EPIPE | Errno::ECONNRESET) => Ok(plan),
            Err(errno) => Err(Problem::exhausted(errno)),
        }
    }

    /// Waits until the launcher is in its namespaces, and gives the descriptors that it hands out.
    async fn until_announced(&mut self, plan: &Plan) -> Result<Descriptors> {
        let Some(report) = within(SET_UP_LIMIT, self.processes.first_report()).await else {
            let hint = "Check that every granted path answers, network file systems above all.";
            return Err(RefusalCode::Unavailable.because("bubblewrap did not start the launcher within 30 s", hint));
        };
        match report {
            Ok((LauncherReport::Starting, descriptors)) => Ok(descriptors),
            Ok((LauncherReport::Refused(refused), _)) => Err(remedy::launcher_refused(refused, plan)),
            Err(ReceiveError::System(Errno::EMFILE)) => Err(Problem::exhausted(Errno::EMFILE)),
            Err(ReceiveError::Decode(DecodeError::Version)) => Err(remedy::version_mismatch()),
            Ok((LauncherReport::Waiting | LauncherReport::Finished(_), _)) | Err(_) => {
                self.processes.kill();
                Err(complaint::diagnose(self.engine, &self.processes.complaint().await))
            }
        }
    }

    /// Puts each of the launcher's descriptors to its use.
    fn take_over(&mut self, mut announced: Descriptors) -> Result<()> {
        // Only a launcher of another build would send other descriptors than these.
        let mismatch = |WrongDescriptors| remedy::version_mismatch();
        let pidfd = announced.take(DescriptorName::LauncherPidfd).map_err(mismatch)?;
        let launcher = self.processes.launcher.insert(Process::new(pidfd).map_err(Problem::exhausted)?);
        self.processes.mount_namespace = announced.take_optional(DescriptorName::MountNamespace);
        if let Some(network) = &self.processes.network {
            let listener = network.takes_a_listener().then(|| announced.take(DescriptorName::ProxyListener));
            network.start(&launcher.handle().map_err(Problem::exhausted)?, listener.transpose().map_err(mismatch)?)?;
        }
        announced.finish().map_err(mismatch)
    }

    fn into_live(self, plan: Plan) -> LiveSandbox {
        tracing::debug!("handler starting");
        let Self { mode, processes, gate, claims, guards, .. } = self;
        LiveSandbox {
            state: State::first(mode),
            processes,
            plan,
            has_reported: false,
            gate,
            claims,
            guards,
            outside_writers: Semaphore::new(1).into(),
        }
    }

    /// Ends a sandbox that could not begin. A memory limit can be so low that it was the cause.
    async fn abandon(mut self, refusal: Problem) -> Conclusion {
        self.processes.tear_down(Teardown::Kill).await;
        self.guards.sweep();
        let summary = match self.processes.summary_if_out_of_memory() {
            Some(out_of_memory) => Ok(Some(out_of_memory)),
            None => Err(refusal),
        };
        Conclusion { summary, set_aside: self.guards.take_set_aside(), network_problems: Vec::new() }
    }
}
