//! Runs AMD GPU code on the CPU.
