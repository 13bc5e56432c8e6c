//! The table of settings, and its readers.
