//! Renders the manifest templates in `assets`. Whatever a template prints is written as one YAML value, so
//! no value can add a field, and none needs quotes.

use std::fmt::Write as _;

use minijinja::value::Serde;
use minijinja::{Environment, ErrorKind, UndefinedBehavior};
use serde_json::Value;

use crate::parse::object::without_nulls;
use crate::parse::yaml;

/// Templates by name. They may import and include one another.
pub struct Templates(pub &'static [(&'static str, &'static str)]);

impl Templates {
    /// The objects of one template. A field whose value is none is left out.
    pub fn render(&self, name: &str, values: &Value) -> Result<Vec<Value>, String> {
        let broken = |why: String| format!("the built-in template {name} cannot take these values: {why}");
        let text = self.text(name, values).map_err(|error| broken(error.to_string()))?;
        let documents = yaml::documents(text.as_bytes()).map_err(|error| broken(error.message))?;
        Ok(documents.iter().map(|document| without_nulls(&document.value)).collect())
    }

    fn text(&self, name: &str, values: &Value) -> Result<String, minijinja::Error> {
        let mut environment = Environment::new();
        environment.set_undefined_behavior(UndefinedBehavior::Strict);
        environment.set_formatter(|output, _, value| {
            if value.is_undefined() {
                return Err(ErrorKind::UndefinedError.into());
            }
            let json = serde_json::to_string(value).map_err(|_| ErrorKind::BadSerialization)?;
            // YAML breaks lines at some characters that JSON leaves as they are, and forbids others.
            json.chars().try_for_each(|c| match c {
                ' '..='~' => output.write_char(c),
                _ => write!(output, "\\U{:08x}", u32::from(c)),
            })?;
            Ok(())
        });
        for (name, source) in self.0 {
            environment.add_template(name, source)?;
        }
        environment.get_template(name)?.render(Serde(values))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const ONE: Templates = Templates(&[("t", "a: {{ a }}\nb: [{{ 'x-' ~ a }}]\nc: {{ c }}\n")]);

    #[test]
    fn values_stay_values() {
        let structure = ["x\nkind: Secret", "\"], d: [\"", "{{ c }}", "\n---\n", "*a #"];
        let scalars = ["é\u{2028}\u{85}\u{7f}🦀", "", "null", "1"];
        for text in structure.into_iter().chain(scalars) {
            let objects = ONE.render("t", &json!({"a": text, "c": null})).unwrap();
            assert_eq!(objects, [json!({"a": text, "b": [format!("x-{text}")]})]);
        }
        let nested = json!({"k: v": [1, true, {"l": "m"}]});
        assert_eq!(ONE.render("t", &json!({"a": "", "c": nested})).unwrap()[0]["c"], nested);
    }

    #[test]
    fn a_value_that_is_not_given_is_an_error() {
        assert!(ONE.render("t", &json!({"a": "1"})).unwrap_err().contains("undefined"));
    }
}
