//! Makes the keys and certificates that a component asks for.

use std::collections::BTreeMap;

use jiff::Timestamp;
use secrecy::ExposeSecret;

use super::{Ca, DAY, Leaf, PkiError, Result, new_key};
use crate::hostconf::kubeconfig::{Credential, Kubeconfig};
use crate::manifests::stored::{self, Entries};
use crate::model::components::part::Issue;

pub fn credential(entries: &Entries, name: &str) -> Result<Credential> {
    let entry = |key: String| entries.get(&key).cloned().ok_or(PkiError::Incomplete(key));
    Ok(Credential { certificate: entry(format!("{name}.crt"))?, key: entry(format!("{name}.key"))?.into() })
}

pub(super) fn put(entries: &mut Entries, name: &str, pair: &Credential) {
    entries.insert(format!("{name}.crt"), pair.certificate.clone());
    entries.insert(format!("{name}.key"), pair.key.expose_secret().to_owned());
}

/// Adds what `entries` lacks, and leaves all that it has. `given` are CAs that the user supplied.
pub fn fill(issue: &Issue, entries: &mut Entries, given: &BTreeMap<String, Credential>) -> Result<()> {
    let lacks = |entries: &Entries, name: &str| !entries.contains_key(&format!("{name}.key"));
    for request in &issue.authorities {
        if lacks(entries, &request.name) {
            let pair = match given.get(&request.name) {
                Some(own) => own.clone(),
                None => Ca::generate(&request.common_name)?.0,
            };
            put(entries, &request.name, &pair);
        }
    }
    for request in &issue.leaves {
        if lacks(entries, &request.name) {
            let group = request.group.as_deref();
            let leaf = Leaf { user: &request.user, group, names: &request.names, client: request.client };
            let life = DAY.saturating_mul(issue.days.min(36_500));
            let pair = Ca(credential(entries, &request.signer)?).issue(&leaf, life)?;
            put(entries, &request.name, &pair);
            stored::note_issued(entries, issue, request, Timestamp::now());
        }
    }
    for name in &issue.signing_keys {
        if lacks(entries, name) {
            let key = new_key()?;
            entries.insert(format!("{name}.key"), key.serialize_pem());
            entries.insert(format!("{name}.pub"), key.public_key_pem());
        }
    }
    for request in &issue.kubeconfigs {
        if !entries.contains_key(&request.entry) {
            let signer =
                issue.leaves.iter().find(|leaf| leaf.name == request.leaf).map_or("", |leaf| &leaf.signer);
            let contexts = vec![("default".into(), request.server.clone())];
            let ca = &credential(entries, signer)?.certificate;
            let credential = &credential(entries, &request.leaf)?;
            let config = Kubeconfig { contexts, namespace: "default", ca, user: &request.leaf, credential };
            entries.insert(request.entry.clone(), config.render().expose_secret().to_owned());
        }
    }
    Ok(())
}
