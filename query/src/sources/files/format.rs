//! The kinds of file that can be read.

use std::path::Path;

use super::text;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Format {
    Csv,
    Tsv,
    EdgeList,
    Json,
    Parquet,
    Arrow,
    MatrixMarket,
    NumPy,
}

impl Format {
    pub const ADVICE: &str = "a file must end in .parquet, .arrow, .csv, .tsv, .json, .jsonl, .npy, \
        .npz, .mtx or .edges, or be read with a function such as read_csv or read_edgelist";

    /// By an extension, in any letter case.
    pub fn named(name: &str) -> Option<Self> {
        Some(match &*name.to_lowercase() {
            "csv" => Self::Csv,
            "tsv" => Self::Tsv,
            "edges" | "edgelist" => Self::EdgeList,
            "json" | "jsonl" | "ndjson" => Self::Json,
            "parquet" => Self::Parquet,
            "arrow" | "feather" => Self::Arrow,
            "mtx" => Self::MatrixMarket,
            "npy" | "npz" => Self::NumPy,
            _ => return None,
        })
    }

    pub fn of(path: &Path) -> Option<Self> {
        Self::named(&text::format_of(path))
    }

    pub fn is_delimited(self) -> bool {
        matches!(self, Self::Csv | Self::Tsv | Self::EdgeList)
    }

    pub fn has_text_rows(self) -> bool {
        self.is_delimited() || self == Self::Json
    }
}
