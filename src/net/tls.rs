//! Certificates and trust, for the listener and for every client.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, ensure};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{
    CertificateError, ClientConfig, ConfigBuilder, DigitallySignedStruct, Error, RootCertStore, ServerConfig,
    SignatureScheme, WantsVerifier,
};

fn certificates(file: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let found = CertificateDer::pem_file_iter(file)
        .and_then(Iterator::collect::<Result<Vec<_>, _>>)
        .with_context(|| format!("cannot read {}", file.display()))?;
    ensure!(!found.is_empty(), "{} holds no PEM certificate", file.display());
    Ok(found)
}

/// What a server's certificate must prove.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Check {
    IssuerAndName,
    Issuer,
}

/// Trusts the authorities and the self-signed certificates in `ca_file`, or without one, the system's authorities.
pub fn client(ca_file: Option<&Path>) -> anyhow::Result<ClientConfig> {
    client_checking(ca_file, Check::IssuerAndName)
}

pub fn client_checking(ca_file: Option<&Path>, check: Check) -> anyhow::Result<ClientConfig> {
    let mut roots = RootCertStore::empty();
    let Some(file) = ca_file else {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        return trusting(roots);
    };
    let pinned = certificates(file)?;
    for certificate in &pinned {
        roots.add(certificate.clone()).with_context(|| format!("cannot trust {}", file.display()))?;
    }
    let usual =
        WebPkiServerVerifier::builder_with_provider(roots.into(), default_provider().into()).build()?;
    let verifier = Arc::new(OwnTrust { pinned, usual, check });
    Ok(client_builder()?.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth())
}

fn trusting(roots: RootCertStore) -> anyhow::Result<ClientConfig> {
    Ok(client_builder()?.with_root_certificates(roots).with_no_client_auth())
}

fn client_builder() -> Result<ConfigBuilder<ClientConfig, WantsVerifier>, Error> {
    ClientConfig::builder_with_provider(default_provider().into()).with_safe_default_protocol_versions()
}

/// The usual checks, except that a certificate that the user gave is trusted as it is.
#[derive(Debug)]
struct OwnTrust {
    pinned: Vec<CertificateDer<'static>>,
    usual: Arc<WebPkiServerVerifier>,
    check: Check,
}

impl ServerCertVerifier for OwnTrust {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.pinned.contains(certificate) {
            return Ok(ServerCertVerified::assertion());
        }
        // The name is checked last, so this error means that the chain is good.
        match self.usual.verify_server_cert(certificate, intermediates, name, ocsp, now) {
            Err(Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            )) if self.check == Check::Issuer => Ok(ServerCertVerified::assertion()),
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}

pub fn server(cert_file: &Path, key_file: &Path) -> anyhow::Result<Arc<ServerConfig>> {
    let key = PrivateKeyDer::from_pem_file(key_file)
        .with_context(|| format!("cannot read a private key from {}", key_file.display()))?;
    let mut config = ServerConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(certificates(cert_file)?, key)
        .with_context(|| format!("cannot use {} with {}", cert_file.display(), key_file.display()))?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(Arc::new(config))
}
