//! The manual, followed as a reader would follow it. The commands and their output come from the pages themselves.

mod links;
mod transcript;

use std::path::{Path, PathBuf};

use touba_tests::{Host, Project, Run, installed};
pub use transcript::follow;

use crate::network::{Web, make_certificates};

fn checkout() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

/// An empty directory of an ordinary user, on a kernel like Ubuntu 24.04's.
pub fn readers_project() -> Project {
    let user = *Host::accounts().last().unwrap();
    Project::new(Host { abi: Some(4), ..user })
}

/// Copies a directory of the checkout, which may be out of an ordinary user's reach.
pub fn copy(p: &Project, directory: &str, to: &str) {
    let source = checkout().join(directory).canonicalize().unwrap();
    for file in p.listing(&source).iter().filter(|path| path.is_file()) {
        p.write(Path::new(to).join(file.strip_prefix(&source).unwrap()), std::fs::read(file).unwrap());
    }
}

/// A copy of the example, with both SDKs where its programs find them. Python needs `PYTHONPATH=../python`.
fn example_project() -> Project {
    let p = readers_project();
    copy(&p, "examples/orders", ".");
    add_sdks(&p);
    p
}

pub fn add_sdks(p: &Project) {
    copy(p, "sdk/python/src", "../python");
    copy(p, "sdk/js", "../node_modules/touba");
}

#[test]
fn the_readmes_three_lines_print_what_their_comment_says() {
    let (_, rest) = include_str!("../../../README.md").split_once("```python\n").unwrap();
    let (program, _) = rest.split_once("```").unwrap();
    let (_, shown) = program.rsplit_once("# ").unwrap();
    assert_eq!(program.lines().count(), 3);

    let p = example_project();
    let run = Run::of(p.command("python3", &["-c", program]).env("PYTHONPATH", p.path("../python")));
    assert_eq!(run.succeeded().stdout, shown);
}

#[test]
fn the_tutorial_can_be_followed() {
    let p = readers_project();
    // The page tells a reader who has built Touba to make this replacement.
    copy(&p, "sdk/python", "../sdk");
    let page = include_str!("../../../docs/tutorial.md").replace("/usr/share/touba/sdk/*.whl", &p.text("../sdk"));
    follow(&p, &page, &[("PIP_NO_INDEX", "1"), ("PIP_FIND_LINKS", &installed("wheels"))]);
}

#[test]
fn the_example_of_an_undo_can_be_followed() {
    let (opening, _) = include_str!("../../../docs/undo.md").split_once("\n## ").unwrap();
    follow(&example_project(), opening, &[]);
}

#[test]
fn each_recipe_works_by_itself() {
    const API: &str = "api.example.com";

    let recipes: Vec<_> = include_str!("../../../docs/recipes.md").split("\n## ").skip(1).collect();
    assert!(recipes.iter().any(|recipe| recipe.contains(API)));
    for recipe in recipes {
        println!("{}", recipe.lines().next().unwrap());
        let p = example_project();
        if recipe.contains(API) {
            make_certificates(&p);
            p.write("rates.json", r#"{"EUR": 0.9}"#);
            let api = Web::start(&p, "api", Some("../good.pem"));
            follow(&p, &recipe.replace(API, &api.host()), &[("SSL_CERT_FILE", &p.text("../ca.pem"))]);
            assert!(api.log().contains("Bearer an-example-key"), "{}", api.log());
        } else {
            follow(&p, recipe, &[("PYTHONPATH", &p.text("../python")), ("VIRTUAL_ENV", &installed("venv"))]);
        }
    }
}
