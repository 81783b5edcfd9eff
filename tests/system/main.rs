//! Tests of the real binary against real etcd and Kubernetes servers, on loopback.
//!
//! They need no root. The programs are fetched on first use, as they would be for anyone.

#![cfg(test)]

mod accidents;
mod alerts;
mod approvals;
mod backups;
mod bad_input;
mod bmcs;
mod bootstrap;
mod certificates;
mod charts;
mod components;
mod connections;
mod console;
mod crashes;
mod discovery;
mod dynamic_roles;
mod engine;
mod files;
mod flags;
mod installed;
mod inventory;
mod lab;
mod layers;
mod log_sets;
mod logging;
mod maintenance;
mod management;
mod manners;
mod manual;
mod membership;
mod metal3;
mod power;
mod read_only;
mod remedies;
mod restoring;
mod runbooks;
mod scheduling;
mod seeing;
mod shells;
mod sip;
mod spec_files;
mod support;
mod upgrades;
mod witnesses;
