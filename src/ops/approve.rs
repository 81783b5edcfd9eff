//! `quorate approve` and `resume`. Naming a stored plan counts as saying yes, so a script needs no `--yes`.

use jiff::Timestamp;

use super::prelude::*;
use super::workflow::{Attempt, Purpose};
use crate::model::ids::PlanId;
use crate::model::plan::record::{PlanPhase, PlanRecord};

/// Approve a waiting plan, and run it once it has all approvals
#[derive(Args)]
pub struct Approve {
    #[arg(value_parser = object_name)]
    plan: String,
    /// Approve only if the plan's digest starts with this
    #[arg(long, value_parser = digest_prefix)]
    digest: Option<String>,
    /// Approve a dead member's replacement or a NOSPACE repair alone. This needs the role quorate-emergency
    #[arg(long, value_name = "REASON")]
    emergency: Option<String>,
    /// The cluster's name, to approve a plan that destroys data
    #[arg(long, value_name = "NAME")]
    confirm: Option<String>,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
}

impl Op for Approve {
    async fn run(self, session: &Session) -> Result<Exit> {
        let Self { plan: name, digest, emergency, confirm, yes } = self;
        let (engine, id) = session.plan(&name).await?;
        let record = engine.plans().record(&id).await?;
        let mut refusal = None;
        if digest.as_ref().is_some_and(|digest| !record.spec.digest.to_string().starts_with(digest)) {
            let actual = record.spec.digest.short();
            refusal =
                Some(format!("plan {name} has the digest {actual}, not the one given. Review it again"));
        }
        let ask = match digest {
            _ if !record.phase().is_pending() => Ask::Never,
            Some(_) => Ask::OnlyAboutLoss,
            None => Ask::OnTerminal,
        };
        let is_alone = emergency.is_some();
        let question =
            if is_alone { "Approve this plan alone, as an emergency?" } else { "Approve this plan?" };
        let consent =
            Consent { question, ask, yes, propose: false, confirm: Vec::from_iter(confirm), emergency };
        answer(session, &engine, record, Purpose::Approve, refusal.map_or(Ok(consent), Err)).await
    }
}

/// Run an approved plan, or continue one that has stopped
#[derive(Args)]
#[command(visible_alias = "retry")]
pub struct Resume {
    #[arg(value_parser = object_name)]
    plan: String,
    /// The cluster's name, if the plan has yet to destroy data
    #[arg(long, value_name = "NAME")]
    confirm: Option<String>,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
}

impl Op for Resume {
    async fn run(self, session: &Session) -> Result<Exit> {
        let Self { plan: name, confirm, yes } = self;
        let (engine, id) = session.plan(&name).await?;
        let record = engine.plans().record(&id).await?;
        let ask = if record.phase_at(Timestamp::now()).is_resumable() { Ask::OnTerminal } else { Ask::Never };
        let confirm = Vec::from_iter(confirm);
        let consent = match record.phase() {
            PlanPhase::Waiting => {
                Err(format!("plan {name} is not approved yet. See `quorate approve {name}`"))
            }
            _ => Ok(Consent { question: "Run this plan?", ask, yes, confirm, ..Consent::default() }),
        };
        answer(session, &engine, record, Purpose::Resume, consent).await
    }
}

/// Shows a stored plan in any phase, with the answers that its phase allows.
pub async fn review(session: &Session, id: PlanId) -> Result<Exit> {
    let engine = session.engine().await?;
    let record = engine.plans().record(&id).await?;
    let purpose = if record.phase() == PlanPhase::Waiting { Purpose::Approve } else { Purpose::Resume };
    answer(session, &engine, record, purpose, Ok(Consent::default())).await
}

/// `consent` is an error if the command is refused. Its JSON still describes the plan.
async fn answer(
    session: &Session,
    engine: &Engine,
    record: PlanRecord,
    purpose: Purpose,
    consent: Result<Consent, String>,
) -> Result<Exit> {
    let mut attempt = Attempt::stored(session, engine, &record).await?;
    let result = async {
        let exit = attempt.answer(record, purpose, &consent.map_err(Error::Refused)?).await?;
        if attempt.has_run { attempt.queue_next().await } else { Ok(exit) }
    };
    let result = result.await;
    session.json(attempt.document);
    result
}
