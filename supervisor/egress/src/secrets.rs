//! Puts a secret in the place of its placeholder, in a request's headers.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::header::{AUTHORIZATION, HOST, HeaderValue};
use hyper::{HeaderMap, Uri};
use memchr::memmem;
use touba_base::Redactor;
use touba_policies::{Destination, HostPattern};

use crate::addresses::is_listed;

/// A value that the handler never holds, and the hosts to which it may be sent. It has no `Debug`, so that it cannot be
/// logged.
pub struct Secret {
    placeholder: String,
    value: Vec<u8>,
    hosts: Vec<HostPattern>,
}

impl Secret {
    /// Gives `None` if no header can hold the value. White space around it is dropped, since one that was read from a
    /// file often ends in a line break.
    pub fn new(name: &str, value: &[u8], hosts: Vec<HostPattern>) -> Option<Self> {
        let value = value.trim_ascii().to_vec();
        let is_fit = !value.is_empty() && HeaderValue::from_bytes(&value).is_ok();
        is_fit.then(|| Self { placeholder: touba_policies::placeholder(name), value, hosts })
    }

    pub(crate) fn is_for(&self, destination: &Destination) -> bool {
        is_listed(&self.hosts, destination)
    }

    /// Replaces each placeholder in a text with the value.
    fn put_into(&self, text: &[u8]) -> Vec<u8> {
        let mut filled = Vec::new();
        let mut taken = 0;
        for index in memmem::find_iter(text, &self.placeholder) {
            filled.extend_from_slice(&text[taken..index]);
            filled.extend_from_slice(&self.value);
            taken = index + self.placeholder.len();
        }
        filled.extend_from_slice(&text[taken..]);
        filled
    }
}

/// Makes the redactor that masks these secrets in a reply.
pub(crate) fn redactor<'a>(secrets: impl Iterator<Item = &'a Secret>) -> Redactor {
    Redactor::with_unseen(&[], &secrets.map(|secret| secret.value.as_slice()).collect::<Vec<_>>())
}

/// Makes a redactor that finds the placeholders of these secrets, also in Base64.
pub(crate) fn placeholders(secrets: &[Secret]) -> Redactor {
    Redactor::with_unseen(&[], &secrets.iter().map(|secret| secret.placeholder.as_bytes()).collect::<Vec<_>>())
}

pub(crate) fn is_in(headers: &HeaderMap, placeholders: &Redactor) -> bool {
    headers.values().any(|value| placeholders.finds(value.as_bytes()))
}

pub(crate) fn is_in_url(url: &Uri, placeholders: &Redactor) -> bool {
    url.path_and_query().is_some_and(|path| placeholders.finds(path.as_str().as_bytes()))
}

/// Replaces the secrets' placeholders in every header but `Host`, and inside the Base64 of basic authentication.
pub(crate) fn fill<'a>(headers: &mut HeaderMap, secrets: impl Iterator<Item = &'a Secret> + Clone) {
    let fill = |text: &[u8]| secrets.clone().fold(text.to_vec(), |text, secret| secret.put_into(&text));
    for (name, value) in headers.iter_mut() {
        if name == HOST {
            continue;
        }
        let filled = if name == AUTHORIZATION
            && let Some(credentials) = basic_credentials(value)
        {
            format!("Basic {}", BASE64_STANDARD.encode(fill(&credentials))).into_bytes()
        } else {
            fill(value.as_bytes())
        };
        *value = HeaderValue::from_bytes(&filled).expect("it is made of parts that a header can hold");
    }
}

/// Decodes `user:password`, if the header is of the scheme `Basic`.
fn basic_credentials(value: &HeaderValue) -> Option<Vec<u8>> {
    const SCHEME: &[u8] = b"basic ";
    let (scheme, encoded) = value.as_bytes().split_at_checked(SCHEME.len())?;
    if !scheme.eq_ignore_ascii_case(SCHEME) {
        return None;
    }
    BASE64_STANDARD.decode(encoded).ok()
}
