//! `--web`: a page on the loopback interface that shows a run's progress, and can cancel the run or
//! rerun partitions.
//!
//! Other users of the machine can also connect to loopback, so every request needs a token. The
//! token is never logged. Instead, the user opens a private file that redirects to the page.

use std::io::Write;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use corral_coordinator::{Coordinator, RerunOutcome, RerunSelection, RunDirectory, RunStatus};
use corral_proto::generate_token;
use corral_results::RunResults;
use corral_system::files::{FileMode, replace_file};
use serde_json::{Value, json};
use subtle::ConstantTimeEq;
use tokio::runtime::Runtime;
use tokio::sync::SetOnce;

use crate::networks::collect_latest_network;
use crate::open_pages::OpenPages;
use crate::page::render_live_page;

/// The maximum number of cells in the map of partitions.
const MAX_MAP_CELLS: u64 = 2000;
/// The header in which a page sends its id.
const PAGE_ID_HEADER: &str = "corral-page";
/// The server delays each status, because a browser slows a background tab's timers but not its
/// requests.
const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// How long a run that has ended waits for a page that is offline or busy.
const FINAL_STATUS_TIMEOUT: Duration = Duration::from_secs(10);

/// The HTTP server of the live page. Dropping it stops the server and deletes the redirect file.
pub struct LivePage {
    /// `None` only during `drop`.
    runtime: Option<Runtime>,
    state: Arc<ServerState>,
    redirect_path: PathBuf,
}

/// The state that the request handlers share.
struct ServerState {
    coordinator: Arc<Coordinator>,
    run_directory: PathBuf,
    /// The `Run` of `live.js`, which does not change.
    run_description: Value,
    /// The query string, with the token, that every request must have.
    expected_query: String,
    final_status: SetOnce<RunStatus>,
    open_pages: OpenPages,
}

impl LivePage {
    /// Starts the server on `port`, or on any free port if that is 0, and writes `live.html` in
    /// `directory`.
    pub fn serve(
        coordinator: Arc<Coordinator>,
        directory: &RunDirectory,
        port: u16,
    ) -> Result<Self> {
        let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
            .with_context(|| format!("cannot serve the live page on port {port}"))?;
        socket.set_nonblocking(true)?;
        let address = socket.local_addr()?;
        let expected_query = format!("token={}", generate_token()?);
        let redirect_path = directory.live_page_path();
        write_redirect_file(
            &redirect_path,
            &format!("http://{address}/?{expected_query}"),
        )?;
        tracing::info!(
            "the live page is on {address}; open {} in a browser",
            std::path::absolute(&redirect_path)?.display()
        );

        let state = Arc::new(ServerState {
            run_description: describe_run(directory)?,
            coordinator,
            run_directory: directory.path().to_owned(),
            expected_query,
            final_status: SetOnce::new(),
            open_pages: OpenPages::default(),
        });
        let router = Router::new()
            .route("/", get(Html(render_live_page())))
            .route("/status", get(get_status))
            .route("/close", post(close_page))
            .route("/cancel", post(cancel_run))
            .route("/rerun", post(rerun_partitions))
            .layer(from_fn_with_state(state.clone(), authenticate_request))
            .with_state(state.clone());
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()?;
        runtime
            .spawn(async { axum::serve(tokio::net::TcpListener::from_std(socket)?, router).await });
        Ok(Self {
            runtime: Some(runtime),
            state,
            redirect_path,
        })
    }

    /// Stops the server. First waits until each open page has shown `status`.
    pub fn publish_final_status(self, status: &RunStatus) {
        _ = self.state.final_status.set(status.clone());
        self.state
            .open_pages
            .wait_until_closed(FINAL_STATUS_TIMEOUT);
    }
}

impl Drop for LivePage {
    fn drop(&mut self) {
        // If the directory was deleted, the path may lead to another run's page.
        let redirect = std::fs::read_to_string(&self.redirect_path).unwrap_or_default();
        if redirect.contains(&self.state.expected_query) {
            _ = std::fs::remove_file(&self.redirect_path);
        }
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

fn describe_run(directory: &RunDirectory) -> Result<Value> {
    let path = std::path::absolute(directory.path())?;
    Ok(json!({
        "name": path.file_name().unwrap_or(path.as_os_str()).to_string_lossy(),
        "directory": path.to_string_lossy(),
        "command": directory.read_manifest()?.options.command,
    }))
}

/// Writes an HTML file that redirects to `url`. Only its owner can read it.
fn write_redirect_file(path: &Path, url: &str) -> Result<()> {
    replace_file(path, FileMode::Private, |mut file| {
        writeln!(file, r#"<meta http-equiv="refresh" content="0;url={url}">"#)?;
        writeln!(file, r#"<a href="{url}">corral</a>"#)?;
        Ok(())
    })
}

/// Rejects a request without the token, and adds headers that keep the token out of caches and
/// referrers.
async fn authenticate_request(
    State(state): State<Arc<ServerState>>,
    request: Request,
    next: Next,
) -> Response {
    let query = request.uri().query().unwrap_or_default();
    let has_token: bool = query
        .as_bytes()
        .ct_eq(state.expected_query.as_bytes())
        .into();
    if !has_token {
        let message = "Open live.html in the run directory.\n";
        return (StatusCode::UNAUTHORIZED, message).into_response();
    }
    let headers = [
        (header::CACHE_CONTROL, "no-store"),
        (header::REFERRER_POLICY, "no-referrer"),
    ];
    (headers, next.run(request).await).into_response()
}

fn get_page_id(headers: &HeaderMap) -> Option<&str> {
    headers.get(PAGE_ID_HEADER)?.to_str().ok()
}

/// Responds at once to a page's first request, and when the run ends.
async fn get_status(State(state): State<Arc<ServerState>>, headers: HeaderMap) -> Json<Value> {
    if get_page_id(&headers).is_some_and(|id| state.open_pages.record_request(id)) {
        _ = tokio::time::timeout(POLL_INTERVAL, state.final_status.wait()).await;
    }
    let final_status = state.final_status.get().cloned();
    let status = final_status.unwrap_or_else(|| state.coordinator.get_status());
    // This fails until a live run has written its first window.
    let network = if state.coordinator.plan().is_live
        && let Ok(results) = RunResults::open(&state.run_directory)
    {
        collect_latest_network(&results).ok()
    } else {
        None
    };
    let map = state.coordinator.build_progress_map(MAX_MAP_CELLS);
    Json(json!({ "run": state.run_description, "status": status, "map": map, "network": network }))
}

async fn close_page(State(state): State<Arc<ServerState>>, headers: HeaderMap) {
    if let Some(id) = get_page_id(&headers) {
        state.open_pages.close_page(id);
    }
}

async fn cancel_run(State(state): State<Arc<ServerState>>) {
    state.coordinator.cancel_run();
}

async fn rerun_partitions(
    State(state): State<Arc<ServerState>>,
    Json(selection): Json<RerunSelection>,
) -> Result<Json<RerunOutcome>, (StatusCode, String)> {
    let task = tokio::task::spawn_blocking(move || state.coordinator.rerun_partitions(&selection));
    let result = task.await.unwrap_or_else(|error| Err(error.into()));
    result
        .map(Json)
        .map_err(|error| (StatusCode::BAD_REQUEST, format!("{error:#}")))
}
