//! Building and caching images.
