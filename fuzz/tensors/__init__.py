"""Generates tensor queries, and compares the plain plan's answers with the CPU's and the GPU's."""
