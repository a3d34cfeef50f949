//! DataFusion's faults with memory and cancellation.
