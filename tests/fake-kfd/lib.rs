//! A fake AMD kernel driver, to be preloaded under the real runtime.
