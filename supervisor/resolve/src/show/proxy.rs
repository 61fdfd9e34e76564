//! What a handler needs in order to use the supervisor's proxy without knowing of it.

use touba_policies::{HostPattern, PROXY_PORT};

use super::Findings;
use crate::host::route::Link;
use crate::runners;

/// `ALL_PROXY` does not name SOCKS, at which some libraries refuse to start without an extra.
const PROXY_VARIABLES: [&str; 6] = ["http_proxy", "https_proxy", "all_proxy", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"];
const CERTIFICATE_VARIABLES: [&str; 10] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "CARGO_HTTP_CAINFO",
    "AWS_CA_BUNDLE",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "HTTPLIB2_CA_CERTS",
];
/// Where programs that read no variable look for certificates.
const USUAL_BUNDLES: [&str; 3] =
    ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem"];

/// `hosts` are those that the policy lists, and `certificates` those that the handler is to trust, in PEM.
/// `is_redirected` says whether a client can reach them without the proxy's variables.
pub(crate) fn show(found: &mut Findings, hosts: &[HostPattern], certificates: &str, is_redirected: bool) {
    let bundle = found.tree.own_directory().join("certificates.pem");
    found.tree.add_text(&bundle, certificates);
    for path in USUAL_BUNDLES {
        found.tree.add_link(Link { path: path.into(), target: bundle.clone() });
    }
    for name in CERTIFICATE_VARIABLES {
        found.set_variable(name, &bundle);
    }
    for name in PROXY_VARIABLES {
        found.set_variable(name, format!("http://127.0.0.1:{PROXY_PORT}"));
    }
    // Unless the host's loopback is listed, `localhost` means the call's own.
    if !hosts.iter().any(HostPattern::is_loopback) {
        for name in ["no_proxy", "NO_PROXY"] {
            found.set_variable(name, "localhost,127.0.0.1,::1");
        }
    }
    if is_redirected {
        found.tree.add_text("/etc/resolv.conf".as_ref(), "nameserver 127.0.0.1\n");
    } else {
        // Node obeys no proxy variable by itself.
        let preload = runners::NODE_PROXY.show(&mut found.tree);
        found.set_variable("NODE_OPTIONS", format!("--require {}", preload.display()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Folder;

    #[test]
    fn localhost_goes_through_the_proxy_only_if_it_is_listed() {
        for (host, is_bypassed) in [("a.example", true), ("localhost:5432", false)] {
            let mut found = Folder::new().granted(&[], &[]);
            show(&mut found, &[HostPattern::parse(host).unwrap()], "", true);
            assert_eq!(found.variables.contains_key("NO_PROXY"), is_bypassed, "{host}");
        }
    }
}
