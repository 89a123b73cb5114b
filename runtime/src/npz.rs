//! NumPy's `.npz` files: zip archives of `.npy` entries. Elements move straight between the file and their array.

use crate::{Array, Arrays, Layout};
use npyz::{DType, Endianness, NpyHeader, Order, WriteOptions, WriterBuilder};
use offlow_core::{Diagnostic, Fault, Name, Result, Scalar};
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::{fs::File, path::Path};
use zip::{CompressionMethod, DateTime, ZipArchive, ZipWriter, write::SimpleFileOptions};

const ENTRY_MODE: u32 = 0o644;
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
    let header = NpyHeader::from_reader(&mut *entry)
        .map_err(|_| io::Error::other("it is not a NumPy array, or its header is damaged"))?;
    let DType::Plain(element) = header.dtype() else { return Ok(None) };
    let code = format!("{}{}", element.type_char(), element.size_field());
    let Some(&(dtype, _)) = TYPE_CODES.iter().find(|(_, known)| *known == code) else { return Ok(None) };
    let shape: Vec<_> = header.shape().iter().map(|&extent| extent as usize).collect();
    let layout = if header.order() == Order::C { Layout::row_major(&shape) } else { Layout::column_major(&shape) };
    if layout.capacity.saturating_mul(dtype.bytes()) as u64 > size {
        return Err(io::Error::other(format!("it is too short for its shape, {shape:?}")));
    }
    let mut array = Array::zeros(dtype, layout).map_err(|fault| io::Error::other(fault.message))?;
    entry.read_exact(array.bytes_mut())?;
    // The checksum is compared on reaching the end.
    io::copy(entry, &mut io::sink())?;
    if ![Endianness::of_machine(), Endianness::Irrelevant].contains(&element.endianness()) {
        array.bytes_mut().chunks_exact_mut(dtype.real().bytes()).for_each(<[u8]>::reverse);
    }
    Ok(Some(array))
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
    let Some((_, code)) = TYPE_CODES.iter().find(|(dtype, _)| *dtype == array.dtype()) else {
        // NumPy has no `bfloat16` or `float8`, and `float32` holds all their values.
        return write_entry(entry, &array.to_type(Scalar::F32).map_err(|fault| io::Error::other(fault.message))?);
    };
    let element = format!("{}{code}", Endianness::of_machine());
    let shape: Vec<_> = array.shape().iter().map(|&extent| extent as u64).collect();
    let entry = WriteOptions::new_header_only()
        .dtype(DType::Plain(element.parse().map_err(io::Error::other)?))
        .shape(&shape)
        .order(if is_row_major { Order::C } else { Order::Fortran })
        .writer(entry)
        .write_header_only()?;
    entry.write_all(&array.bytes()[..array.element_count() * array.dtype().bytes()])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Number, array::tests::counting};

    fn entry(header: &str, data: &[u8]) -> io::Result<Option<Array>> {
        let bytes = [b"\x93NUMPY\x01\x00".as_slice(), &[header.len() as u8, 0], header.as_bytes(), data].concat();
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
