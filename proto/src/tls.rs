//! TLS between holders of one secret, with no certificate.
//!
//! The coordinator's key is derived from the caller's secret, and the caller accepts no other. So
//! once the handshake is over, the coordinator has proved that it holds the secret, and nobody
//! else can read or change what follows.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;

use rustls::client::Resumption;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, ring, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::version::TLS13;
use rustls::{
    AlertDescription, CertificateError, ClientConfig, DigitallySignedStruct, Error, ServerConfig,
    SignatureScheme,
};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::client::TlsStream;
use tokio_rustls::{TlsAcceptor, TlsConnector, rustls};

use crate::{Token, greeting};

/// The first byte of a TLS connection. No HTTP request starts with it.
pub const FIRST_BYTE: u8 = 0x16;

/// The PKCS #8 form of an Ed25519 key, up to its 32 secret bytes (RFC 8410).
const KEY_PREFIX: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

/// The cause of an `InvalidData` error from [`connect`] when the two ends have different secrets.
#[derive(Debug, thiserror::Error)]
pub enum Mismatch {
    /// The caller named no window.
    #[error("the token is not the coordinator's")]
    Token,
    /// The caller named a window.
    #[error("that is neither the coordinator's token nor the credential of this name")]
    Credential,
}

/// Named outright, since the program that farwin is in may have another default, or several.
#[allow(deprecated, reason = "it lacks post-quantum keys, but builds with only a C compiler")]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

/// Succeeds only if the other end holds `secret`: its token, or the credential of `name`.
pub async fn connect<S: AsyncRead + AsyncWrite + Unpin>(
    stream: S,
    secret: &Token,
    name: Option<&str>,
) -> io::Result<TlsStream<S>> {
    let (provider, mut nonce) = (provider(), greeting::Nonce::default());
    provider.secure_random.fill(&mut nonce).map_err(|_| io::Error::other("no random bytes"))?;
    let expected = key_of(secret).map_err(io::Error::other)?.cert.swap_remove(0);
    let mut config = ClientConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(&[&TLS13])
        .map_err(io::Error::other)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Pinned { expected, provider }))
        .with_no_client_auth();
    config.alpn_protocols = greeting::write(secret, name, &nonce);
    config.resumption = Resumption::disabled();
    // The key says who the server is, and an address in place of a name sends no name.
    let unnamed = ServerName::from(Ipv4Addr::UNSPECIFIED);
    let connected = TlsConnector::from(Arc::new(config)).connect(unnamed, stream).await;
    connected.map_err(|cause| explained(cause, name))
}

/// Answers callers that hold `token` or one of its credentials, and denies all others.
pub fn acceptor(token: Token) -> io::Result<TlsAcceptor> {
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&TLS13])
        .map_err(io::Error::other)?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(Keys(token)));
    config.send_tls13_tickets = 0;
    Ok(Arc::new(config).into())
}

fn explained(cause: io::Error, name: Option<&str>) -> io::Error {
    let invalid = io::ErrorKind::InvalidData;
    match cause.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(Error::AlertReceived(AlertDescription::AccessDenied)) => {
            io::Error::new(invalid, name.map_or(Mismatch::Token, |_| Mismatch::Credential))
        }
        Some(Error::AlertReceived(
            AlertDescription::HandshakeFailure | AlertDescription::NoApplicationProtocol,
        )) => io::Error::new(
            invalid,
            "it does not prove that it holds the token; if it has a certificate, put https:// \
             before its address",
        ),
        Some(Error::AlertReceived(_)) | None => cause,
        Some(cause) => {
            io::Error::new(invalid, format!("it does not prove that it holds the token ({cause})"))
        }
    }
}

fn key_of(secret: &Token) -> Result<CertifiedKey, Error> {
    let seed = blake3::derive_key("farwin coordinator key v1", secret.reveal().as_bytes());
    let key = ring::sign::any_eddsa_type(&[KEY_PREFIX, &seed].concat().into())?;
    let public = key.public_key().ok_or(Error::General("the key has no public half".into()))?;
    Ok(CertifiedKey::new(vec![public.to_vec().into()], key))
}

#[derive(Debug)]
struct Keys(Token);

impl ResolvesServerCert for Keys {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        key_of(&greeting::secret_behind(hello.alpn()?, &self.0)?).ok().map(Arc::new)
    }

    fn only_raw_public_keys(&self) -> bool {
        true
    }
}

#[derive(Debug)]
struct Pinned {
    expected: CertificateDer<'static>,
    provider: Arc<CryptoProvider>,
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        key: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let is_expected = *key == self.expected;
        is_expected
            .then(ServerCertVerified::assertion)
            .ok_or(CertificateError::UnknownIssuer.into())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Err(rustls::PeerIncompatible::Tls12NotOffered.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        _: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms = &self.provider.signature_verification_algorithms;
        verify_tls13_signature_with_raw_key(
            message,
            &(*self.expected).into(),
            signature,
            algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ED25519]
    }

    fn requires_raw_public_keys(&self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use rustls::server::AlwaysResolvesServerRawPublicKeys;

    use super::*;

    fn token(text: &str) -> Token {
        Token::new(text).unwrap()
    }

    async fn call(acceptor: TlsAcceptor, secret: &Token, name: Option<&str>) -> io::Result<()> {
        let (near, far) = tokio::io::duplex(1 << 16);
        tokio::join!(connect(near, secret, name), acceptor.accept(far)).0.map(drop)
    }

    #[tokio::test]
    async fn the_token_connects_and_so_does_a_credential_under_its_own_name() {
        let (secret, long) = (token("secret"), "鍵".repeat(341));
        let server = || acceptor(secret.clone()).unwrap();
        call(server(), &secret, None).await.unwrap();
        call(server(), &secret, Some(&"x".repeat(100_000))).await.unwrap();
        call(server(), &secret.credential(&long), Some(&long)).await.unwrap();
        for (wrong, name) in [
            (token("guess"), None),
            (secret.credential("mine"), None),
            (secret.credential("mine"), Some("theirs")),
        ] {
            let refusal = call(server(), &wrong, name).await.unwrap_err();
            assert!(refusal.downcast::<Mismatch>().is_ok(), "{name:?}");
        }
    }

    #[tokio::test]
    async fn a_server_with_another_key_or_only_the_public_half_is_refused() {
        let secret = token("secret");
        let other = || key_of(&secret.credential("window")).unwrap();
        for key in [other(), CertifiedKey::new(key_of(&secret).unwrap().cert, other().key)] {
            let config = ServerConfig::builder_with_provider(provider())
                .with_safe_default_protocol_versions()
                .unwrap()
                .with_no_client_auth()
                .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(key.into())));
            let refusal = call(Arc::new(config).into(), &secret, Some("window")).await.unwrap_err();
            assert!(refusal.to_string().contains("does not prove"), "{refusal}");
        }
    }
}
