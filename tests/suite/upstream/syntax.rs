//! DataFusion's faults in planning.
