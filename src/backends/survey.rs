//! Lists devices without trusting a driver to return.
