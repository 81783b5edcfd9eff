//! Tests of the shell scripts in `assets/host`. They are compiled with the unit tests.

mod lab;
mod scripts;
