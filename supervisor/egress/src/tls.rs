//! Both sides of an intercepted connection. The authority's key is made on first use, and never leaves this process.

use std::io;
use std::sync::{Arc, LazyLock};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector, client, server};
use touba_policies::Host;

use crate::connection::Stream;

const HTTP_1: &[u8] = b"http/1.1";

/// The authorities that the supervisor trusts: those of `SSL_CERT_FILE` and `SSL_CERT_DIR`, or else the system's.
static ROOTS: LazyLock<Vec<CertificateDer<'static>>> = LazyLock::new(|| rustls_native_certs::load_native_certs().certs);

static CLIENT: LazyLock<Arc<ClientConfig>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(ROOTS.iter().cloned());
    let settings = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    let mut settings =
        settings.expect("ring has the default versions").with_root_certificates(roots).with_no_client_auth();
    settings.alpn_protocols = vec![HTTP_1.into()];
    settings.into()
});

static AUTHORITY: LazyLock<Result<CertifiedIssuer<'static, KeyPair>, rcgen::Error>> = LazyLock::new(|| {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "Touba sandbox proxy");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    CertifiedIssuer::self_signed(params, KeyPair::generate()?)
});

#[expect(deprecated, reason = "it has no post-quantum key exchange, but the other provider takes minutes to build")]
fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

fn authority() -> io::Result<&'static CertifiedIssuer<'static, KeyPair>> {
    AUTHORITY.as_ref().map_err(|error| io::Error::other(error.to_string()))
}

/// Gives what a handler is to trust, in PEM: whatever the supervisor does and, if it has secrets, the proxy's
/// authority.
pub fn certificates(with_authority: bool) -> io::Result<String> {
    let own = with_authority.then(authority).transpose()?.map(|authority| authority.der());
    let mut text = String::new();
    for certificate in own.into_iter().chain(ROOTS.iter()) {
        let lines: String = certificate.chunks(48).map(|bytes| BASE64_STANDARD.encode(bytes) + "\n").collect();
        text += &format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n");
    }
    Ok(text)
}

fn name_of(host: &Host) -> String {
    host.to_string().trim_matches(['[', ']']).into()
}

/// Answers the handler as the host would.
pub(crate) async fn accept<S: Stream>(client: S, host: &Host) -> io::Result<server::TlsStream<S>> {
    let mut params = CertificateParams::new([name_of(host)]).map_err(io::Error::other)?;
    params.distinguished_name.push(DnType::CommonName, "Intercepted by Touba");
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    params.use_authority_key_identifier_extension = true;
    let key = KeyPair::generate().map_err(io::Error::other)?;
    let certificate = params.signed_by(&key, authority()?).map_err(io::Error::other)?;

    let (chain, key) = (vec![certificate.der().clone()], PrivatePkcs8KeyDer::from(key.serialize_der()));
    let settings = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    let settings = settings.and_then(|it| it.with_no_client_auth().with_single_cert(chain, key.into()));
    let mut settings = settings.map_err(io::Error::other)?;
    settings.alpn_protocols = vec![HTTP_1.into()];
    TlsAcceptor::from(Arc::new(settings)).accept(client).await
}

/// Begins TLS with a server, and fails unless it proves that it is the host.
pub(crate) async fn verify(server: TcpStream, host: &Host) -> io::Result<client::TlsStream<TcpStream>> {
    let name = ServerName::try_from(name_of(host)).map_err(io::Error::other)?;
    TlsConnector::from(CLIENT.clone()).connect(name, server).await
}
