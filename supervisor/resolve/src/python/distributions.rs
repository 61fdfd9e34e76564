//! Reads the records of Python distributions, as pip, uv, conda and Debian install them.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use touba_base::paths::parent;

use super::marker::{self, Environment, normalise};
use crate::host::reader::HostReader;

/// `name[extra, …]`, with the version left out: what is installed is what there is.
pub(crate) struct Requirement {
    pub name: String,
    pub extras: Vec<String>,
}

impl Requirement {
    /// Also gives what follows the name and the extras.
    pub fn parse(text: &str) -> (Self, &str) {
        let text = text.trim();
        let name_length = text.find(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c)).unwrap_or(text.len());
        let (name, rest) = text.split_at(name_length);
        let bracketed = rest.trim_start().strip_prefix('[').and_then(|rest| rest.split_once(']'));
        let (extras, rest) = bracketed.unwrap_or(("", rest));
        let extras = extras.split(',').map(normalise).filter(|extra| !extra.is_empty()).collect();
        (Self { name: normalise(name), extras }, rest)
    }
}

/// An installed distribution.
pub(crate) struct Distribution {
    /// Its name, normalised.
    pub name: String,
    /// Its `.dist-info` or `.egg-info`.
    pub record: PathBuf,
}

impl Distribution {
    /// The distributions in these site directories, by name. Of two with one name, the first wins.
    pub fn all_in(reader: &HostReader, sites: &[PathBuf]) -> BTreeMap<String, Self> {
        let mut found = BTreeMap::new();
        for entry in sites.iter().flat_map(|site| reader.list(site).unwrap_or_default()) {
            let file = entry.file_name().to_string_lossy().into_owned();
            if let Some(stem) = file.strip_suffix(".dist-info").or_else(|| file.strip_suffix(".egg-info")) {
                let name = normalise(stem.split('-').next().unwrap_or(stem));
                found.entry(name.clone()).or_insert(Self { name, record: entry.path() });
            }
        }
        found
    }

    /// The directory that it is installed in.
    pub fn site(&self) -> &Path {
        parent(&self.record)
    }

    /// Whether it lists its files one by one.
    pub fn has_a_list(&self) -> bool {
        self.record.join("RECORD").exists()
    }

    /// The paths that it claims. Without a list of files, these are its top-level modules and packages.
    pub fn files(&self, reader: &HostReader) -> Vec<PathBuf> {
        if let Some(csv) = self.read(reader, "RECORD") {
            // Neither the hash nor the size holds a comma.
            let paths = csv.lines().filter_map(|line| line.rsplitn(3, ',').nth(2));
            return paths.map(|path| self.site().join(unquote(path))).collect();
        }
        let tops = self.read(reader, "top_level.txt").unwrap_or_else(|| self.name.replace('-', "_"));
        let is_top = |file: &OsStr| {
            let file = file.to_string_lossy();
            let (stem, ending) = file.split_once('.').unwrap_or((&file, "py"));
            let is_module = ending == "py" || ending.ends_with("so");
            is_module && tops.lines().any(|top| top.trim().eq_ignore_ascii_case(stem))
        };
        let entries = reader.list(self.site()).unwrap_or_default();
        entries.iter().filter(|entry| is_top(&entry.file_name())).map(|entry| entry.path()).collect()
    }

    /// The first name of each of its files, beneath the site directory.
    pub fn top_level_names(&self, reader: &HostReader) -> Vec<String> {
        let top = |file: &PathBuf| Some(file.strip_prefix(self.site()).ok()?.iter().next()?.to_str()?.to_owned());
        self.files(reader).iter().filter_map(top).collect()
    }

    /// What it requires in this environment.
    pub fn dependencies(&self, reader: &HostReader, environment: &Environment) -> Vec<Requirement> {
        let holds = |marker: &str| marker.trim().is_empty() || marker::holds(marker, environment) == Some(true);
        let mut found = Vec::new();
        for line in self.header_values(reader, "Requires-Dist:") {
            let (requirement, rest) = Requirement::parse(&line);
            let (_version, marker) = rest.split_once(';').unwrap_or_default();
            if holds(marker) {
                found.push(requirement);
            }
        }
        // An egg lists them under headings: `[extra]`, `[:marker]` or both.
        let mut applies = true;
        for line in self.read(reader, "requires.txt").unwrap_or_default().lines() {
            if let Some(heading) = line.trim().strip_prefix('[').and_then(|heading| heading.strip_suffix(']')) {
                let (extra, marker) = heading.split_once(':').unwrap_or((heading, ""));
                applies = normalise(extra) == environment.extra && holds(marker);
            } else if applies {
                let (requirement, _version) = Requirement::parse(line);
                found.push(requirement);
            }
        }
        found
    }

    /// The extras that it declares, normalised.
    pub fn extras(&self, reader: &HostReader) -> Vec<String> {
        self.header_values(reader, "Provides-Extra:").iter().map(|extra| normalise(extra)).collect()
    }

    /// Whether it was installed with `pip install -e`, so that its source lies elsewhere.
    pub fn is_editable(&self, reader: &HostReader) -> bool {
        self.read(reader, "direct_url.json").is_some_and(|text| text.replace(' ', "").contains(r#""editable":true"#))
    }

    /// The values of one header of its metadata. The headers end at the first empty line.
    fn header_values(&self, reader: &HostReader, header: &str) -> Vec<String> {
        let text = self.read(reader, "METADATA").or_else(|| self.read(reader, "PKG-INFO")).unwrap_or_default();
        let headers = text.lines().take_while(|line| !line.is_empty());
        headers.filter_map(|line| line.strip_prefix(header)).map(String::from).collect()
    }

    fn read(&self, reader: &HostReader, name: &str) -> Option<String> {
        reader.read_text(&self.record.join(name))
    }
}

/// The text of a field of a CSV file.
fn unquote(field: &str) -> String {
    field.strip_prefix('"').and_then(|field| field.strip_suffix('"')).unwrap_or(field).replace("\"\"", "\"")
}
