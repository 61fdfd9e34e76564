//! Python distributions, as pip, uv, conda and Debian install them.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};

use touba_base::RefusalCode;
use touba_base::paths::parent;
use touba_base::spelling::hint_for_unknown;

use super::marker;
use super::marker::{Environment, normalise};
use crate::Result;
use crate::discover::{Finder, Python};
use crate::grants::invalid;
use crate::paths::{is_distributed, read_text};
use crate::pattern::entries;
use crate::view::{Origin, READ};

/// `name[extra, …]`, with the version left out: what is installed is what there is.
struct Requirement {
    name: String,
    extras: Vec<String>,
}

impl Requirement {
    /// Also gives what follows the name and extras.
    fn parse(text: &str) -> (Self, &str) {
        let text = text.trim();
        let (name, rest) =
            text.split_at(text.find(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c)).unwrap_or(text.len()));
        let (extras, rest) =
            rest.trim_start().strip_prefix('[').and_then(|rest| rest.split_once(']')).unwrap_or(("", rest));
        let extras = extras.split(',').map(normalise).filter(|extra| !extra.is_empty()).collect();
        (Self { name: normalise(name), extras }, rest)
    }
}

/// The `.dist-info` or `.egg-info` of each distribution, by name. The first on `sys.path` wins.
fn installed(python: &Python) -> HashMap<String, PathBuf> {
    let mut found = HashMap::new();
    for entry in python.site_directories.iter().flat_map(|site| entries(site).unwrap_or_default()) {
        let name = entry.file_name().to_string_lossy().into_owned();
        if let Some(stem) = name.strip_suffix(".dist-info").or_else(|| name.strip_suffix(".egg-info")) {
            found.entry(normalise(stem.split('-').next().unwrap_or(stem))).or_insert(entry.path());
        }
    }
    found
}

/// Each top-level module, with its distribution and its path.
pub(crate) fn top_level_names(python: &Python) -> HashMap<String, (String, PathBuf)> {
    let mut names = HashMap::new();
    for (distribution, record) in installed(python).into_iter().collect::<std::collections::BTreeMap<_, _>>() {
        let site = parent(&record);
        for file in listed_files(&distribution, &record) {
            let Some(top) = file.strip_prefix(site).ok().and_then(|rest| rest.iter().next()?.to_str()) else {
                continue;
            };
            if !top.contains('.') || top.ends_with(".py") || top.ends_with(".so") {
                let module = top.split('.').next().unwrap_or(top).into();
                names.entry(module).or_insert_with(|| (distribution.clone(), site.join(top)));
            }
        }
    }
    names
}

impl Finder {
    pub(super) fn show_distributions(&mut self, names: &[String], python: &Python) -> Result<()> {
        let installed = installed(python);
        let mut queue = Vec::new();
        for name in names {
            let (requirement, rest) = Requirement::parse(name);
            if self.skips_absent_packages() && !installed.contains_key(&requirement.name) {
                continue;
            }
            if requirement.name.is_empty() || !rest.is_empty() {
                let hint = "Name it as pip does, without a version: `pandas` or `pandas[excel]`.";
                return Err(RefusalCode::PolicyInvalid
                    .because(format!("{name:?} is not the name of a Python distribution"), hint));
            }
            let Some(record) = installed.get(&requirement.name) else {
                return Err(not_installed(&requirement.name, python, &installed));
            };
            check_extras(&requirement, record)?;
            queue.push(requirement);
        }

        let mut seen = HashSet::new();
        while let Some(Requirement { name, extras }) = queue.pop() {
            // A dependency that is not installed is missing outside too.
            let Some(record) = installed.get(&name) else { continue };
            for extra in extras.into_iter().chain([String::new()]) {
                if !seen.insert((name.clone(), extra.clone())) {
                    continue;
                }
                if extra.is_empty() {
                    self.show_distribution(&name, record, python)?;
                }
                queue.extend(dependencies(record, &Environment { python: python.version, extra: &extra }));
            }
        }
        Ok(())
    }

    fn show_distribution(&mut self, name: &str, record: &Path, python: &Python) -> Result<()> {
        let site = parent(record);
        // `site` is `lib/python3.x/site-packages` in it.
        let installation = site.ancestors().nth(3).unwrap_or(site);
        let mut files = BTreeSet::from([record.to_owned()]);
        for file in listed_files(name, record) {
            let path = normalise_path(&file);
            if !path.starts_with(installation) {
                return Err(stray(name, &path));
            }
            // Scripts and manual pages lie outside, among files that are nobody's business.
            files.extend(Some(path).filter(|path| path.starts_with(site) && path != site));
        }
        files.extend(compiled_files(&files, python));

        let is_listed = record.join("RECORD").exists();
        let mut native = Vec::new();
        for path in &files {
            let Ok(route) = self.walker.follow(path) else { continue };
            // A distribution's packages link to each other's files.
            let is_inside = route.real.starts_with(site) || is_distributed(site) && is_distributed(&route.real);
            if !is_inside || route.real == site {
                return Err(stray(name, &route.real));
            }
            if route.metadata.is_file() {
                self.count_file()?;
                self.view.show(&route, READ, Origin::Package);
                native.extend(Some(route.real).filter(|real| real.extension() == Some(OsStr::new("so"))));
            } else if route.metadata.is_dir() && (path == record || !is_listed) {
                self.view.show_way(&route);
                self.show_files_in(&route.real, Origin::Package)?;
                native.extend(self.native_modules_in(&route.real, ".so"));
            }
        }
        let roots = [installation.to_owned(), python.prefix.clone()];
        native.iter().for_each(|module| self.show_libraries_of(module, &roots, &python.library_path));

        if read_text(&record.join("direct_url.json"))
            .is_some_and(|text| text.replace(' ', "").contains(r#""editable":true"#))
        {
            self.notes
                .push(format!("{name} is an editable install. Its source is visible only through --code or --read."));
        }
        // Inside, `HOME` is elsewhere.
        if std::env::home_dir()
            .and_then(|home| home.join(".local").canonicalize().ok())
            .is_some_and(|local| local == installation)
        {
            self.environment.insert("PYTHONUSERBASE".into(), installation.into());
        }
        Ok(())
    }
}

/// The paths that a distribution claims. Without a list of files, these are its top-level modules and packages.
fn listed_files(name: &str, record: &Path) -> Vec<PathBuf> {
    let site = parent(record);
    if let Some(csv) = read_text(&record.join("RECORD")) {
        // Neither the hash nor the size holds a comma.
        let paths = csv.lines().filter_map(|line| line.rsplitn(3, ',').nth(2));
        let unquote = |path: &str| {
            path.strip_prefix('"').and_then(|path| path.strip_suffix('"')).unwrap_or(path).replace("\"\"", "\"")
        };
        return paths.map(|path| site.join(unquote(path))).collect();
    }
    let tops = read_text(&record.join("top_level.txt")).unwrap_or_else(|| name.replace('-', "_"));
    let is_top = |file: &OsStr| {
        let file = file.to_string_lossy();
        let (stem, rest) = file.split_once('.').unwrap_or((&file, "py"));
        tops.lines().any(|top| top.trim().eq_ignore_ascii_case(stem)) && (rest == "py" || rest.ends_with("so"))
    };
    entries(site)
        .unwrap_or_default()
        .iter()
        .filter(|entry| is_top(&entry.file_name()))
        .map(|entry| entry.path())
        .collect()
}

/// uv and Debian do not list these, and without them every call would compile the package again.
fn compiled_files(files: &BTreeSet<PathBuf>, python: &Python) -> Vec<PathBuf> {
    let tag = format!("cpython-{}{}.pyc", python.version.0, python.version.1);
    let sources = files.iter().filter(|file| file.extension() == Some(OsStr::new("py")));
    sources
        .filter_map(|source| Some(parent(source).join("__pycache__").join(source.file_name()?).with_extension(&tag)))
        .collect()
}

fn metadata(record: &Path) -> String {
    let text = ["METADATA", "PKG-INFO"].iter().find_map(|name| read_text(&record.join(name))).unwrap_or_default();
    text.lines().take_while(|line| !line.is_empty()).flat_map(|line| [line, "\n"]).collect()
}

fn dependencies(record: &Path, environment: &Environment) -> Vec<Requirement> {
    let holds = |marker: &str| marker.trim().is_empty() || marker::holds(marker, environment) == Some(true);
    let mut found = Vec::new();
    for line in metadata(record).lines().filter_map(|line| line.strip_prefix("Requires-Dist:")) {
        let (requirement, rest) = Requirement::parse(line);
        found.extend(holds(rest.split_once(';').unwrap_or_default().1).then_some(requirement));
    }
    // An egg lists them under headings: `[extra]`, `[:marker]` or both.
    let mut applies = true;
    for line in read_text(&record.join("requires.txt")).unwrap_or_default().lines() {
        match line.trim().strip_prefix('[').and_then(|heading| heading.strip_suffix(']')) {
            Some(heading) => {
                let (extra, marker) = heading.split_once(':').unwrap_or((heading, ""));
                applies = normalise(extra) == environment.extra && holds(marker);
            }
            None => found.extend(applies.then(|| Requirement::parse(line).0)),
        }
    }
    found
}

fn check_extras(requirement: &Requirement, record: &Path) -> Result<()> {
    let known: Vec<_> =
        metadata(record).lines().filter_map(|line| line.strip_prefix("Provides-Extra:")).map(normalise).collect();
    let Some(unknown) = requirement.extras.iter().find(|extra| !known.is_empty() && !known.contains(extra)) else {
        return Ok(());
    };
    let hint = hint_for_unknown(unknown, "extras", known.iter().map(String::as_str));
    Err(RefusalCode::PolicyInvalid.because(format!("{} has no extra named {unknown:?}", requirement.name), hint))
}

fn normalise_path(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for component in path.components() {
        match component {
            Component::ParentDir => drop(plain.pop()),
            other => plain.push(other),
        }
    }
    plain
}

fn not_installed(name: &str, python: &Python, installed: &HashMap<String, PathBuf>) -> touba_base::Refusal {
    // People know `yaml` and `PIL` by what they import.
    let provides = |record: &PathBuf| {
        listed_files("", record).iter().any(|file| {
            file.strip_prefix(parent(record))
                .ok()
                .and_then(|file| file.iter().next())
                .is_some_and(|top| normalise(top.to_string_lossy().trim_end_matches(".py")) == name)
        })
    };
    let hint = match installed.iter().find(|(_, record)| provides(record)) {
        Some((owner, _)) => format!("That module belongs to the distribution `{owner}`. Name that."),
        None => "Install it, or choose the environment that has it with --interpreter.".into(),
    };
    let place = python.site_directories.first().unwrap_or(&python.prefix).display();
    RefusalCode::PathInvalid.because(format!("the Python distribution {name} is not installed in {place}"), hint)
}

fn stray(name: &str, path: &Path) -> touba_base::Refusal {
    let flaw = format!("is claimed by the package {name}, but lies outside its installation");
    invalid("file", path, flaw, "Install the package again, as a copy and not as links.")
}
