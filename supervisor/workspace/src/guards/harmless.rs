//! What `git init`, `git clone` and `git worktree add` leave behind, which can make git run nothing.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use touba_base::paths::parent;
use touba_resolve::HostReader;

use super::scan::{Found, Kind, pointed_to};

/// The keys that can make git run nothing, by section.
const KEYS: [(&str, &str); 14] = [
    ("core", "repositoryformatversion filemode bare logallrefupdates ignorecase symlinks worktree autocrlf eol"),
    ("core", "precomposeunicode sparsecheckout sparsecheckoutcone sharedrepository"),
    ("extensions", "objectformat refstorage worktreeconfig partialclone relativeworktrees"),
    ("user", "name email"),
    ("remote", "url fetch tagopt mirror promisor partialclonefilter"),
    ("branch", "remote merge rebase"),
    ("submodule", "url active"),
    ("pull", "rebase ff"),
    ("commit", "gpgsign"),
    ("tag", "gpgsign"),
    ("gc", "auto"),
    ("receive", "denynonfastforwards"),
    ("index", "sparse"),
    ("init", "defaultbranch"),
];

/// `is_inside` says whether a real path is one that the handler may write anyway.
pub(super) fn is_harmless(found: &Found, is_inside: &dyn Fn(&Path) -> bool) -> bool {
    let Some(stat) = found.stat else { return true };
    match found.kind {
        // Through a second name, a later call could change a file that is by then taken for the user's.
        Kind::Config | Kind::Pointer if stat.is_file() && stat.nlink() == 1 => {
            // The scan has logged these files already.
            let bytes = HostReader::default().read_bytes(found.path);
            bytes.is_some_and(|bytes| is_harmless_file(found.path, found.kind, &bytes, is_inside))
        }
        Kind::Hooks if stat.is_dir() => fs::read_dir(found.path).is_ok_and(|mut entries| {
            entries.all(|entry| entry.is_ok_and(|entry| entry.path().extension().is_some_and(|it| it == "sample")))
        }),
        _ => false,
    }
}

/// Whether a regular file with these bytes would be harmless at a path.
pub(super) fn is_harmless_file(path: &Path, kind: Kind, bytes: &[u8], is_inside: &dyn Fn(&Path) -> bool) -> bool {
    let leads_inside = |to: &Path| parent(path).join(to).canonicalize().is_ok_and(|real| is_inside(&real));
    match kind {
        Kind::Config => is_plain(&String::from_utf8_lossy(bytes), &leads_inside),
        Kind::Pointer if path.ends_with("commondir") => {
            parent(parent(path)).ends_with("worktrees") && pointed_to(path, bytes) == Some("../..".into())
        }
        Kind::Pointer => pointed_to(path, bytes).is_some_and(|to| leads_inside(&to)),
        _ => false,
    }
}

/// It takes only the form that git writes, so that no line can mean more to git than it does here.
fn is_plain(text: &str, leads_inside: &dyn Fn(&Path) -> bool) -> bool {
    let is_simple = |text: &str| !text.contains(|c: char| c.is_control() || "\\\"[]#;".contains(c));
    let mut current = "";
    text.lines().map(|line| line.trim_matches([' ', '\t'])).filter(|line| !line.is_empty()).all(|line| {
        if let Some(heading) = line.strip_prefix('[').and_then(|line| line.strip_suffix(']')) {
            let (section, name) =
                heading.strip_suffix('"').and_then(|it| it.split_once(" \"")).unwrap_or((heading, ""));
            current = section;
            return KEYS.iter().any(|(known, _)| *known == section) && is_simple(name);
        }
        line.split_once(" = ").is_some_and(|(key, value)| {
            let key = key.to_ascii_lowercase();
            let is_known =
                KEYS.iter().any(|(section, keys)| *section == current && keys.split(' ').any(|it| it == key));
            // `TRANSPORT::ADDRESS` names a helper program.
            let is_fit = if key == "worktree" { leads_inside(value.as_ref()) } else { !value.contains("::") };
            is_known
                && is_simple(value)
                && value == value.trim()
                && (key == "tagopt" || !value.starts_with(['-', '~']))
                && is_fit
        })
    })
}

#[cfg(test)]
mod tests {
    use super::is_plain;

    #[test]
    fn only_the_settings_of_a_fresh_clone_are_plain() {
        let clone = "[core]\n\tbare = false\n[remote \"origin\"]\n\turl = ../other\n\tfetch = +refs/heads/*:refs/x/*\n";
        assert!(is_plain(clone, &|_| false));
        for more in [
            "[core]\n\tfsmonitor = x",
            "[core] fsmonitor = x",
            "[core]\n\tbare = x\rfsmonitor = x",
            "[user]\n\tname = x\\\n[core]",
            "[alias]\n\tname = !x",
            "[include]\n\tpath = x",
            "[remote \"a\"]\n\turl = ext::x",
            "[remote \"a\"] uploadpack = x #\"]",
            "[core]\n\tworktree = /elsewhere",
        ] {
            assert!(!is_plain(&format!("{clone}{more}\n"), &|_| false), "{more}");
        }
    }
}
