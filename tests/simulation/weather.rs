//! The faults of one run, and when each strikes. All of it follows from the seed.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;

use super::disk::Condition;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Before,
    After,
}

/// Each strikes at one side effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Crash(Side),
    /// The request is lost, or the reply is.
    Loss(Side),
    /// The whole engine stands still, with its request or the reply on the way.
    Pause(Side, Duration),
    /// The request takes effect after its sender has given up on it.
    Delay(Duration),
    /// Someone else writes the object first.
    Conflict,
    /// For this long, the management API answers reads with what it had before the last write.
    StaleReads(Duration),
    ApiDown(Duration),
    /// Some host of the cluster dies or is cut off, and comes back.
    Outage(Condition, Duration),
}

impl Fault {
    pub fn kind(self) -> &'static str {
        match self {
            Self::Crash(_) => "crashes",
            Self::Loss(Side::Before) => "lost requests",
            Self::Loss(Side::After) => "lost replies",
            Self::Pause(..) => "pauses",
            Self::Delay(_) => "late requests",
            Self::Conflict => "conflicts",
            Self::StaleReads(_) => "spells of stale reads",
            Self::ApiDown(_) => "outages of the API",
            Self::Outage(..) => "outages of a host",
        }
    }
}

pub struct Weather {
    pub rng: Rng,
    /// By the number of the side effect.
    faults: BTreeMap<usize, Fault>,
    /// How many there were until the weather cleared.
    pub effects: usize,
    has_cleared: bool,
    pub struck: Vec<Fault>,
    pub stale_until: Duration,
    pub down_until: Duration,
}

impl Weather {
    /// Up to its fault, a run is the same as every other with this seed.
    pub fn with(seed: u64, faults: impl IntoIterator<Item = (usize, Fault)>) -> Self {
        let (rng, faults, never) = (Rng::with_seed(seed), faults.into_iter().collect(), Duration::ZERO);
        Self {
            rng,
            faults,
            effects: 0,
            has_cleared: false,
            struck: Vec::new(),
            stale_until: never,
            down_until: never,
        }
    }

    pub fn calm() -> Self {
        Self::with(0, [])
    }

    /// Several faults, among about as many side effects as a calm run has.
    pub fn stormy(seed: u64, effects: usize) -> Self {
        let mut rng = Rng::with_seed(!seed);
        let count = rng.usize(2..=7);
        let mut fault = || {
            let side = if rng.bool() { Side::Before } else { Side::After };
            // On both sides of the lease, and of a step's timeout.
            let time = Duration::from_millis(rng.u64(500..40_000));
            let fault = match rng.u8(..14) {
                0 | 1 => Fault::Crash(side),
                2 => Fault::Loss(Side::Before),
                3 | 4 => Fault::Loss(Side::After),
                5 | 6 => Fault::Pause(side, time),
                7 => Fault::Delay(time),
                8 => Fault::Conflict,
                9 => Fault::StaleReads(time / 100),
                10 => Fault::ApiDown(time),
                _ => Fault::Outage(
                    [Condition::Off, Condition::Isolated, Condition::CutOff][rng.usize(..3)],
                    time,
                ),
            };
            (rng.usize(..effects + effects / 4), fault)
        };
        Self::with(seed, Vec::from_iter((0..count).map(|_| fault())))
    }

    pub fn clear(&mut self) {
        self.faults.clear();
        self.has_cleared = true;
    }

    pub fn next_effect(&mut self) -> Option<Fault> {
        let fault = self.faults.remove(&self.effects);
        self.effects += usize::from(!self.has_cleared);
        self.struck.extend(fault);
        fault
    }

    pub fn latency(&mut self) -> Duration {
        Duration::from_millis(self.rng.u64(1..8))
    }
}
