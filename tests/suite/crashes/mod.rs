//! Whatever fails and whenever, a database reopens at the last commit or the one in flight.

mod disk;
mod faults;
mod full_disk;
mod kills;
mod model;
