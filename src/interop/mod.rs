//! Other programs' files and objects, read and written.

pub mod deprecated_apis;
pub mod inventory;
pub mod karmada;
pub mod kops;
pub mod log_set;
pub mod metal3;
pub mod signing_request;
pub mod sip;
pub mod ssh_config;
pub mod volumes;
