//! The report of `info`.
