//! The handler's side of an intercepted connection. The authority's key is made on first use, and never leaves this process.

use std::io;
use std::sync::{Arc, LazyLock};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use tokio_rustls::{TlsAcceptor, server};
use touba_policies::Host;

use crate::call::Stream;

/// What is spoken inside TLS.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Protocol {
    Http1,
    Http2,
}

impl Protocol {
    /// Chooses among a client's offers. Not every server speaks HTTP/2, so that is for clients that speak nothing else.
    pub fn among<'a>(offers: impl Iterator<Item = &'a [u8]>) -> Self {
        let offers: Vec<_> = offers.collect();
        let needs_http_2 = offers.contains(&Self::Http2.name()) && !offers.contains(&Self::Http1.name());
        if needs_http_2 { Self::Http2 } else { Self::Http1 }
    }

    pub fn name(self) -> &'static [u8] {
        match self {
            Self::Http1 => b"http/1.1",
            Self::Http2 => b"h2",
        }
    }
}

/// The authorities that the supervisor trusts: those of `SSL_CERT_FILE` and `SSL_CERT_DIR`, or else the system's.
pub(crate) static ROOTS: LazyLock<Vec<CertificateDer<'static>>> =
    LazyLock::new(|| rustls_native_certs::load_native_certs().certs);

static AUTHORITY: LazyLock<Result<CertifiedIssuer<'static, KeyPair>, rcgen::Error>> = LazyLock::new(|| {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "Touba sandbox proxy");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    CertifiedIssuer::self_signed(params, KeyPair::generate()?)
});

#[expect(deprecated, reason = "it has no post-quantum key exchange, but the other provider takes minutes to build")]
pub(crate) fn provider() -> Arc<CryptoProvider> {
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

pub(crate) fn name_of(host: &Host) -> String {
    host.to_string().trim_matches(['[', ']']).into()
}

/// Answers the handler as the host would.
pub(crate) async fn accept<S: Stream>(client: S, host: &Host, protocol: Protocol) -> io::Result<server::TlsStream<S>> {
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
    settings.alpn_protocols = vec![protocol.name().into()];
    TlsAcceptor::from(Arc::new(settings)).accept(client).await
}
