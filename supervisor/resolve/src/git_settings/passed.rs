//! Which of the caller's settings git gets: those that name no program, no file, no address and no credential.

use std::collections::BTreeSet;

use crate::git_config::Setting;

/// The keys that are passed on, by section. A section with a name of its own, such as a remote's, is none of these.
const KEYS: &[(&str, &str)] = &[
    ("user", "name email useconfigonly"),
    ("author", "name email"),
    ("committer", "name email"),
    ("init", "defaultbranch defaultobjectformat defaultrefformat"),
    ("core", "autocrlf eol safecrlf whitespace filemode ignorecase symlinks quotepath abbrev commentchar"),
    ("core", "commentstring sharedrepository checkstat trustctime precomposeunicode logallrefupdates"),
    ("i18n", "commitencoding logoutputencoding"),
    ("add", "ignoreerrors"),
    ("am", "keepcr threeway"),
    ("apply", "whitespace ignorewhitespace"),
    ("branch", "autosetupmerge autosetuprebase sort"),
    ("checkout", "defaultremote guess"),
    ("clean", "requireforce"),
    ("clone", "defaultremotename"),
    ("commit", "cleanup verbose status"),
    ("diff", "algorithm renames renamelimit context noprefix mnemonicprefix relative submodule ignoresubmodules"),
    ("fetch", "prune prunetags recursesubmodules fsckobjects all"),
    ("format", "signoff pretty"),
    ("gc", "auto pruneexpire reflogexpire reflogexpireunreachable worktreepruneexpire"),
    ("grep", "linenumber patterntype extendedregexp fullname"),
    ("log", "date decorate follow abbrevcommit mailmap"),
    ("merge", "ff conflictstyle log renames renamelimit renormalize autostash directoryrenames verifysignatures"),
    ("pull", "rebase ff autostash"),
    ("push", "default autosetupremote followtags recursesubmodules useforceifincludes"),
    ("rebase", "autosquash autostash updaterefs forkpoint rebasemerges missingcommitscheck"),
    ("rerere", "enabled autoupdate"),
    ("stash", "showpatch showstat showincludeuntracked"),
    ("status", "showuntrackedfiles short branch relativepaths showstash submodulesummary"),
    ("submodule", "recurse"),
    ("tag", "sort"),
    ("transfer", "fsckobjects"),
    ("worktree", "guessremote userelativepaths"),
];

/// What `git lfs install` writes. Without these, git would commit each large file itself.
const LFS: [(&str, &str); 4] = [
    ("clean", "git-lfs clean -- %f"),
    ("smudge", "git-lfs smudge -- %f"),
    ("process", "git-lfs filter-process"),
    ("required", "true"),
];

pub(super) fn is_passed(setting: &Setting) -> bool {
    let Setting { section, subsection, key, value } = setting;
    match subsection.as_deref() {
        None => KEYS.iter().any(|(known, keys)| **known == **section && keys.split(' ').any(|known| known == key)),
        Some(name) => &**section == "filter" && name == "lfs" && LFS.iter().any(|lfs| lfs.0 == key && lfs.1 == value),
    }
}

/// Writes the settings that are passed on as a file for git.
pub(super) fn text(settings: &[Setting]) -> String {
    let mut text = String::new();
    for Setting { section, subsection, key, value } in settings.iter().filter(|setting| is_passed(setting)) {
        let name = subsection.as_ref().map(|name| format!(" \"{name}\"")).unwrap_or_default();
        let quoted = value.to_string_lossy().replace('\\', r"\\").replace('"', "\\\"").replace(char::is_control, " ");
        text += &format!("[{section}{name}]\n\t{key} = \"{quoted}\"\n");
    }
    text
}

/// Names the settings that are left out. It leaves out the names of their sections, which can be addresses with tokens.
pub(super) fn note_on_the_rest(settings: &[Setting]) -> Option<String> {
    let mut names = BTreeSet::new();
    for setting in settings.iter().filter(|setting| !is_passed(setting)) {
        let between = if setting.subsection.is_some() { ".*." } else { "." };
        names.insert(format!("{}{between}{}", setting.section, setting.key));
    }
    // The text of these two files is passed on.
    names.remove("core.excludesfile");
    names.remove("core.attributesfile");
    if names.is_empty() {
        return None;
    }
    Some(format!("git does not get these settings of yours: {}.", Vec::from_iter(names).join(", ")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::git_config::settings;

    #[test]
    fn nothing_that_names_a_program_or_a_credential_is_passed_on() {
        let source = "[user]\nname = A \\\"B\\\"\nsigningkey = private\n[credential]\nhelper = x\n[pull]\nrebase\n\
                      [url \"https://token@a.test\"]\ninsteadOf = b\n[filter \"lfs\"]\nclean = x\nrequired = true";
        let settings = settings(source.as_bytes());
        let expected = "[user]\n\tname = \"A \\\"B\\\"\"\n[pull]\n\trebase = \"true\"\n\
                        [filter \"lfs\"]\n\trequired = \"true\"\n";
        assert_eq!(text(&settings), expected);
        let rest = "credential.helper, filter.*.clean, url.*.insteadof, user.signingkey.";
        assert!(note_on_the_rest(&settings).unwrap().ends_with(rest));
    }
}
