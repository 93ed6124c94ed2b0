//! The gateway against real sockets and real programs. Needs root, iproute2 and curl.

mod hosts;
mod rules;
mod secrets;
mod traffic;
mod wire;
mod world;
