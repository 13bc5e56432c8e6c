//! Wires a node together, starts it and stops it.
