//! What the API server logs, and who else may log in to it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::setup::{Fields, open_fields};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Audit {
    /// A Kubernetes audit Policy, which replaces the default one. `apiVersion` and `kind` may be left out.
    #[schemars(schema_with = "open_fields")]
    pub policy: Fields,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Oidc {
    /// The provider's https URL, exactly as its tokens have it in `iss`.
    pub issuer: String,
    /// The audience that tokens must have.
    pub client_id: String,
    /// The claim that names the user. Default: `sub`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub username_claim: Option<String>,
    /// Put before each user's name. `-` stands for none. Default: the issuer and `#`, or none for `email`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub username_prefix: Option<String>,
    /// The claim that lists the user's groups. Default: none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub groups_claim: Option<String>,
    /// Put before each group's name. Default: none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub groups_prefix: Option<String>,
    /// Claims that a token must have, each as `claim=value`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub required_claims: Vec<String>,
    /// The CA that signed the provider's certificate, as PEM text. Default: the host's CAs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub certificate_authority: Option<String>,
}
