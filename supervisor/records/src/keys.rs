//! Ed25519 keys, in the PEM files that `openssl genpkey -algorithm ed25519` and `openssl pkey -pubout` write.

use std::fs::File;
use std::path::Path;

use ed25519_dalek::pkcs8::{DecodePrivateKey, DecodePublicKey};
use ed25519_dalek::{Signature, Signer};
use touba_base::{Result, RunCode, text};

/// The private key with which a run signs each record of its journal.
pub struct SigningKey(ed25519_dalek::SigningKey);

/// The key against which a journal's signatures are checked.
pub struct PublicKey(ed25519_dalek::VerifyingKey);

/// Reads a key from a PEM file, or from one that holds its 32 bytes in hexadecimal.
fn load<K>(
    path: &Path,
    kind: &str,
    hint: &str,
    pem: fn(&str) -> Option<K>,
    raw: fn(&[u8; 32]) -> Option<K>,
) -> Result<K> {
    let unusable = |cause| RunCode::KeyInvalid.because(format!("cannot use the key {}: {cause}", path.display()), hint);
    let text = File::open(path).and_then(|file| text::read(&file)).map_err(|error| unusable(text::cause(&error)))?;
    let text = text.split(['\r', '\n']).map(str::trim).filter(|line| !line.is_empty()).collect::<Vec<_>>().join("\n");
    let key = pem(&text).or_else(|| raw(&hex::decode(&text).ok()?.try_into().ok()?));
    key.ok_or_else(|| unusable(format!("it is no unencrypted {kind} Ed25519 key")))
}

impl SigningKey {
    pub fn load(path: &Path) -> Result<Self> {
        let hint = "Make one with `openssl genpkey -algorithm ed25519 -out key.pem`.";
        let pem = |text: &str| ed25519_dalek::SigningKey::from_pkcs8_pem(text).ok();
        load(path, "private", hint, pem, |bytes| Some(ed25519_dalek::SigningKey::from_bytes(bytes))).map(Self)
    }

    /// Gives the public key in hexadecimal, as a journal stores it.
    pub fn public_hex(&self) -> String {
        hex::encode(self.0.verifying_key())
    }

    pub(crate) fn sign(&self, bytes: &[u8]) -> String {
        hex::encode(self.0.sign(bytes).to_bytes())
    }
}

impl PublicKey {
    pub fn load(path: &Path) -> Result<Self> {
        let hint = "Make it from the private one, with `openssl pkey -in key.pem -pubout -out key.pub`.";
        let pem = |text: &str| ed25519_dalek::VerifyingKey::from_public_key_pem(text).ok();
        load(path, "public", hint, pem, |bytes| ed25519_dalek::VerifyingKey::from_bytes(bytes).ok()).map(Self)
    }

    pub fn of(key: &SigningKey) -> Self {
        Self(key.0.verifying_key())
    }

    pub(crate) fn has_signed(&self, bytes: &[u8], signature: &str) -> bool {
        let signature = hex::decode(signature).ok().and_then(|bytes| Signature::from_slice(&bytes).ok());
        signature.is_some_and(|signature| self.0.verify_strict(bytes, &signature).is_ok())
    }
}
