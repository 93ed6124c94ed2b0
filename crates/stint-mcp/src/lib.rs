//! Stint's tools for the Model Context Protocol.

#![forbid(unsafe_code)]
