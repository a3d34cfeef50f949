//! DataFusion's faults with files.
