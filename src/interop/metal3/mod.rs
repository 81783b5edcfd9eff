//! Metal3's BareMetalHost, the Secrets that it names, and the patches that Metal3 acts on.

pub mod bmc;
pub mod host;
pub mod network_data;
pub mod power;
pub mod provisioning;
pub mod secret;
