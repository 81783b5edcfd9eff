//! The command that tries out a cluster, for a person to paste into a shell.

use std::fmt;
use std::path::Path;

use crate::model::text::shell_word;

#[derive(Clone, Debug)]
pub struct KubectlLine([String; 3]);

impl KubectlLine {
    pub fn getting(resource: &'static str, kubectl: &Path, kubeconfig: &Path) -> Self {
        let [kubectl, kubeconfig] = [kubectl, kubeconfig].map(|path| shell_word(&path.display().to_string()));
        Self([kubectl, format!("--kubeconfig {kubeconfig}"), format!("get {resource}")])
    }

    /// Broken where a shell allows it, because a line that the console wraps could not be pasted.
    pub fn broken(&self) -> String {
        self.0.join(" \\\n  ")
    }
}

impl fmt::Display for KubectlLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join(" "))
    }
}
