//! What every request must pass, and what every response carries.
//!
//! Any page in the operator's browser can send requests here, and so can any account on the machine. The `Host` check
//! stops a page whose name was made to resolve to this address, the `Origin` check any other page, and the token all.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{HOST, HeaderValue, ORIGIN};
use axum::http::{Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use subtle::ConstantTimeEq;
use touba_base::{Result, StudioCode};
use touba_records::sha256;

use crate::api::{HEALTH, TOKEN_HEADER, failure};
use crate::studio::Studio;

const HEADERS: [(&str, &str); 7] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; \
         trusted-types 'none'",
    ),
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "no-referrer"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
];

/// Lets a request through only if it passes every check, and adds the security headers to its response.
pub(crate) async fn control(State(studio): State<Arc<Studio>>, request: Request, next: Next) -> Response {
    let mut response = match check(&request, &studio.settings.token) {
        Err(problem) => failure(&studio, problem),
        // It grants nothing, having no `Access-Control-Allow-…`.
        Ok(()) if request.method() == Method::OPTIONS => StatusCode::NO_CONTENT.into_response(),
        Ok(()) => next.run(request).await,
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

fn check(request: &Request, token: &str) -> Result<()> {
    let headers = request.headers();
    let path = request.uri().path();
    // A header that is given twice counts as absent.
    let only = |name: &str| {
        let mut values = headers.get_all(name).into_iter();
        match (values.next(), values.next()) {
            (Some(value), None) => value.to_str().ok(),
            _ => None,
        }
    };
    let is_aimed_here = request.uri().authority().is_none_or(|authority| is_loopback(authority.as_str()));
    let Some(host) = only(HOST.as_str()).filter(|host| is_loopback(host) && is_aimed_here) else {
        return Err(StudioCode::HostInvalid
            .because("the Host header does not name this machine", "Use localhost, 127.0.0.1 or [::1]."));
    };
    let is_api = path == "/api" || path.starts_with("/api/");
    // Another page may link to Studio's own, and learns nothing by it.
    let is_a_visit = !is_api && only("sec-fetch-dest") == Some("document");
    let is_foreign = headers.get_all(ORIGIN).iter().any(|origin| *origin != format!("http://{host}"))
        || !is_a_visit && headers.get_all("sec-fetch-site").iter().any(|site| site != "same-origin" && site != "none");
    if is_foreign {
        return Err(StudioCode::OriginInvalid.because("another origin sent this request", "Use Studio's own pages."));
    }
    // Digests have one length, so not even the token's shows in the time taken.
    let is_right = |given: &str| sha256(given.as_bytes()).as_bytes().ct_eq(sha256(token.as_bytes()).as_bytes()).into();
    if is_api && path != HEALTH && request.method() != Method::OPTIONS && !only(TOKEN_HEADER).is_some_and(is_right) {
        let hint = "Open the link that `touba studio` printed, or give the value of TOUBA_STUDIO_TOKEN.";
        return Err(StudioCode::TokenInvalid.because(format!("{TOKEN_HEADER} is missing or wrong"), hint));
    }
    Ok(())
}

/// Says whether a host names this machine. It may have any port, since a tunnel may lead here from another.
fn is_loopback(authority: &str) -> bool {
    let is_port = |port: &str| port.bytes().all(|byte| byte.is_ascii_digit()) && port.parse::<u16>().is_ok();
    let host = authority.rsplit_once(':').filter(|(_, port)| is_port(port)).map_or(authority, |(host, _)| host);
    let address = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(inner) => inner.parse::<Ipv6Addr>().map(|address| address.to_canonical()),
        None => host.parse::<Ipv4Addr>().map(IpAddr::V4),
    };
    host.eq_ignore_ascii_case("localhost") || address.is_ok_and(|address| address.is_loopback())
}
