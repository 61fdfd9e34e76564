//! Every relative link in the manual leads to a file, and every anchor to a heading.

use std::fs;
use std::path::{Path, PathBuf};

use super::checkout;

/// The Markdown files at the top of the checkout and in `docs`.
fn pages() -> Vec<PathBuf> {
    let entries = [checkout(), checkout().join("docs")].into_iter().flat_map(|place| fs::read_dir(place).unwrap());
    entries.map(|entry| entry.unwrap().path()).filter(|path| path.extension() == Some("md".as_ref())).collect()
}

/// A page without its code blocks, in which `#` and `](` mean something else.
fn prose(page: &Path) -> String {
    fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

/// The anchor that GitHub gives to a heading.
fn anchor_of(heading: &str) -> String {
    let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    words.chars().filter(|&letter| letter.is_alphanumeric() || letter == '-' || letter == '_').collect()
}

fn resolves(page: &Path, link: &str) -> bool {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() { page.to_owned() } else { page.parent().unwrap().join(file) };
    let has_anchor = || prose(&target).lines().any(|line| line.starts_with('#') && anchor_of(line) == anchor);
    target.exists() && (anchor.is_empty() || has_anchor())
}

#[test]
fn every_relative_link_resolves() {
    let readme = checkout().join("README.md");
    assert!(resolves(&readme, "docs/policies.md#paths"));
    assert!(!resolves(&readme, "docs/policies.md#absent") && !resolves(&readme, "docs/absent.md"));

    let mut broken = Vec::new();
    for page in pages() {
        for rest in prose(&page).split("](").skip(1) {
            let (link, _) = rest.split_once(')').unwrap();
            if !link.contains("://") && !resolves(&page, link) {
                broken.push(format!("{}: {link}", page.file_name().unwrap().display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_readme_lists_every_page() {
    let readme = prose(&checkout().join("README.md"));
    for page in pages().iter().filter(|page| !page.ends_with("README.md")) {
        let name = page.strip_prefix(checkout()).unwrap().display();
        assert!(readme.contains(&format!("]({name})")), "the README does not link to {name}");
    }
}
