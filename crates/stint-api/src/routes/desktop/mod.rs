//! The desktop.

use crate::http::router::Routes;

pub fn add(_: &mut Routes) {}
