//! Metal3's BareMetalHost, the Secrets that it names, and what Metal3 is told to do.

pub mod bmc;
pub mod host;
pub mod network_data;
pub mod power;
pub mod provisioning;
pub mod secret;
