//! The emulator on committed code objects.
