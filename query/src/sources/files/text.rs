//! From a path to UTF-8.

use std::io::Read;
use std::path::Path;

use datafusion::common::Result;
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::{Options, source};

pub(crate) const NOT_UTF8: &str = "this is not UTF-8 text; save the file as UTF-8";

pub(crate) type Text = Box<dyn Read + Send>;

/// The file's text, as UTF-8. Unless `options` say otherwise, its
/// extension tells its compression, and a byte order mark its encoding.
pub(super) fn open(path: &Path, options: &Options) -> Result<Text> {
    let compression = options.compression.or(compression_of(path));
    let bytes = compression
        .unwrap_or(FileCompressionType::UNCOMPRESSED)
        .convert_read(source::open(path)?)?;
    let mut decoder = DecodeReaderBytesBuilder::new();
    Ok(Box::new(
        decoder.encoding(options.encoding).utf8_passthru(true).strip_bom(true).build(bytes),
    ))
}

/// The extension in lower case, or the one before it if it names a compression.
pub(crate) fn format_of(path: &Path) -> String {
    match compression_of(path) {
        Some(_) => extension_of(&path.with_extension("")),
        None => extension_of(path),
    }
}

pub(crate) fn extension_of(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

pub(super) fn compression_of(path: &Path) -> Option<FileCompressionType> {
    extension_of(path).parse().ok().filter(FileCompressionType::is_compressed)
}
