//! NumPy's `.npz` files: zip archives of `.npy` entries. Elements move straight between the file and their array.

use crate::{Array, Arrays, Layout};
use offlow_core::{Diagnostic, Fault, Name, Result, Scalar};
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::{fs::File, path::Path};
use zip::{CompressionMethod, DateTime, ZipArchive, ZipWriter, write::SimpleFileOptions};

const MAGIC: &[u8] = b"\x93NUMPY";
const ENTRY_MODE: u32 = 0o644;
const LONGEST_HEADER: usize = 1 << 20;
const NATIVE_ORDER: char = if cfg!(target_endian = "little") { '<' } else { '>' };
const TYPE_CODES: [(Scalar, &str); 14] = [
    (Scalar::Bool, "b1"),
    (Scalar::I8, "i1"),
    (Scalar::U8, "u1"),
    (Scalar::I16, "i2"),
    (Scalar::U16, "u2"),
    (Scalar::I32, "i4"),
    (Scalar::U32, "u4"),
    (Scalar::I64, "i8"),
    (Scalar::U64, "u8"),
    (Scalar::F16, "f2"),
    (Scalar::F32, "f4"),
    (Scalar::F64, "f8"),
    (Scalar::C64, "c8"),
    (Scalar::C128, "c16"),
];

/// Every array of numbers in the file. Entries of other kinds (strings, objects, records) are passed over.
pub fn read(path: &Path) -> Result<Arrays> {
    let failure = |fault, why: String| Diagnostic::new(fault, format!("cannot read `{}`: {why}", path.display()));
    let file = File::open(path).map_err(|error| failure(Fault::Io, error.to_string()))?;
    let mut archive = ZipArchive::new(BufReader::new(file)).map_err(|_| {
        failure(Fault::Format, "it is not an .npz file, or it is cut short".into())
            .help("save the arrays by name, with `numpy.savez`")
    })?;
    let mut arrays = Arrays::new();
    for index in 0..archive.len() {
        let mut entry = archive.by_index(index).map_err(|error| failure(Fault::Format, error.to_string()))?;
        let Some(name) = entry.name().strip_suffix(".npy").map(Name::from) else { continue };
        let size = entry.size();
        let array = read_entry(&mut entry, size).map_err(|why| failure(Fault::Format, format!("`{name}`: {why}")))?;
        arrays.extend(array.map(|array| (name, array)));
    }
    Ok(arrays)
}

/// Writes the file whole, or not at all. It is not compressed.
pub fn write(path: &Path, arrays: &Arrays) -> Result<()> {
    offlow_core::write_whole(path, |file| write_archive(BufWriter::new(file), arrays))
}

/// Whether [`write`] made this file. NumPy makes its entries private to their owner, and other archivers date them.
pub fn was_written_here(path: &Path) -> bool {
    let Some(mut archive) = File::open(path).ok().and_then(|file| ZipArchive::new(BufReader::new(file)).ok()) else {
        return false;
    };
    (0..archive.len()).all(|index| {
        archive.by_index_raw(index).is_ok_and(|entry| {
            (entry.unix_mode().map(|mode| mode & 0o777), entry.last_modified(), entry.compression())
                == (Some(ENTRY_MODE), Some(DateTime::default()), CompressionMethod::Stored)
        })
    })
}

fn read_entry(entry: &mut impl Read, size: u64) -> io::Result<Option<Array>> {
    let header = read_header(entry)?;
    let damaged = || io::Error::other("its header is damaged");
    let descr = field(&header, "descr").ok_or_else(damaged)?.trim_start_matches(['\'', '"']);
    let (order, code) =
        descr.split(['\'', '"']).next().and_then(|text| text.split_at_checked(1)).ok_or_else(damaged)?;
    let Some(&(dtype, _)) = TYPE_CODES.iter().find(|(_, known)| *known == code) else { return Ok(None) };
    let shape = field(&header, "shape").and_then(parse_shape).ok_or_else(damaged)?;
    let is_fortran = field(&header, "fortran_order").ok_or_else(damaged)?.starts_with("True");
    let layout = if is_fortran { Layout::column_major(&shape) } else { Layout::row_major(&shape) };
    if layout.capacity.saturating_mul(dtype.bytes()) as u64 > size {
        return Err(io::Error::other(format!("it is too short for its shape, {shape:?}")));
    }
    let mut array = Array::zeros(dtype, layout).map_err(|fault| io::Error::other(fault.message))?;
    entry.read_exact(array.bytes_mut())?;
    // The checksum is compared on reaching the end.
    io::copy(entry, &mut io::sink())?;
    if matches!(order, "<" | ">") && !order.starts_with(NATIVE_ORDER) {
        array.bytes_mut().chunks_exact_mut(dtype.real().bytes()).for_each(<[u8]>::reverse);
    }
    Ok(Some(array))
}

fn read_header(entry: &mut impl Read) -> io::Result<String> {
    let mut start = [0; 8];
    entry.read_exact(&mut start)?;
    let mut length = [0; 4];
    entry.read_exact(&mut length[..if start[6] == 1 { 2 } else { 4 }])?;
    let length = u32::from_le_bytes(length) as usize;
    if !start.starts_with(MAGIC) || length > LONGEST_HEADER {
        return Err(io::Error::other("it is not a NumPy array"));
    }
    let mut header = vec![0; length];
    entry.read_exact(&mut header)?;
    Ok(String::from_utf8_lossy(&header).into_owned())
}

/// The header from the value of this key onwards.
fn field<'a>(header: &'a str, key: &str) -> Option<&'a str> {
    Some(header.rsplit_once(key)?.1.split_once(':')?.1.trim_start())
}

fn parse_shape(text: &str) -> Option<Vec<usize>> {
    let extents = text.strip_prefix('(')?.split_once(')')?.0.split(',').map(str::trim);
    extents.filter(|extent| !extent.is_empty()).map(|extent| extent.trim_end_matches('L').parse().ok()).collect()
}

fn write_archive(file: impl Write + Seek, arrays: &Arrays) -> io::Result<()> {
    let mut archive = ZipWriter::new(file);
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);
    let options = options.unix_permissions(ENTRY_MODE).last_modified_time(DateTime::default());
    for (name, array) in arrays {
        archive.start_file(format!("{name}.npy"), options)?;
        write_entry(&mut archive, array)?;
    }
    archive.finish()?.flush()
}

fn write_entry(entry: &mut impl Write, array: &Array) -> io::Result<()> {
    let row_major = Layout::row_major(array.shape());
    let is_row_major = array.layout().agrees_with(&row_major);
    if !is_row_major && !array.layout().agrees_with(&Layout::column_major(array.shape())) {
        return write_entry(entry, &array.to_layout(row_major).map_err(|fault| io::Error::other(fault.message))?);
    }
    let code = TYPE_CODES[array.dtype() as usize].1;
    let shape: String = array.shape().iter().map(|extent| format!("{extent},")).collect();
    let is_fortran = if is_row_major { "False" } else { "True" };
    let header = format!("{{'descr': '{NATIVE_ORDER}{code}', 'fortran_order': {is_fortran}, 'shape': ({shape}), }}");
    let prefix = MAGIC.len() + 4;
    let length = (prefix + header.len() + 1).next_multiple_of(64) - prefix;
    entry.write_all(&[MAGIC, &[1, 0], &(length as u16).to_le_bytes()].concat())?;
    writeln!(entry, "{header:width$}", width = length - 1)?;
    entry.write_all(&array.bytes()[..array.element_count() * array.dtype().bytes()])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Number, array::tests::counting};

    fn entry(header: &str, data: &[u8]) -> io::Result<Option<Array>> {
        let bytes = [MAGIC, &[1, 0, header.len() as u8, 0], header.as_bytes(), data].concat();
        read_entry(&mut bytes.as_slice(), bytes.len() as u64)
    }

    #[test]
    fn every_type_and_layout_survives_a_round_trip() {
        let padded = Layout { shape: vec![2, 3], strides: vec![8, 2], capacity: 16 };
        let layouts = [Layout::row_major(&[]), Layout::row_major(&[0, 2]), Layout::column_major(&[2, 3]), padded];
        let mut arrays = Arrays::new();
        for (dtype, code) in TYPE_CODES {
            let named = layouts.iter().enumerate().map(|(number, layout)| (format!("{code}.{number}"), layout.clone()));
            arrays.extend(named.map(|(name, layout)| (name.into(), counting(dtype, layout))));
        }
        let file = tempfile::NamedTempFile::new().unwrap();
        write(file.path(), &arrays).unwrap();
        let back = read(file.path()).unwrap();
        for (name, array) in &arrays {
            assert_eq!((back[name].dtype(), back[name].shape()), (array.dtype(), array.shape()));
            assert!(back[name].values().eq(array.values()), "{name}");
        }
    }

    #[test]
    fn big_endian_elements_are_turned_round() {
        let array = entry("{'descr': '>i2', 'fortran_order': False, 'shape': (2,)}", &[1, 2, 0, 3]).unwrap().unwrap();
        assert!(array.values().eq([Number::Int(258), Number::Int(3)]));
    }

    #[test]
    fn strings_are_passed_over_and_false_shapes_are_refused() {
        assert!(entry("{'descr': '<U1', 'fortran_order': False, 'shape': ()}", b"a\0\0\0").unwrap().is_none());
        assert!(entry("{'descr': '<f8', 'fortran_order': False, 'shape': (99999999999, 99999999999)}", &[]).is_err());
    }
}
