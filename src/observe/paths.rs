//! Why a path cannot be used as a file, a directory or a program.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use elf::abi::{EI_NIDENT, EM_386, EM_AARCH64, EM_ARM, EM_X86_64, PT_INTERP, PT_LOAD};
use elf::endian::AnyEndian;
use elf::file::{FileHeader, parse_ident};
use elf::segment::SegmentTable;
use rustix::fs::{StatVfsMountFlags, statfs, statvfs};

use crate::facts::start::PathFault;
use crate::model::path::BytePath;
use crate::os::files::if_exists;
use crate::os::{process, reach};

/// Enough for the headers of a program, and for the first line of a script.
const HEAD_BYTES: u64 = 4096;
/// A 64-bit kernel also runs the 32-bit programs of its family.
const FAMILIES: [[u16; 2]; 2] = [[EM_386, EM_X86_64], [EM_ARM, EM_AARCH64]];

const TMPFS_MAGIC: i128 = 0x0102_1994;

type Fault = io::Result<Option<PathFault>>;

/// Why nothing is at `path`, if that is so.
pub fn absence(path: &Path) -> Fault {
    if if_exists(reach::metadata(path))?.is_some() {
        return Ok(None);
    }
    for link in path.ancestors() {
        let Some(stat) = if_exists(fs::symlink_metadata(link))? else { continue };
        if stat.is_symlink() && !fs::exists(link)? {
            let rest = path.strip_prefix(link).unwrap_or(path);
            let target = link.with_file_name(fs::read_link(link)?).join(rest);
            let target = BytePath::cleaned(target.as_os_str().as_bytes());
            return Ok(Some(PathFault::DanglingLink { link: BytePath::from_path(link), target }));
        }
        break;
    }
    Ok(Some(PathFault::Missing))
}

pub fn as_a_directory(path: &Path) -> Fault {
    Ok(absence(path)?.or((!path.is_dir()).then_some(PathFault::NotADirectory)))
}

/// Why `mkdir -p` would fail.
pub fn as_a_directory_to_make(path: &Path) -> Fault {
    match as_a_directory(path)? {
        Some(PathFault::Missing) => {}
        other => return Ok(other),
    }
    match path.ancestors().find(|parent| parent.exists()) {
        // A directory takes no block of a tmpfs.
        Some(parent) if parent.is_dir() => {
            lack_of_room(parent, i128::from(statfs(parent)?.f_type) != TMPFS_MAGIC)
        }
        _ => Ok(Some(PathFault::NotADirectory)),
    }
}

/// Why no file can be written in `directory`, or in its nearest parent that exists.
pub fn as_a_place_to_write(directory: &Path) -> Fault {
    reach::confirm(directory)?;
    directory
        .ancestors()
        .find(|parent| parent.exists())
        .map_or(Ok(None), |path| lack_of_room(path, true))
}

/// Root may use the blocks that are reserved. Some filesystems count neither blocks nor inodes.
fn lack_of_room(path: &Path, takes_a_block: bool) -> Fault {
    let disk = statvfs(path)?;
    let is_full = takes_a_block && disk.f_blocks > 0 && disk.f_bfree == 0
        || disk.f_files > 0 && disk.f_ffree == 0;
    Ok(match disk.f_flag.contains(StatVfsMountFlags::RDONLY) {
        true => Some(PathFault::ReadOnly),
        false => is_full.then_some(PathFault::Full),
    })
}

/// Why root could not run the file. Nothing is run to find out.
pub fn as_a_program(path: &Path) -> Fault {
    if let Some(absence) = absence(path)? {
        return Ok(Some(absence));
    }
    let stat = fs::metadata(path)?;
    if !stat.is_file() {
        return Ok(Some(PathFault::NotAFile));
    }
    let of_content = match content_fault(path, stat.len()) {
        // Root may run what another user may not read.
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => None,
        fault => fault?,
    };
    Ok(of_content.or(lack_of_permission_to_run(path)?))
}

pub fn lack_of_permission_to_run(file: &Path) -> Fault {
    let is_noexec = reach::statvfs(file)?.f_flag.contains(StatVfsMountFlags::NOEXEC);
    let of_mode = (fs::metadata(file)?.mode() & 0o111 == 0).then_some(PathFault::NotExecutable);
    Ok(of_mode.or(is_noexec.then_some(PathFault::OnNoexecMount)))
}

fn content_fault(path: &Path, length: u64) -> Fault {
    let file = File::open(path)?;
    let head = head_of(&file)?;
    if let Some(interpreter) = interpreter_in(&head) {
        return missing_interpreter(interpreter);
    } else if !b"\x7fELF".starts_with(&head[..head.len().min(4)]) {
        return Ok(Some(PathFault::NotAProgram));
    }
    let Some(header) = elf_header(&head) else { return Ok(Some(PathFault::CutShort)) };
    let own = elf_header(&head_of(&File::open(process::OWN_EXECUTABLE)?)?);
    let machines = [own.unwrap_or(header).e_machine, header.e_machine];
    if machines[0] != machines[1]
        && !FAMILIES.iter().any(|family| machines.iter().all(|machine| family.contains(machine)))
    {
        return Ok(Some(PathFault::OtherArchitecture));
    }
    let read = |offset: u64, count: u64| {
        let mut bytes = vec![0; count.min(HEAD_BYTES) as usize];
        file.read_exact_at(&mut bytes, offset).map(|()| bytes)
    };
    let table_bytes = u64::from(header.e_phnum) * u64::from(header.e_phentsize);
    if header.e_phoff.saturating_add(table_bytes) > length {
        return Ok(Some(PathFault::CutShort));
    }
    let table = read(header.e_phoff, table_bytes)?;
    let segments = SegmentTable::new(header.endianness, header.class, &table);
    let mut used = segments.iter().filter(|segment| [PT_LOAD, PT_INTERP].contains(&segment.p_type));
    if used.any(|segment| segment.p_offset.saturating_add(segment.p_filesz) > length) {
        return Ok(Some(PathFault::CutShort));
    }
    let Some(linker) = segments.iter().find(|segment| segment.p_type == PT_INTERP) else {
        return Ok(None);
    };
    let name = read(linker.p_offset, linker.p_filesz)?;
    missing_interpreter(name.split(|&byte| byte == 0).next().unwrap_or_default())
}

pub fn interpreter_of_script(file: &Path) -> Option<PathBuf> {
    let head = head_of(&reach::open(file).ok()?).ok()?;
    Some(OsStr::from_bytes(interpreter_in(&head)?).into())
}

fn interpreter_in(head: &[u8]) -> Option<&[u8]> {
    head.strip_prefix(b"#!")?.split(u8::is_ascii_whitespace).find(|word| !word.is_empty())
}

fn head_of(file: &File) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    file.take(HEAD_BYTES).read_to_end(&mut head).map(|_| head)
}

fn elf_header(head: &[u8]) -> Option<FileHeader<AnyEndian>> {
    let (identification, rest) = head.split_at_checked(EI_NIDENT)?;
    FileHeader::parse_tail(parse_ident(identification).ok()?, rest).ok()
}

fn missing_interpreter(path: &[u8]) -> Fault {
    let is_missing = path.starts_with(b"/") && !reach::exists(OsStr::from_bytes(path).as_ref())?;
    Ok(is_missing.then(|| PathFault::MissingInterpreter(BytePath::new(path))))
}
