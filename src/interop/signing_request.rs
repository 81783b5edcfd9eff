//! Reads a CertificateSigningRequest. Any node may have written it, so nothing in it is taken on trust.

use std::collections::BTreeSet;
use std::net::IpAddr;

use jiff::Timestamp;
use k8s_openapi::api::certificates::v1::CertificateSigningRequest;
use serde_json::Value;
use x509_parser::certification_request::X509CertificationRequest;
use x509_parser::extensions::{GeneralName, ParsedExtension};
use x509_parser::pem::Pem;
use x509_parser::prelude::FromDer;

use crate::parse::certificate::address;
use crate::parse::object::typed;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SigningRequest {
    pub made_at: Option<Timestamp>,
    /// Whether nobody has approved or denied it.
    pub is_pending: bool,
    pub signer: String,
    /// Who asked, as the API server recorded it.
    pub user: String,
    pub groups: BTreeSet<String>,
    pub usages: BTreeSet<String>,
    pub common_name: String,
    pub organization: String,
    pub names: BTreeSet<String>,
    pub addresses: BTreeSet<IpAddr>,
}

/// `None` for one that is damaged, or that asks for more than these fields can say.
pub fn read(object: &Value) -> Option<SigningRequest> {
    let CertificateSigningRequest { metadata, spec, status } = typed(object).ok()?;
    let pem = spec.request.0;
    // With anything around the block, the signer might read another request than this does.
    let [block] = &Pem::iter_from_buffer(&pem).collect::<Result<Vec<_>, _>>().ok()?[..] else { return None };
    let is_alone = pem.starts_with(b"-----BEGIN CERTIFICATE REQUEST-----");
    let ([], request) = X509CertificationRequest::from_der(&block.contents).ok()? else { return None };
    let info = &request.certification_request_info;
    if !is_alone || info.subject.iter_attributes().count() != 2 || info.attributes().len() != 1 {
        return None;
    }
    let extensions = Vec::from_iter(request.requested_extensions()?);
    let [ParsedExtension::SubjectAlternativeName(asked)] = extensions[..] else { return None };
    let (mut names, mut addresses) = (BTreeSet::new(), BTreeSet::new());
    for name in &asked.general_names {
        match name {
            GeneralName::DNSName(name) => names.insert((*name).to_owned()),
            GeneralName::IPAddress(bytes) => addresses.insert(address(bytes)?),
            _ => return None,
        };
    }
    Some(SigningRequest {
        made_at: metadata.creation_timestamp.map(|time| time.0),
        is_pending: status.and_then(|status| status.conditions).is_none_or(|all| all.is_empty()),
        signer: spec.signer_name,
        user: spec.username.unwrap_or_default(),
        groups: spec.groups.into_iter().flatten().collect(),
        usages: spec.usages.into_iter().flatten().collect(),
        common_name: info.subject.iter_common_name().next()?.as_str().ok()?.to_owned(),
        organization: info.subject.iter_organization().next()?.as_str().ok()?.to_owned(),
        names,
        addresses,
    })
}
