//! The control plane: asks the rules, commits to the store, then tells a host.
