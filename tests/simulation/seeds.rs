//! The runs. `QUORATE_SEEDS=7` repeats one and prints all that happened, and `QUORATE_SEEDS=0..90000` runs more.

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, Mutex};

use super::fleet::Site;
use super::process::Scene;
use super::stories::Story;
use super::weather::{Fault, Side, Weather};

/// What an unoptimised build gets through in under a minute.
const STORMS: u64 = 120;
const CRASHES: u64 = 40;
const RACES: u64 = 20;
const ENOUGH_FAILURES: usize = 20;

/// How many side effects each story has when nothing goes wrong.
static CALM: LazyLock<Vec<(Story, Site, usize)>> = LazyLock::new(|| {
    let all = [Site::Lab, Site::Rack].into_iter().flat_map(|site| Story::ALL.map(|story| (story, site)));
    let count = |(story, site): (Story, Site)| {
        let scene = story.tell(site, Weather::calm(), false);
        let (world, effects) = (scene.world(), scene.weather().effects);
        assert_eq!(world.promises.broken, None, "{story:?} at {site:?}\n{}", world.trace.join("\n"));
        (story, site, effects)
    };
    all.map(count).collect()
});

fn storm_in(stories: &[Story], seed: u64) -> (String, Arc<Scene>) {
    let mut rng = fastrand::Rng::with_seed(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let told = Vec::from_iter(CALM.iter().filter(|(story, ..)| stories.contains(story)));
    let (&(story, site, effects), crowded) = (told[rng.usize(..told.len())], rng.u8(..3) == 0);
    (format!("{story:?} at {site:?}"), story.tell(site, Weather::stormy(seed, effects), crowded))
}

fn crash_points() -> u64 {
    2 * CALM.iter().map(|(.., effects)| *effects as u64).sum::<u64>()
}

/// The seeds go through both sides of every side effect once, in an order that spreads the first few over all stories.
fn crash(seed: u64) -> (String, Arc<Scene>) {
    const PRIME: u64 = 1_000_003;
    let seed = seed * PRIME % crash_points();
    let mut points =
        CALM.iter().flat_map(|&(story, site, effects)| (0..effects).map(move |effect| (story, site, effect)));
    let (story, site, effect) = points.nth(seed as usize / 2).unwrap();
    let fault = Fault::Crash(if seed.is_multiple_of(2) { Side::Before } else { Side::After });
    let scene = story.tell(site, Weather::with(0, [(effect, fault)]), false);
    let struck = scene.weather().struck.len();
    let effects = scene.weather().effects;
    // A run with a backup may write its journal less often than the one that was counted.
    assert!(struck == 1 || effects <= effect, "it never crashed");
    (format!("{story:?} at {site:?}"), scene)
}

fn asked_for() -> Option<Range<u64>> {
    let text = std::env::var("QUORATE_SEEDS").ok()?;
    let number =
        |text: &str| text.parse::<u64>().expect("QUORATE_SEEDS is a number, or a range such as 0..500");
    Some(
        text.split_once("..")
            .map_or_else(|| number(&text)..number(&text) + 1, |(from, to)| number(from)..number(to)),
    )
}

/// Gives the counts of all the runs together.
fn run(seeds: Range<u64>, tell: fn(u64) -> (String, Arc<Scene>)) -> BTreeMap<&'static str, u64> {
    let _alone = super::both_cores();
    let (next, counts, failures) =
        (AtomicU64::new(seeds.start), Mutex::new(BTreeMap::new()), Mutex::new(Vec::new()));
    let one = |seed| {
        let (story, scene) =
            catch_unwind(AssertUnwindSafe(|| tell(seed))).map_err(|_| "it panicked".to_owned())?;
        let (world, weather) = (scene.world(), scene.weather());
        // A backup is read and written by a real thread, so a run with one may not repeat exactly.
        if seeds.end - seeds.start == 1
            || (world.promises.broken.is_some() && failures.lock().unwrap().is_empty())
        {
            println!("{}", world.trace.join("\n"));
        }
        let own = [
            ("seeds", 1),
            ("side effects", weather.effects as u64),
            ("writes checked", world.promises.writes),
            ("deaths between a check and its deed that cost the quorum", world.promises.unlucky),
        ];
        for (what, count) in own.into_iter().chain(weather.struck.iter().map(|fault| (fault.kind(), 1))) {
            *counts.lock().unwrap().entry(what).or_default() += count;
        }
        world.promises.broken.as_ref().map_or(Ok(()), |broken| Err(format!("{story}: {broken}")))
    };
    let work = || {
        let taken = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        for seed in
            taken.take_while(|seed| seeds.contains(seed) && failures.lock().unwrap().len() < ENOUGH_FAILURES)
        {
            let failure = one(seed).err().map(|why| format!("QUORATE_SEEDS={seed}: {why}"));
            failures.lock().unwrap().extend(failure);
        }
    };
    LazyLock::force(&CALM);
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
    let (counts, failures) = (counts.into_inner().unwrap(), failures.into_inner().unwrap());
    println!("{counts:#?}");
    assert!(failures.is_empty(), "\n{}", failures.join("\n"));
    counts
}

#[test]
fn every_promise_holds_with_a_crash_before_or_after_a_side_effect() {
    let seeds = asked_for().unwrap_or(0..CRASHES);
    run(seeds.start..seeds.end.min(crash_points()), crash);
}

#[test]
fn every_promise_holds_in_storms() {
    let counts = run(asked_for().unwrap_or(0..STORMS), |seed| storm_in(&Story::ALL, seed));
    assert!(
        asked_for().is_some() || counts["writes checked"] > STORMS && counts.len() == 13,
        "some fault never struck"
    );
}

#[test]
fn every_promise_holds_in_races_for_hosts() {
    let counts = run(asked_for().unwrap_or(0..RACES), |seed| storm_in(&[Story::Rivals], seed));
    assert!(counts["side effects"] > counts["seeds"], "nothing was claimed");
}

#[test]
fn a_seed_gives_the_same_run_again() {
    // Plans and tokens have random names, so only the times are compared. These stories take no backup.
    for (seed, story) in asked_for().unwrap_or(0..4).zip([Story::Rivals, Story::Found].iter().cycle()) {
        let [first, second] =
            [(); 2].map(|()| story.tell(Site::Rack, Weather::stormy(seed, 100), true).world().trace.clone());
        let parting = first.iter().zip(&second).find(|(first, second)| first[..8] != second[..8]);
        assert_eq!((parting, first.len()), (None, second.len()), "seed {seed}");
    }
}
