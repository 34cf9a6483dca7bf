//! The report of `doctor`.
