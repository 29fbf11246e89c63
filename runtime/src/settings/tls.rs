//! What the `FARWIN_TLS_*` settings ask of a coordinator and of its callers.

use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::PathBuf;

use farwin_engine::{Error, Result, ensure, error};
use farwin_proto::tls::provider;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{ClientConfig, RootCertStore, ServerConfig};

use super::table::{Setting, TLS_CA, TLS_CERT, TLS_CLIENT_CA, TLS_KEY};
use super::variables::Variables;

/// Several times a bundle of all public authorities. The path may be that of a device with no end.
const LONGEST_FILE: u64 = 4 << 20;

type Identity = (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>);

impl Variables<'_> {
    /// How to check a coordinator's certificate, if an authority is set.
    pub fn caller_tls(&self) -> Result<Option<ClientConfig>> {
        let Some(authority) = self.authority(&TLS_CA)? else { return Ok(None) };
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(unusable)?
            .with_root_certificates(authority);
        Ok(Some(match self.identity()? {
            Some((chain, key)) => builder.with_client_auth_cert(chain, key).map_err(unusable)?,
            None => builder.with_no_client_auth(),
        }))
    }

    /// How a coordinator shows its certificate, if it has one.
    pub fn coordinator_tls(&self) -> Result<Option<ServerConfig>> {
        let (identity, authority) = (self.identity()?, self.authority(&TLS_CLIENT_CA)?);
        let Some((chain, key)) = identity else {
            ensure!(
                authority.is_none(),
                Arg,
                "FARWIN_TLS_CLIENT_CA needs FARWIN_TLS_CERT and FARWIN_TLS_KEY"
            );
            return Ok(None);
        };
        let callers = match authority {
            Some(roots) => WebPkiClientVerifier::builder_with_provider(roots.into(), provider())
                .build()
                .map_err(unusable)?,
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let builder = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(unusable)?;
        let config = builder.with_client_cert_verifier(callers).with_single_cert(chain, key);
        config.map(Some).map_err(unusable)
    }

    fn identity(&self) -> Result<Option<Identity>> {
        match (self.pem(&TLS_CERT, "certificate")?, self.pem(&TLS_KEY, "private key")?) {
            (Some(chain), Some(mut keys)) => Ok(Some((chain, keys.swap_remove(0)))),
            (None, None) => Ok(None),
            _ => Err(error!(Arg, "FARWIN_TLS_CERT and FARWIN_TLS_KEY must be set together")),
        }
    }

    fn authority(&self, setting: &Setting<PathBuf>) -> Result<Option<RootCertStore>> {
        let Some(certificates) = self.pem(setting, "certificate")? else { return Ok(None) };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates);
        ensure!(!roots.is_empty(), Arg, "{} holds no certificate that is valid", setting.row.name);
        Ok(Some(roots))
    }

    /// At least one, if the setting is set.
    fn pem<T: PemObject>(&self, setting: &Setting<PathBuf>, what: &str) -> Result<Option<Vec<T>>> {
        let (Some(path), name) = (self.get(setting)?, setting.row.name) else { return Ok(None) };
        let mut bytes = Vec::new();
        File::open(&path)
            .and_then(|file| file.take(LONGEST_FILE).read_to_end(&mut bytes))
            .map_err(|cause| error!(Arg, "{name} is {path:?}: {cause}"))?;
        // Some editors start a file with a byte-order mark.
        let text = String::from_utf8_lossy(&bytes).replace('\u{feff}', "");
        let found: Vec<_> = (T::pem_slice_iter(text.as_bytes()).collect::<Result<_, _>>())
            .map_err(|cause| error!(Arg, "{name} is {path:?}: {cause}"))?;
        ensure!(!found.is_empty(), Arg, "{name} is {path:?}, which holds no {what} in PEM form");
        Ok(Some(found))
    }
}

fn unusable(cause: impl Display) -> Error {
    error!(Arg, "the FARWIN_TLS settings are unusable: {cause}")
}
