//! The code interpreter.

use crate::http::router::Routes;

pub fn add(_: &mut Routes) {}
