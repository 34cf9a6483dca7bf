//! The report of `inspect`.
