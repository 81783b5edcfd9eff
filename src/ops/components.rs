//! `quorate components`.

use super::prelude::*;
use crate::render::components::{self, Standing};

/// Show a cluster's or a set's add-on components, and any drift
#[derive(Args)]
pub struct Components {
    /// A cluster, sipcluster/NAME, components/NAME or karmada/NAME. Without one, the sets are listed
    #[arg(value_parser = target)]
    name: Option<String>,
}

impl Op for Components {
    async fn run(self, session: &Session) -> Result<Exit> {
        if self.name.is_none() {
            let engine = session.engine().await?;
            let sets = engine.api.sets(&session.scope(&engine)).await?;
            session.json(json!({"sets": Vec::from_iter(sets.iter().map(components::set_json))}));
            session.say_all(components::set_rows(&sets));
            return Ok(Exit::Done);
        }
        let (engine, request) =
            session.request(&Target { name: self.name, file: None }, Intent::Apply).await?;
        let survey = engine.components().status(&request.subject).await?;
        let standings = components::standings(&survey.work, &survey.troubles);
        session
            .json(json!({"target": survey.work.site, "components": standings, "warnings": survey.warnings}));
        session.show(components::report(&survey.work, &standings));
        session.warn(&survey.warnings);
        // The console fills in the name, so the sets would otherwise be out of sight there.
        if session.is_console() {
            match engine.api.sets(&session.scope(&engine)).await {
                Ok(sets) if sets.is_empty() => {}
                Ok(sets) => session.say(format!("\n{}", components::set_rows(&sets).join("\n"))),
                Err(error) => session.warn([format!("the sets are unknown: {error}")]),
            }
        }
        Ok(Exit::of_check(standings.iter().all(Standing::is_well)))
    }
}
