//! The user's `config.toml`. A mistake in it is an error, since a misspelt `read-only` must not mean "write".

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::parse::yaml::decode;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Settings {
    pub theme: Option<String>,
    read_only: bool,
    contexts: BTreeMap<String, Context>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct Context {
    read_only: bool,
}

impl Settings {
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        toml::from_str(&decode(bytes)).map_err(|error| error.to_string().trim_end().to_owned())
    }

    /// A context's own setting wins over the general one.
    pub fn is_read_only(&self, context: Option<&str>) -> bool {
        context.and_then(|name| self.contexts.get(name)).map_or(self.read_only, |context| context.read_only)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_context_overrides_the_default_and_a_typo_is_refused() {
        let settings =
            Settings::parse(b"\xef\xbb\xbfread-only = true\r\n[contexts.lab]\r\nread-only = false").unwrap();
        let read_only = [Some("lab"), Some("prod"), None].map(|name| settings.is_read_only(name));
        assert_eq!(read_only, [false, true, true]);
        let misplaced = ["[contexts.a]\nread_only = true", "[contexts.a.b]\nread-only = true"];
        for slip in misplaced.into_iter().chain(["readonly = true", "read-only = 'yes'"]) {
            assert!(Settings::parse(slip.as_bytes()).is_err(), "{slip}");
        }
    }
}
