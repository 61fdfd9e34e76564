//! Listens on the loopback address, until a signal says to stop.

use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::sync::Semaphore;
use touba_base::{Problem, Result, StudioCode, text};
use touba_engine::Interrupts;

use crate::settings::{StudioOptions, StudioSettings};
use crate::studio::Studio;
use crate::{access, api, pages};

/// Further connections wait, so that idle ones cannot use up the descriptors that commands need.
const MAX_CONNECTIONS: usize = 256;
const HEADER_PATIENCE: Duration = Duration::from_secs(30);
const MAX_HEADER_BYTES: usize = 64 << 10;

/// Studio, bound to its port and ready to serve.
pub struct Server {
    listener: TcpListener,
    port: u16,
    studio: Arc<Studio>,
}

impl Server {
    /// Checks the options, binds the port and opens the data directory.
    pub fn open(options: StudioOptions) -> Result<Self> {
        let wanted = options.port;
        let settings = StudioSettings::of(options)?;
        let bound = TcpListener::bind((Ipv4Addr::LOCALHOST, wanted)).and_then(|listener| {
            listener.set_nonblocking(true)?;
            Ok((listener.local_addr()?.port(), listener))
        });
        let (port, listener) = bound.map_err(|error| {
            let message = format!("cannot listen on 127.0.0.1:{wanted}: {}", text::cause(&error));
            StudioCode::SettingsInvalid.because(message, "Choose another with --port. With 0, the system chooses.")
        })?;
        Ok(Self { listener, port, studio: Studio::open(settings)?.into() })
    }

    /// Gives the address for the operator to open. A token that was made goes in the fragment, which a browser sends to
    /// nobody. The operator's own is not repeated.
    pub fn link(&self) -> String {
        let StudioSettings { token, is_token_made, .. } = &self.studio.settings;
        let fragment = if *is_token_made { format!("#token={token}") } else { String::new() };
        format!("http://127.0.0.1:{}/{fragment}", self.port)
    }

    /// Gives what the operator should be told at the start.
    pub fn notes(&self) -> &[String] {
        &self.studio.settings.notes
    }

    /// Serves until a signal comes, and then interrupts the commands that are running.
    pub async fn serve(self, mut signals: Interrupts) -> Result<()> {
        let listener = tokio::net::TcpListener::from_std(self.listener).map_err(Problem::exhausted)?;
        let access = axum::middleware::from_fn_with_state(self.studio.clone(), access::control);
        let router = api::router().fallback(pages::serve).with_state(self.studio.clone()).layer(access);
        tokio::select! {
            () = accept(listener, router) => {}
            _ = signals.recv() => {}
        }
        self.studio.interrupt_all().await;
        Ok(())
    }
}

async fn accept(listener: tokio::net::TcpListener, router: Router) {
    let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEADER_PATIENCE).max_buf_size(MAX_HEADER_BYTES);
    while let Ok(place) = room.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let _ = stream.set_nodelay(true);
        let connection = http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router.clone()));
        tokio::spawn(async move {
            let _ = connection.await;
            drop(place);
        });
    }
}
