"""Generates SQL, compares gemmdb's answers with DuckDB's, and shrinks the differences."""
