//! TLS with a real server. It accepts what the handler's own client would have, given the same certificates.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll};

use memchr::memmem;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use tokio::io::{AsyncRead, ReadBuf};
use tokio_rustls::TlsConnector;
use touba_policies::Host;

use crate::call::Stream;
use crate::tls::{Protocol, ROOTS, name_of, provider};

/// The settings for HTTP/1.1, and those for HTTP/2.
static SETTINGS: LazyLock<Result<[Arc<ClientConfig>; 2], String>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(ROOTS.iter().cloned());
    let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), provider()).build();
    let verifier = Arc::new(Verifier(
        verifier.map_err(|_| "Touba has no certificate to trust. Check its SSL_CERT_FILE and SSL_CERT_DIR")?,
    ));
    let settings = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    let settings = settings.expect("ring has the default versions").dangerous();
    let settings = settings.with_custom_certificate_verifier(verifier).with_no_client_auth();
    Ok([Protocol::Http1, Protocol::Http2].map(|protocol| {
        let mut settings = settings.clone();
        settings.alpn_protocols = vec![protocol.name().into()];
        settings.into()
    }))
});

/// Begins TLS with a server, and fails unless it proves that it is the host.
pub(crate) async fn connect<S: Stream>(server: S, host: &Host, protocol: Protocol) -> io::Result<impl Stream + use<S>> {
    let name = ServerName::try_from(name_of(host)).map_err(io::Error::other)?;
    let settings = SETTINGS.as_ref().map_err(|cause| io::Error::other(cause.clone()))?[protocol as usize].clone();
    let with_advice = |error: io::Error| match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(Error::InvalidCertificate(CertificateError::UnknownIssuer)) => {
            io::Error::other(format!("{error}. To trust it, name its authority's file in Touba's SSL_CERT_FILE"))
        }
        _ => error,
    };
    let (reader, writer) =
        tokio::io::split(TlsConnector::from(settings).connect(name, server).await.map_err(with_advice)?);
    Ok(tokio::io::join(MayEndAbruptly(reader), writer))
}

/// Many servers close without TLS's own farewell. HTTP still notices if a reply with a length is cut short.
struct MayEndAbruptly<R>(R);

impl<R: AsyncRead + Unpin> AsyncRead for MayEndAbruptly<R> {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        match Pin::new(&mut self.0).poll_read(context, buffer) {
            Poll::Ready(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => Poll::Ready(Ok(())),
            read => read,
        }
    }
}

/// The usual verifier, which also accepts a server's own certificate if that very one is trusted. `openssl req -x509`
/// marks such a one as an authority, and puts the host only into its common name.
#[derive(Debug)]
struct Verifier(Arc<WebPkiServerVerifier>);

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        others: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let verdict = self.0.verify_server_cert(own, others, name, ocsp, now);
        // The dates are checked before any of these, so the certificate is in force.
        let has_only_a_flaw_of_form = match &verdict {
            Err(Error::InvalidCertificate(CertificateError::Other(cause))) => {
                cause.0.downcast_ref() == Some(&webpki::Error::CaUsedAsEndEntity)
            }
            Err(Error::InvalidCertificate(
                CertificateError::NotValidForNameContext { .. } | CertificateError::UnknownIssuer,
            )) => true,
            _ => false,
        };
        if has_only_a_flaw_of_form && ROOTS.contains(own) && is_for(own, name) {
            return Ok(ServerCertVerified::assertion());
        }
        verdict
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_verify_schemes()
    }
}

/// As in OpenSSL, the common name counts only in a certificate that lists no other.
fn is_for(certificate: &CertificateDer, name: &ServerName) -> bool {
    const COMMON_NAME: [u8; 5] = [6, 3, 0x55, 4, 3];
    const UTF8_TEXT: u8 = 0x0c;
    const PRINTABLE_TEXT: u8 = 0x13;
    let Ok(certificate) = webpki::EndEntityCert::try_from(certificate) else { return false };
    if certificate.verify_is_valid_for_subject_name(name).is_ok() {
        return true;
    }
    let ServerName::DnsName(name) = name else { return false };
    let name = name.as_ref().as_bytes();
    let attribute = |kind| [&COMMON_NAME[..], &[kind, name.len() as u8], name].concat();
    certificate.valid_dns_names().next().is_none()
        && [UTF8_TEXT, PRINTABLE_TEXT]
            .iter()
            .any(|kind| memmem::find(certificate.subject(), &attribute(*kind)).is_some())
}
