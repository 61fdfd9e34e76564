//! Offers a handler what the caller's toolchains have already downloaded.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use touba_base::Result;
use touba_base::paths::real_so_far;
use touba_policies::Rights;

use super::PresetFiles;
use crate::host::glob::Glob;
use crate::host::route::Link;
use crate::show::Findings;

/// Each link takes a few microseconds on every call.
const MAX_CACHE_LINKS: usize = 50_000;

impl PresetFiles<'_> {
    /// Shows the host's caches for reading. Gives the links that offer their entries beneath the handler's `HOME`.
    pub fn show_caches(&self, found: &mut Findings) -> Result<Vec<Link>> {
        let (mut links, mut paths) = (Vec::new(), HashSet::new());
        for cache in &self.preset.caches {
            let Some(expanded) = self.expand(&cache.host)? else { continue };
            if let Some(file) = self.find_a_password(expanded.text.as_ref(), &cache.addresses)? {
                let (host, file) = (expanded.text.display(), file.display());
                found
                    .notes
                    .push(format!("The cache {host} is not shown, since an address in {file} may have a password."));
                continue;
            }
            for host in self.show_matches(found, &expanded, Rights::READABLE)? {
                let mut entries = Vec::new();
                for glob in &cache.entries {
                    entries.extend(self.matches_in(&host, glob)?);
                }
                for pattern in &cache.except {
                    let (path, glob) = (host.join(pattern), Glob::beneath(&host, &host.join(pattern))?);
                    entries.retain(|entry| match &glob {
                        Some(glob) => !glob.covers(entry.strip_prefix(&host).unwrap_or(entry)),
                        None => !entry.starts_with(&path),
                    });
                }
                if entries.len() > MAX_CACHE_LINKS {
                    let name = host.display();
                    found.notes.push(format!("Only {MAX_CACHE_LINKS} entries of the cache {name} are offered."));
                    entries.truncate(MAX_CACHE_LINKS);
                }
                for target in entries {
                    let Ok(name) = target.strip_prefix(&host) else { continue };
                    let kept = name.iter().zip(1..).filter(|(_, position)| !cache.drop.contains(position));
                    let path = cache.own.join(kept.map(|(name, _)| name).collect::<PathBuf>());
                    if paths.insert(path.clone()) {
                        links.push(Link { path, target });
                    }
                }
            }
        }
        Ok(links)
    }

    /// Expands a glob beneath a cache. One of any depth means files, so a directory such as `org.a.zip` is entered.
    fn matches_in(&self, cache: &Path, glob: &str) -> Result<Vec<PathBuf>> {
        let mut found = Vec::new();
        for path in self.matches(&cache.join(glob))? {
            if glob.starts_with("**/") && path.is_dir() && !path.is_symlink() {
                found.extend(self.matches_in(&path, glob)?);
            } else {
                found.push(path);
            }
        }
        Ok(found)
    }

    /// Gives the first of a cache's files that cannot be read, or that has an address such as `https://name:password@host`.
    fn find_a_password(&self, host: &Path, globs: &[String]) -> Result<Option<PathBuf>> {
        let has_an_account = |bytes: Vec<u8>| {
            memchr::memmem::find_iter(&bytes, "://").any(|start| {
                let mut authority =
                    bytes[start + 3..].iter().take_while(|byte| byte.is_ascii_graphic() && **byte != b'/');
                authority.any(|byte| *byte == b'@')
            })
        };
        for glob in globs {
            let mut files = self.matches_in(&real_so_far(host), glob)?.into_iter().filter(|path| !path.is_dir());
            if let Some(file) = files.find(|file| self.reader.read_bytes(file).is_none_or(has_an_account)) {
                return Ok(Some(file));
            }
        }
        Ok(None)
    }
}
