//! One machine: boundaries, cgroups, disks and the watchdog.
