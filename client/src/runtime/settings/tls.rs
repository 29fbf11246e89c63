//! The files that the `FARWIN_TLS_*` settings name.

use std::fs::File;
use std::io::Read;
use std::path::PathBuf;

use farwin_core::{Result, ensure, error};
use tonic::transport::{Certificate, Identity};

use super::table::{Setting, TLS_CERT, TLS_KEY};
use super::variables::Variables;

/// Several times a bundle of all public authorities. The path may be that of a device with no end.
const LONGEST_FILE: u64 = 4 << 20;

impl Variables<'_> {
    /// This process's certificate and key, if it has them.
    pub fn identity(&self) -> Result<Option<Identity>> {
        match (self.pem(&TLS_CERT, "CERTIFICATE")?, self.pem(&TLS_KEY, "PRIVATE KEY")?) {
            (Some(certificate), Some(key)) => Ok(Some(Identity::from_pem(certificate, key))),
            (None, None) => Ok(None),
            _ => Err(error!(Arg, "FARWIN_TLS_CERT and FARWIN_TLS_KEY must be set together")),
        }
    }

    /// The certificates that a setting says to trust.
    pub fn authority(&self, setting: &Setting<PathBuf>) -> Result<Option<Certificate>> {
        Ok(self.pem(setting, "CERTIFICATE")?.map(Certificate::from_pem))
    }

    fn pem(&self, setting: &Setting<PathBuf>, label: &str) -> Result<Option<String>> {
        let (Some(path), name) = (self.get(setting)?, setting.row.name) else { return Ok(None) };
        let mut bytes = Vec::new();
        File::open(&path)
            .and_then(|file| file.take(LONGEST_FILE).read_to_end(&mut bytes))
            .map_err(|cause| error!(Arg, "{name} is {path:?}: {cause}"))?;
        // Some editors start a file with a byte-order mark.
        let text = String::from_utf8_lossy(&bytes).replace('\u{feff}', "");
        let is_pem = text.contains(&format!("{label}-----"));
        ensure!(
            is_pem,
            Arg,
            "{name} is {path:?}, which holds no {} in PEM form",
            label.to_lowercase()
        );
        Ok(Some(text))
    }
}
