//! Queries keep within the memory limit.
