//! Signed file links.

use crate::http::router::Routes;

pub fn add(_: &mut Routes) {}
