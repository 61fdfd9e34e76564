//! Reads what the dynamic loader would read of an ELF file.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::elf::{self, FileHeader64};
use object::read::elf::{Dyn, FileHeader, ProgramHeader};
use object::{Endianness, ReadCache, ReadRef};
use touba_base::files::open_regular;
use touba_base::paths::parent;

const MACHINE: u16 = if cfg!(target_arch = "aarch64") { elf::EM_AARCH64 } else { elf::EM_X86_64 };

/// These two are far above any real file's. A forged size must not make the supervisor allocate.
const MAX_SEGMENTS: u16 = 256;
const MAX_TABLE_BYTES: u64 = 64 << 10;

/// A program or library of this machine's architecture.
#[derive(Debug, Default)]
pub(crate) struct Binary {
    /// The dynamic loader that it names. A library and a static program name none.
    pub loader: Option<PathBuf>,
    pub needs: Needs,
}

/// The libraries that a file names, and where it says to look for them.
#[derive(Clone, Debug, Default)]
pub(crate) struct Needs {
    pub libraries: Vec<OsString>,
    /// `DT_RUNPATH` or else `DT_RPATH`, with `$ORIGIN` unexpanded.
    pub search_path: Vec<String>,
    /// Unlike a `DT_RUNPATH`, a `DT_RPATH` also serves the libraries that this file loads.
    pub search_path_is_inherited: bool,
}

impl Needs {
    /// The search path of the file at `real`, as absolute directories.
    pub fn directories(&self, real: &Path) -> Vec<PathBuf> {
        let origin = parent(real).to_string_lossy();
        let expand = |entry: &String| PathBuf::from(entry.replace("${ORIGIN}", &origin).replace("$ORIGIN", &origin));
        self.search_path.iter().map(expand).filter(|directory| directory.is_absolute()).collect()
    }
}

/// Reads the file at a real path, as [`read`] does.
pub(crate) fn read_path(real: &Path) -> Option<Binary> {
    read(open_regular(real).ok()?)
}

/// Gives `None` for anything but a program or library of this machine's architecture.
pub(crate) fn read(file: File) -> Option<Binary> {
    let data = &ReadCache::new(file);
    let header = FileHeader64::<Endianness>::parse(data).ok()?;
    let endian = header.endian().ok()?;
    let is_loadable = matches!(header.e_type(endian), elf::ET_EXEC | elf::ET_DYN);
    if !is_loadable || header.e_machine(endian) != MACHINE || header.e_phnum(endian) > MAX_SEGMENTS {
        return None;
    }
    let segments = header.program_headers(endian, data).ok()?;
    let small = || segments.iter().filter(|segment| segment.p_filesz(endian) <= MAX_TABLE_BYTES);
    let loader = small().find_map(|segment| segment.interpreter(endian, data).ok()?);
    let mut binary = Binary { loader: loader.map(|path| OsStr::from_bytes(path).into()), ..Binary::default() };

    let table = small().find_map(|segment| segment.dynamic(endian, data).ok()?).unwrap_or_default();
    let values =
        |tag| table.iter().filter(move |entry| entry.tag32(endian) == Some(tag)).map(|entry| entry.d_val(endian));
    let Some(address) = values(elf::DT_STRTAB).next() else { return Some(binary) };
    // The table of strings is given by its address in memory, which the segment that holds it maps to the file.
    let strings = segments.iter().filter(|segment| segment.p_type(endian) == elf::PT_LOAD).find_map(|segment| {
        let within = address.checked_sub(segment.p_vaddr(endian))?;
        if within < segment.p_filesz(endian) { within.checked_add(segment.p_offset(endian)) } else { None }
    })?;
    let end = data.len().ok()?;
    let string = |offset: u64| data.read_bytes_at_until(strings.checked_add(offset)?..end, 0).ok();

    let needs = &mut binary.needs;
    needs.libraries = values(elf::DT_NEEDED).filter_map(string).map(|name| OsStr::from_bytes(name).into()).collect();
    let runpath = values(elf::DT_RUNPATH).next();
    needs.search_path_is_inherited = runpath.is_none();
    if let Some(list) = runpath.or(values(elf::DT_RPATH).next()).and_then(string) {
        needs.search_path = String::from_utf8_lossy(list).split(':').map(String::from).collect();
    }
    Some(binary)
}
