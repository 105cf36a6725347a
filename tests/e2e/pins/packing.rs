//! Small archives of each format.

use std::io::{Cursor, Write};

use sha2::{Digest, Sha256};
use tar::EntryType;

pub type Files<'a> = [(&'a str, &'a [u8])];

/// Names are written as given, however wrong. `a>b` is a symbolic link and `a=b` a hard one.
pub fn tar(files: &Files<'_>) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (entry, content) in files {
        let (kind, name, target) = match (entry.split_once('>'), entry.split_once('=')) {
            (Some((name, target)), _) => (EntryType::Symlink, name, target),
            (_, Some((name, target))) => (EntryType::Link, name, target),
            _ => (EntryType::Regular, *entry, ""),
        };
        builder.append(&header(kind, name, target, content.len() as u64), *content).unwrap();
    }
    builder.into_inner().unwrap()
}

pub fn header(kind: EntryType, name: &str, target: &str, size: u64) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
    header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_mode(if name.contains("bin/") { 0o4755 } else { 0o644 });
    header.set_cksum();
    header
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub fn zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::encode_all(bytes, 1).unwrap()
}

pub fn tgz(files: &Files<'_>) -> Vec<u8> {
    gzip(&tar(files))
}

pub fn zip(files: &Files<'_>) -> Vec<u8> {
    let mut writer = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in files {
        writer.start_file(*name, zip::write::SimpleFileOptions::default()).unwrap();
        writer.write_all(content).unwrap();
    }
    writer.finish().unwrap().into_inner()
}

pub fn deb(files: &Files<'_>) -> Vec<u8> {
    let mut builder = ar::Builder::new(Vec::new());
    let members = [
        ("debian-binary", b"2.0\n".to_vec()),
        ("control.tar.gz", tgz(&[])),
        ("data.tar.zst", zstd(&tar(files))),
    ];
    for (name, content) in members {
        builder.append(&ar::Header::new(name.into(), content.len() as u64), &content[..]).unwrap();
    }
    builder.into_inner().unwrap()
}

pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// An archive of about 100 kB, with `lib/version` holding `version`.
pub fn bulky(version: &str) -> Vec<u8> {
    let mut noise = vec![0; 100_000];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    tgz(&[("lib/version", version.as_bytes()), ("lib/noise", &noise)])
}
